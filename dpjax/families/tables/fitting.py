"""The front door for tables."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from dpjax.core.compiling import make_room
from dpjax.core.keys import read_key
from dpjax.core.problems import Option, Problem
from dpjax.core.promotion import promoting
from dpjax.core.pytree import require_size
from dpjax.data.sheets import Sheet
from dpjax.families.tables.fit import TableFit
from dpjax.families.tables.joint import JointLayout
from dpjax.families.tables.regression import RegressionLayout
from dpjax.families.tables.roles import Observed, Roles, named
from dpjax.inference.fitting import Options, extend_fit, fit_model
from dpjax.inference.infer import reported
from dpjax.inference.mixtures.named import Blocked
from dpjax.inference.mixtures.variational import Variational
from dpjax.mixture import Mixture

MOST_ROWS = 2**21
_LARGE, _LEAST_PADDED = 20_000, 32


@promoting
def fit(
    key: Array | int,
    table: Any,
    y: str | Sequence[str] | None = None,
    x: str | Sequence[str] | None = None,
    *,
    group: str | None = None,
    types: Mapping[str, Any] | None = None,
    censored: str | Mapping[str, str] | None = None,
    censoring: str = "right",
    counts: str | None = None,
    weights: str | None = None,
    model: Mixture | None = None,
    num_chains: int | None = None,
    num_warmup: int | None = None,
    num_draws: int | None = None,
    thin: int | None = None,
    method: Any = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> TableFit:
    """Fit a mixture to a table as it is: with text, gaps, censoring and groups.

    One outcome with an order, given covariates or groups, gets a regression whose errors are a
    mixture. Anything else gets a mixture for all the columns together. No row is dropped.

    Args:
        key: a JAX key, or an integer seed.
        table: a pandas, Polars or Arrow frame, or a dict of columns. The limits are 2,097,152 rows,
            128 columns, 1,000 levels in a column and 2,500 in all, and 100,000 groups.
        y: the outcomes. By default every column, but for identifiers, which draw a warning.
        x: the covariates, of any type and with any gaps.
        group: a column of groups, such as schools, which borrow strength from each other.
        types: for any columns, "real", "positive", "proportion", "count", "binary", "category",
            "ordinal", "date", or a list of levels in order. The others' are inferred.
        censored: a column that is true where the outcome lies above its value; for several
            outcomes, a dict of such columns.
        censoring: "left" if it lies at or below instead; "event" if the column is true where the
            value is exact; "interval" if the column holds upper bounds, and the outcome lower ones.
        counts: a column that says how many times each row was seen.
        weights: a column of survey weights. Answers are then for the population.
        model: a changed `fit.model` of the same table, to use in place of the default.
        num_chains, num_warmup, num_draws, thin: as for `infer`. By default 4 chains make 300 and
            then 400 sweeps, and keep 100 draws each. Above 20,000 rows there are 2 chains, and
            above 60,000 they make 120 and 160 sweeps. A row counts as 8 if the errors' shape
            depends on the covariates.
        method, progress, checkpoint: as for `infer`; the method must be a Markov chain.

    Returns:
        A `TableFit`.

    Example:
        >>> import numpy as np
        >>> import dpjax as dp
        >>> random = np.random.default_rng(0)
        >>> size = np.append(random.normal(np.repeat([10.0, 30.0], 30)), np.nan)
        >>> table = {"kind": ["small"] * 30 + ["large"] * 31, "size": size}
        >>> round(dp.fit(0, table).impute(table)["size"][-1], -1).item()
        30.0
    """
    if method == "variational" or isinstance(method, Variational):
        cause = "a table's model needs a Markov chain"
        raise ValueError(
            Problem(cause, "drop ", Option("method"), ", and for speed lower the draws")
        )
    sheet = Sheet(table)
    repeats, survey = (
        _weights(sheet, *pair) for pair in ((counts, "counts"), (weights, "weights"))
    )
    total = sheet.length if repeats is None else int(repeats.sum())
    if sheet.is_single or not 2 <= total <= MOST_ROWS:
        cause = f"a table must have from 2 to {MOST_ROWS:,} rows, with their counts; got {total:,}"
        raise ValueError(Problem(cause, "fit a random sample of them") if total > 1 else cause)
    reserved = [str(name) for name in (counts, weights) if name is not None]
    roles = Roles.of(sheet, y, x, group, types, censored, censoring, reserved, repeats)
    observed = roles.read(sheet, roles.names)
    places = np.repeat(np.arange(sheet.length), 1 if repeats is None else repeats)
    survey = survey if survey is not None and np.ptp(survey[places]) else None
    rows = observed.at(places)
    layout = _layout(roles, rows, None if survey is None else survey[places])
    latent, features, mask = layout.data(rows)
    _require_moderate(roles, layout, observed)
    usual = layout.model(latent, features)
    if model is not None:
        _require_alike(model, usual)

    work = total * layout.row_cost
    sweeps = 400 if work <= 3 * _LARGE else 160
    num_draws = require_size("num_draws", sweeps // 4 if num_draws is None else num_draws)
    options = Options(
        (4 if work <= _LARGE else 2) if num_chains is None else num_chains,
        sweeps * 3 // 4 if num_warmup is None else num_warmup,
        num_draws,
        int(np.clip(sweeps // num_draws, 1, 4)) if thin is None else thin,
        Blocked(layout.capacity(total)) if method is None else method,
        np.pad(mask, (0, _padded_length(total) - total)),
        progress,
        checkpoint,
    )
    padding = np.minimum(np.arange(len(options.mask)), total - 1)
    latent, features = jax.tree.map(lambda leaf: leaf[padding], (latent, features))
    make_room()
    posterior = fit_model(model or usual, read_key(key), latent, features, options)
    kept = observed.values, observed.bounds, repeats, survey, sheet.length
    return reported(TableFit(posterior, roles, layout, sheet.library, *kept))


@extend_fit.register(TableFit)
def _extend(fit: TableFit, num_draws: int, options: Options) -> TableFit:
    return dataclasses.replace(fit, posterior=extend_fit(fit.posterior, num_draws, options))


def _layout(roles: Roles, rows: Observed, survey: np.ndarray | None) -> Any:
    first, *others = (roles[name] for name in roles.outcomes)
    has_order = first.type != "category" and len(first.levels) != 1
    if roles.given and has_order and not others and survey is None:
        return RegressionLayout.of(roles, rows)
    return JointLayout.of(roles, rows, survey)


def _padded_length(count: int) -> int:
    """Tables of nearly one length, such as the folds of one, then share their compiled code."""
    return max(count + -count % (1 << max(count.bit_length() - 5, 4)), _LEAST_PADDED)


def _weights(sheet: Sheet, column: str | None, option: str) -> np.ndarray | None:
    if not (names := named(sheet, column, option, most=1)):
        return None
    cells = sheet.cells(names[0])
    values = cells.numbers()
    if option == "weights":
        if (faulty := ~((values > 0) & (values < np.inf))).any():
            raise cells.refusal(
                faulty, "but a weight is a number above 0", "correct or drop the row"
            )
        return values
    if (faulty := ~((values >= 0) & (values <= MOST_ROWS) & (np.floor(values) == values))).any():
        fault = f"but a count is a whole number from 0 to {MOST_ROWS:,}"
        raise cells.refusal(faulty, fault, "for survey weights use ", Option("weights"))
    return values.astype(int)


def _require_moderate(roles: Roles, layout: Any, rows: Observed) -> None:
    """Name the cell, where the sampler could name only a latent column."""
    for name, scale in layout.scales.items():
        cells = scale.cells(rows.values[name], rows.bounds.get(name))
        for fault, faulty in [
            ("which its type or its bounds rule out", np.isnan(cells[0])),
            (
                "over a billion times the others' spread away",
                (np.isfinite(cells) & (abs(cells) > 1e9)).any(0),
            ),
        ]:
            if faulty.any():
                raise Sheet(rows.values).cells(name).refusal(faulty, fault, "correct or empty it")


def _require_alike(model: Any, usual: Mixture) -> None:
    def outline(mixture: Mixture) -> Any:
        part = mixture.components
        atom = jax.eval_shape(
            lambda key: part.given(part.central_values()).sample_atom(key), read_key(0)
        )
        return type(part), jax.tree.map(np.shape, atom)

    if not isinstance(model, Mixture) or outline(model) != outline(usual):
        raise ValueError(
            "model must be this table's fit.model with other weights or priors; for other "
            "components, use dpjax.infer"
        )
