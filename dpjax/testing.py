"""The checks that dpjax's own samplers must pass, for your weights, components and methods.

Each runs many short chains and takes its standard errors across them. It returns z-scores, and
raises `AssertionError` if one is beyond `limit`.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.components import Conjugate
from dpjax.core.lanes import select
from dpjax.core.numerics import real
from dpjax.core.promotion import promoting
from dpjax.core.pytree import require_size
from dpjax.core.threefry import unrolled
from dpjax.data.reading import read_covariates, read_rows, read_subjects
from dpjax.data.rows import Rows, cluster_sizes
from dpjax.data.subjects import Subjects
from dpjax.inference.mixtures.gibbs import Gibbs
from dpjax.inference.mixtures.method import start
from dpjax.mixture import Latent, Mixture, sample_rows, simulated
from dpjax.moves.gradient.joint import Joint
from dpjax.moves.state import ChainState
from dpjax.weights.base import UrnState
from dpjax.weights.urn import Urn

__all__ = ["check_enumeration", "check_joint", "exact_partitions", "simulated_partitions"]

Partition = tuple[int, ...]


@promoting
def exact_partitions(
    model: Any, y: Any, x: Any = None, *, subjects: Any = None
) -> dict[Partition, float]:
    """The posterior probability of each partition of up to 7 rows, labelled by first appearance.

    The model needs urn weights and conjugate components, and no learned hyperparameters.

    Args:
        y, x, subjects: as for `infer`. With subjects, a partition is of them, in sorted order.

    Returns:
        A dict from tuples of labels, such as (0, 0, 1), to probabilities.
    """
    is_closed = isinstance(model.weights, Urn) and isinstance(model.components, Conjugate)
    if not is_closed or model.weights.priors or model.components.priors:
        raise ValueError(
            "enumeration needs urn weights, conjugate components and fixed hyperparameters"
        )
    model, rows = _read(model, y, x, subjects)
    partitions = list(_partitions(require_size("the number of rows", len(rows), high=7)))
    probabilities = _enumerate(model, rows, np.array(partitions, np.int32))
    return dict(zip(partitions, probabilities.tolist(), strict=True))


@promoting
def simulated_partitions(
    key: Array, model: Any, y: Any, x: Any = None, *, capacity: int, num_draws: int = 400_000
) -> dict[Partition, float]:
    """As `exact_partitions` for up to 4 rows and any weights, whose hyperparameters may be learned.

    Args:
        y, x: as for `infer`.
        capacity: the truncation level of the weights, which a sampler must then keep to.
        num_draws: of the weights, over which each partition's prior is averaged. The standard
            error is about 0.5 / sqrt(`num_draws`).

    Returns:
        A dict from tuples of labels to probabilities, for `check_enumeration`'s `exact`.
    """
    if not isinstance(model.components, Conjugate) or model.components.priors:
        raise ValueError("enumeration needs conjugate components with fixed hyperparameters")
    rows, _ = read_rows(model, y, x, None, takes_mask=False)
    partitions = list(_partitions(require_size("the number of rows", len(rows), high=4)))
    table, keys = np.array(partitions, np.int32), jax.random.split(key, num_draws)
    drawn = _first_mates(np.asarray(_prior_labels(model.weights, keys, rows, capacity)))
    prior = np.all(drawn[:, None] == _first_mates(table), axis=-1).mean(0)
    joint = prior * np.exp(
        np.asarray(_log_evidence(model._for_compiling(rows.x, rows.y), rows, table), float)
    )
    return dict(zip(partitions, (joint / joint.sum()).tolist(), strict=True))


@promoting
def check_enumeration(
    key: Array,
    model: Mixture,
    method: Gibbs,
    y: Any,
    x: Any = None,
    *,
    subjects: Any = None,
    exact: Mapping[Partition, float] | None = None,
    num_chains: int = 128,
    num_sweeps: int = 400,
    limit: float = 4.0,
) -> dict[Partition, float]:
    """Compare how often chains visit each partition with `exact`, by default `exact_partitions`.

    The chains start from the method's own start, and the first quarter of each is dropped.

    Args:
        method: a Markov chain, such as `inference.Blocked()` or a `Sweep`.
        y, x, subjects: as for `exact_partitions`.
        exact: a dict from tuples of labels to probabilities.
        num_chains, num_sweeps: how many chains to run, at least 16, and how long each is.
        limit: a z-score beyond this raises `AssertionError`.

    Returns:
        The z-score of each partition's frequency.
    """
    exact = exact_partitions(model, y, x, subjects=subjects) if exact is None else exact
    bare, rows = _read(model, y, x, subjects)
    if not exact or any(np.shape(partition) != (len(rows),) for partition in exact):
        raise ValueError(f"exact must map tuples of {len(rows)} labels to probabilities")
    method, keys = _prepared(key, model, method, len(rows), num_chains, num_sweeps)
    labels, overflow = jax.device_get(_chains(method, keys, bare, rows, num_sweeps))
    kept = _first_mates(labels[:, num_sweeps // 4 :])
    scores = {}
    for partition, probability in exact.items():
        rates = np.all(kept == _first_mates(np.array(partition)), axis=-1).mean(1)
        # A partition too rare to have been seen still has at least its binomial error.
        variance = max(rates.var(ddof=1), probability * (1 - probability) / kept.shape[1], 1e-300)
        scores[partition] = float((rates.mean() - probability) / np.sqrt(variance / num_chains))
    return _within(scores, limit, "partition frequencies", overflow)


@promoting
def check_joint(
    key: Array,
    model: Mixture,
    method: Gibbs,
    num_rows: int = 5,
    x: Any = None,
    *,
    subjects: Any = None,
    num_chains: int = 512,
    num_sweeps: int = 60,
    limit: float = 4.0,
) -> dict[str, float]:
    """Geweke's (2004) test: sweeps that alternate with fresh data must preserve the prior.

    It compares the number of clusters, ties, learned hyperparameters, and the first row's cluster,
    weight, atom and fit. A sampler that never moves passes, so use `check_enumeration` too.

    Args:
        model: a `Mixture` whose components can simulate.
        method: a Markov chain, such as `inference.Blocked()` or a `Sweep`.
        num_rows: in each simulated data set.
        x: their covariates [`num_rows`, ...], if the model has any.
        subjects: their ids, if rows share subjects.
        num_chains, num_sweeps: how many chains to run, at least 16, and how long each is.
        limit: a z-score beyond this raises `AssertionError`.

    Returns:
        The z-score of each quantity's mean and mean square, by name.

    Example:
        >>> import jax
        >>> import dpjax as dp
        >>> model = dp.Mixture(dp.weights.Dirichlet(), dp.components.Poisson())
        >>> scores = dp.testing.check_joint(jax.random.key(0), model, dp.inference.Collapsed())
        >>> abs(scores["tie"]) < 4
        True
    """
    num_rows = require_size("num_rows", num_rows)
    rows = Rows.of(None, read_covariates(model, x), num_rows)
    subjects = read_subjects(model, subjects, rows)
    method, keys = _prepared(key, model, method, len(subjects or rows), num_chains, num_sweeps)
    bare = model._for_compiling(rows.x).replace(units=None, covariate_units=None)
    independent, chained, overflow = jax.device_get(
        _joint(method, keys, bare, rows, subjects, num_sweeps)
    )
    scores = {}
    for name, reference in independent.items():
        if not (np.isfinite(reference).all() and np.isfinite(chained[name]).all()):
            raise AssertionError(f"{name} is not finite in some draws")
        # Squashing keeps heavy tails from spoiling the standard errors.
        low, centre, high = np.quantile(reference, [0.1, 0.5, 0.9])
        squashed = [np.tanh((v - centre) / (high - low or 1)) for v in (reference, chained[name])]
        for power, label in (1, name), (2, f"{name} squared"):
            first, second = ((values.astype(float) ** power).mean(1) for values in squashed)
            error = np.sqrt((first.var(ddof=1) + second.var(ddof=1)) / num_chains)
            scores[label] = float((second.mean() - first.mean()) / max(error, 1e-9))
    return _within(scores, limit, "the joint distribution", overflow)


def _read(model: Mixture, y: Any, x: Any, subjects: Any) -> tuple[Mixture, Rows]:
    rows, _ = read_rows(model, y, x, None, takes_mask=False)
    return model._for_compiling(rows.x, rows.y)._by_subject(
        rows, read_subjects(model, subjects, rows)
    )


def _prepared(
    key: Array, model: Mixture, method: Gibbs, num_rows: int, num_chains: int, num_sweeps: int
) -> tuple[Gibbs, Array]:
    """The method with its defaults settled, and a key for each chain."""
    if not isinstance(method, Gibbs):
        raise TypeError("the method must be a Markov chain object, such as inference.Blocked()")
    require_size("num_sweeps", num_sweeps)
    keys = jax.random.split(key, require_size("num_chains", num_chains, low=16))
    return method._prepared(model, num_rows), keys


def _first_mates(labels: np.ndarray) -> np.ndarray:
    """For each of `labels` [..., N], the first row that shares it, whatever the numbering."""
    return np.argmax(labels[..., None] == labels[..., None, :], axis=-1)


def _within(
    scores: dict[Any, float], limit: float, subject: str, overflow: Any
) -> dict[Any, float]:
    if failed := {name: round(z, 1) for name, z in scores.items() if not abs(z) <= limit}:
        message = f"the sampler is wrong about {subject}; z-scores: {failed}"
        if share := np.mean(overflow > 0):
            message += (
                f". Its truncation level was too low in {100 * share:.2g}% of sweeps; raise it"
            )
        raise AssertionError(message)
    return scores


def _partitions(count: int) -> Iterator[Partition]:
    for labels in itertools.product(*map(range, range(1, count + 1))):
        if all(label <= max(labels[:place], default=-1) + 1 for place, label in enumerate(labels)):
            yield labels


@jax.jit
def _log_evidence(model: Any, rows: Rows, partitions: Array) -> Array:
    def log_evidence(labels: Array) -> Array:
        totals = rows.totals(model.components.statistics, labels, len(rows))
        each = jax.vmap(model.components.log_marginal)(totals)
        return jnp.where(cluster_sizes(labels, len(rows)) > 0, each, 0).sum()

    return jax.nn.log_softmax(jax.vmap(log_evidence)(partitions))


@jax.jit
def _enumerate(model: Any, rows: Rows, partitions: Array) -> Array:
    sizes = jax.vmap(lambda labels: cluster_sizes(labels, len(rows)))(partitions)
    log_priors = jax.vmap(model.weights.log_partition_probability)(sizes)
    return jax.nn.softmax(log_priors + _log_evidence(model, rows, partitions))


@jax.jit(static_argnums=3)
def _prior_labels(weights: Any, keys: Array, rows: Rows, capacity: int) -> Array:
    def draw(key: Array) -> Array:
        return weights.simulate(unrolled(key), len(rows), rows.x, capacity)[0]

    return lax.map(draw, keys, batch_size=math.gcd(len(keys), 2000))


@jax.jit(static_argnums=4)
def _chains(method: Gibbs, keys: Array, model: Mixture, rows: Rows, num_sweeps: int) -> Any:
    def sweep(state: ChainState, key: Array) -> tuple[ChainState, tuple[Array, Array]]:
        state, info = method._step(key, state, model, rows)
        return state, (state.labels, info.overflow)

    def chain(key: Array) -> Any:
        keys = jax.random.split(key, num_sweeps + 1)
        return lax.scan(sweep, start(method, keys[0], model, rows), keys[1:])[1]

    return jax.vmap(chain)(keys)


@jax.jit(static_argnums=5)
def _joint(
    method: Gibbs,
    keys: Array,
    model: Mixture,
    rows: Rows,
    subjects: Subjects | None,
    num_sweeps: int,
) -> Any:
    def given(y: Any) -> tuple[Mixture, Rows]:
        return model._by_subject(rows.replace(y=jax.tree.map(real, y)), subjects)

    def sweep(carry: tuple[Any, ChainState], key: Array) -> tuple[Any, Any]:
        (step_key, row_key), (fitted, units) = jax.random.split(key), given(carry[0])
        state, info = method._step(step_key, carry[1], fitted, units)
        components = fitted.components.given(state.component_values)
        y = sample_rows(row_key, components, state.atoms, state.labels, units.x)
        return (y, state), (_statistics(fitted, units, state), info.overflow)

    def chain(key: Array) -> Any:
        prior_keys, sweep_keys = jax.random.split(key, (2, num_sweeps + 1))
        blank, units = given(None)
        capacity: Any = method.capacity
        ys, latents = jax.vmap(lambda key: simulated(blank, key, units, capacity))(prior_keys)
        independent = jax.vmap(lambda y, latent: _statistics(*given(y), latent))(ys, latents)
        y, latent = jax.tree.map(lambda leaf: leaf[0], (ys, latents))
        state = ChainState._at(latent)
        if not any(move._is_tuned for move in method._moves(*given(y))):
            return jax.tree.map(lambda leaf: leaf[1:], independent), *lax.scan(
                sweep, (y, state), sweep_keys[1:]
            )[1]

        # Any tuning will do that is independent of the state, so a sweep on other data gives it.
        def tuned(carry: tuple[Any, ChainState], item: tuple[Array, Array]) -> tuple[Any, Any]:
            new, found = sweep(carry, item[0])
            return select(item[1] == 0, (y, state.replace(_tuning=new[1]._tuning)), new), found

        other, early = jax.tree.map(lambda leaf: leaf[-1], (ys, latents))
        early = ChainState._at(early).replace(
            num_warmup=jnp.int32(1), _tuning=Joint.of(blank.components, units, None).tuning
        )
        chained = lax.scan(tuned, (other, early), (sweep_keys, jnp.arange(num_sweeps + 1)))[1]
        return jax.tree.map(lambda leaf: leaf[1:], (independent, *chained))

    return jax.vmap(chain)(keys)


def _statistics(model: Mixture, rows: Rows, latent: Latent) -> dict[str, Array]:
    (y, x), label = rows.at(jnp.int32(0)), latent.labels[0]
    atom = jax.tree.map(lambda leaf: leaf[label], latent.atoms)
    log_weights = model.weights.log_weights(latent.weights, x)
    found = {
        "clusters": jnp.sum(cluster_sizes(latent.labels, len(log_weights)) > 0),
        "tie": label == latent.labels[-1],
        "size": jnp.sum(latent.labels == label),
        "weight": log_weights[label],
        "fit": model.components.given(latent.component_values).log_prob(atom, y, x),
    }
    if isinstance(latent.weights, UrnState):
        found["latent"] = latent.weights.latent
    # A gap, or an open end of a censored value, is no fault.
    if model.components._takes_gaps:
        y = jax.tree.map(lambda leaf: jnp.nan_to_num(leaf, nan=0, posinf=1e9, neginf=-1e9), y)
    for path, leaf in jax.tree.leaves_with_path({"y": y, "atom": atom, **latent.values}):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        found[name] = jnp.ravel(leaf)[0]
        if leaf.size > 1:
            found[f"{name}, last entry"] = jnp.ravel(leaf)[-1]
    return {name: value.astype(float) for name, value in found.items()}
