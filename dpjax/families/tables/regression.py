"""One outcome given covariates and groups: a Gaussian process for its level, a mixture for the rest."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax import components, weights
from dpjax.core.fields import spread_points
from dpjax.core.pytree import Pytree, static
from dpjax.distributions import Gamma, LogNormal, Uniform
from dpjax.families.tables.choosing import best_scale
from dpjax.families.tables.covariates import Covariates, Inputs, Term
from dpjax.families.tables.digest import Digest, gathered
from dpjax.families.tables.evidence import Evidence, fit_terms
from dpjax.families.tables.gates import Gates
from dpjax.families.tables.intervals import truncated
from dpjax.families.tables.kernel import Matern, fit_lengths
from dpjax.families.tables.normals import Normals, batches
from dpjax.families.tables.roles import Observed, Roles
from dpjax.families.tables.scales import Scale
from dpjax.mixture import Mixture
from dpjax.posterior.fit import Fit
from dpjax.presets.base_measures import scale_prior

_MOST_WORK, _MOST_ROWS, _MOST_ENTRIES, _MOST_FEATURES = 2**33, 20_000, 2**24, 1024
_MOST_GATES, _LEAST_INFORMATION = 3, 0.02
"""A direction in which the rows add less than this to the prior's precision is left at the prior."""

_MOST_DRAWS, _MOST_TERMS, _BATCH = 400, 2**26, 128


class RegressionLayout(Pytree):
    """From a table's rows to those of a `SharedRegression`, in units of the errors' spread.

    Attributes:
        variances: of each term's coefficients [T].
        means, rotation: the scaled terms, less these means, times this, are the features.
        trend: the outcome's slopes in the numeric covariates, by which their gaps add variance.
        step: that to which the outcome was rounded, in its own units; or 0.
    """

    roles: Roles
    scale: Scale
    covariates: Covariates
    kernel: Matern | None
    gates: Any
    variances: Any
    means: Any
    rotation: Any
    trend: Any
    step: float
    group_spread: float
    name: str = static()

    @classmethod
    def of(cls, roles: Roles, rows: Observed) -> Self:
        """The prior's scales are fitted to the rows, as is usual for a Gaussian process."""
        roles.require_few_levels(has_effects=True)
        (name,), random = roles.outcomes, np.random.default_rng(0)
        total, is_binary = rows.length, len(roles[name].levels) == 2
        rows = rows.at(random.permutation(np.flatnonzero(~np.isnan(rows.values[name]))))
        covariates, step = Covariates.of(roles, rows), _rounding(rows.values[name])
        width = sum(
            term.features.shape[1]
            for term in covariates.terms(covariates.inputs(rows.at(np.arange(1)), roles))
        )
        whole, rows = (
            rows,
            rows.at(np.arange(min(rows.length, _MOST_ROWS, _MOST_WORK // (width + 512) ** 2))),
        )
        inputs = covariates.inputs(rows, roles)
        terms = covariates.terms(inputs)
        values, bounds = rows.values[name], rows.bounds.get(name)
        rough = [
            t.features
            for t in terms
            if t.is_main or (t.features.shape[1] < 9 and rows.length > 5 * width)
        ]
        rough += (
            [np.eye(covariates.num_groups + 1)[inputs.groups]]
            if covariates.num_groups <= 200
            else []
        )
        design = np.hstack([np.zeros((rows.length, 1)), *rough])
        scale = best_scale(roles[name], whole.values[name], whole.bounds.get(name), design)
        cells = _sound_cells(scale, values, bounds)
        rounding = _rounding_variance(scale, step, values, cells)

        def fitted(terms: list[Term], extra: np.ndarray) -> Evidence:
            return fit_terms(terms, cells, extra, inputs.groups, is_binary=is_binary)

        found = fitted(terms, rounding)
        trend = _slopes(inputs, found.fitted - found.effects)
        extra = rounding + covariates.doubt(inputs, trend)
        if inputs.gaps.any():
            found = fitted(terms, extra)
        (points, owners), kernel = covariates.points(inputs), None
        if len(owners) > (covariates.num_groups if not roles.given[1:] and roles.group else 0):
            lengths, share = fit_lengths(points, owners, terms, found, extra, is_binary=is_binary)
            kernel = Matern.of(points, lengths, 0.01 * share)
            terms.append(kernel.term(points))
            found = fitted(terms, extra)

        variance = found.noise + extra
        precisions, scaled = (
            found.curvatures / variance,
            _scaled(terms, found.variances, rows.length),
        )
        means = np.average(scaled, axis=0, weights=precisions)
        rooted = (scaled - means) * np.sqrt(precisions * whole.length / rows.length)[:, None]
        sizes, axes = np.linalg.eigh(rooted.T @ rooted)
        count = min(
            np.sum(sizes > _LEAST_INFORMATION), _MOST_FEATURES, max(_MOST_ENTRIES // total, 64)
        )
        rotation = np.pad(axes[:, ::-1][:, :count], ((0, 0), (0, -count % 32 if count else 32)))
        _, latent, doubts = truncated(cells, found.fitted, variance)
        residuals = (random.normal(latent, np.sqrt(doubts)) - found.fitted) / np.sqrt(variance)
        levels = [*map(len, covariates.shares), covariates.num_groups]
        gates = Gates.of(inputs, levels, trend, residuals, 0 if is_binary else _MOST_GATES)
        unit = float(np.sqrt(found.noise + np.median(rounding)))
        scale = scale.shifted(np.average(found.fitted - found.effects, weights=precisions), unit)
        prior = found.variances / unit**2, means / unit, rotation, trend / unit
        spread = float(np.sqrt(found.group_variance)) / unit
        return cls(roles, scale, covariates, kernel, gates, *prior, step, spread, name)

    @property
    def scales(self) -> dict[str, Scale]:
        return {self.name: self.scale}

    def data(self, rows: Observed) -> tuple[Any, np.ndarray, np.ndarray]:
        """The fitted rows as `infer` takes them: y, x, and which rows say anything."""
        values = rows.values[self.name]
        cells = _sound_cells(self.scale, values, rows.bounds.get(self.name))
        # Jitter of this variance keeps a cluster from gaining by the rounding.
        x = self.x(rows, _rounding_variance(self.scale, self.step, values, cells))
        has_value = ~np.isnan(values)
        is_exact = (cells[0] == cells[1])[has_value].all()
        return np.where(has_value, cells[0], 0) if is_exact else tuple(cells), x, has_value

    def model(self, y: Any, x: np.ndarray) -> Mixture:
        count = len(self.gates.knots)
        prior: Any = weights.Dirichlet(Gamma(2.0, 4.0))
        rate = scale_prior(0.05 if isinstance(y, tuple) else 0.002, 8.0, 0.5)
        if len(self.roles[self.name].levels) == 2:
            errors = components.Normal(0.0, 1.0, 50.0, 50.0)
        elif count:
            points = spread_points(x[:, :count].astype(float), 4 + 6 * count)
            lengths = LogNormal(np.full(count, np.log(1.5)), 0.5)
            prior = weights.ProbitSticks(
                points, Gamma(4.0, 4.0), lengths, Uniform(0.0, 1.0), leading=True
            )
            errors = components.Normal(0.0, scale_prior(0.0, 4.0, 0.5), 1.5, rate)
        else:
            errors = components.Normal(0.0, scale_prior(0.0, 4.0, 0.5), 2.0, rate)
        groups = self.covariates.num_groups
        spread = LogNormal(np.log(self.group_spread), 1.0) if groups else 1.0
        shared = components.SharedRegression(errors, self.rotation.shape[1], groups, spread)
        return Mixture(prior, components.Censored(shared) if isinstance(y, tuple) else shared)

    def x(self, rows: Observed, extra: Any = 0.0) -> np.ndarray:
        """Gates, group, spread and features. What the features leave out goes in the spread."""
        parts, extra = [], np.broadcast_to(extra, rows.length)
        for some in np.array_split(np.arange(rows.length), 1 + rows.length // 4096):
            inputs = self.covariates.inputs(rows.at(some), self.roles)
            terms = self.covariates.terms(inputs)
            terms += [self.kernel.term(self.covariates.points(inputs)[0])] if self.kernel else []
            scaled = _scaled(terms, self.variances, len(some)) - self.means
            features = scaled @ self.rotation
            left = np.maximum(np.sum(scaled**2, axis=1) - np.sum(features**2, axis=1), 0)
            left += sum(v * term.unknown for v, term in zip(self.variances, terms, strict=True))
            spreads = np.sqrt(left + self.covariates.doubt(inputs, self.trend) + extra[some])
            columns = [self.gates.at(inputs), inputs.groups, spreads, features]
            parts.append(
                np.clip(np.column_stack(columns), -1e9, 1e9).astype(jnp.result_type(float))
            )
        return np.concatenate(parts)

    def capacity(self, num_rows: int) -> int | None:
        """A first truncation level. One that has to grow costs a second compilation."""
        return None if self.gates.knots else 40

    def predictor(self, fit: Fit) -> "RegressionPredictor":
        return RegressionPredictor(self, fit)


class RegressionPredictor:
    """Predictions from a fit of a `RegressionLayout`, a batch of rows at a time."""

    def __init__(self, layout: RegressionLayout, fit: Fit) -> None:
        self.layout, self.scales, self.model = layout, layout.scales, fit._bare
        self.digest = Digest.of(fit, _MOST_DRAWS, _MOST_TERMS / len(fit.rows))
        self._on_device = jax.device_put(self.digest[:3])

    def forecasts(self, rows: Observed) -> Iterator[Any]:
        """For each batch, its indices and a function from a name and some of its rows to `Normals`."""
        x = self.layout.x(rows)
        for number, indices in enumerate(batches(rows.length, _BATCH)):
            moments = jax.device_get(_moments(self.model, *self._on_device, x[indices]))
            count = min(_BATCH, rows.length - number * _BATCH)
            found = Normals(*(each[:count] for each in moments), self.digest.draws.sizes == 0)
            yield indices[:count], lambda name, some, found=found: found.at(some)

    def log_prob(self, rows: Observed, given: Sequence[str]) -> np.ndarray:
        """Shape [R, S], of the outcome given the covariates."""
        name, scale = self.layout.name, self.layout.scale
        values = rows.values[name]
        values = np.where((values == -1) & bool(self.layout.roles[name].levels), np.nan, values)
        bounds, found = rows.bounds.get(name), []
        for some, of in self.forecasts(rows):
            ends = None if bounds is None else bounds[:, some]
            found.append(of(name, slice(None)).log_density(scale, values[some], ends))
        return np.concatenate(found)

    def responsibilities(self, rows: Observed) -> Iterator[np.ndarray]:
        """Each batch's chances [R, S, K] of the components."""
        name = self.layout.name
        cells = _sound_cells(self.layout.scale, rows.values[name], rows.bounds.get(name))
        for some, of in self.forecasts(rows):
            yield of(name, slice(None)).responsibilities(cells[:, some])

    def sample(self, key: Array, rows: Observed, draws: np.ndarray) -> dict[str, np.ndarray]:
        """The outcome's values, each row's from its own one of the `draws`."""
        name, random = self.layout.name, np.random.default_rng(np.asarray(jax.random.key_data(key)))
        pairs = self.forecasts(rows)
        latent = [of(name, slice(None)).sample(random, draws[some]) for some, of in pairs]
        return {name: self.layout.scale.outward(np.concatenate(latent))}


def _sound_cells(scale: Scale, values: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    """With an impossible value as a gap."""
    cells = scale.cells(values, bounds)
    return np.where(np.isnan(cells), [[-np.inf], [np.inf]], cells)


def _scaled(terms: list[Term], variances: np.ndarray, count: int) -> np.ndarray:
    pairs = zip(terms, variances, strict=True)
    return np.hstack([np.zeros((count, 1)), *(term.features * np.sqrt(v) for term, v in pairs)])


def _slopes(inputs: Inputs, fitted: np.ndarray) -> np.ndarray:
    numbers = inputs.numbers
    gram = numbers.T @ numbers + 0.01 * len(numbers) * np.eye(numbers.shape[1])
    return np.linalg.solve(gram, numbers.T @ (fitted - fitted.mean()))


def _rounding(values: np.ndarray) -> float:
    """The step of the grid that the values lie on, if they are often tied."""
    distinct = np.unique(values)
    is_tied = 10 < len(distinct) < 0.9 * len(values)
    return float(np.quantile(np.diff(distinct), 0.2, method="lower")) if is_tied else 0.0


def _rounding_variance(
    scale: Scale, step: float, values: np.ndarray, cells: np.ndarray
) -> np.ndarray:
    is_exact = cells[0] == cells[1]
    slopes = np.exp(np.where(is_exact, scale.log_slope(values), -np.inf))
    return np.minimum(step * slopes, 1 / min(scale.spread, 1)) ** 2 / 12


@jax.jit
def _moments(model: Mixture, draws: Any, order: Array, is_spare: Array, x: Array) -> Any:
    def in_draw(item: Any) -> Any:
        draw, order, is_spare = item
        part: Any = model.components.given(draw.component_values)
        part = part.inner if isinstance(part, components.Censored) else part

        def at(x: Array) -> Any:
            log_weights = gathered(model.weights.log_weights(draw.weights, x), order, is_spare)
            means, variances = jax.vmap(lambda atom: part._normal(atom, x))(draw.atoms)
            return jax.nn.log_softmax(log_weights), means, jnp.sqrt(variances)

        return jax.vmap(at)(x)

    return jax.tree.map(
        lambda leaf: leaf.swapaxes(0, 1), jax.lax.map(in_draw, (draws, order, is_spare))
    )
