"""The Dirichlet process and its conjugate update (Quinn and Kárný 2007, section 2)."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dpjax.core.numerics import real
from dpjax.core.pytree import (
    Pytree,
    Requirement,
    as_real,
    is_concrete,
    over_replications,
    require,
    require_size,
    static,
)
from dpjax.core.status import Status, checked, flag, flag_invalid, flag_unmet
from dpjax.distributions import Discrete, Distribution
from dpjax.distributions.adapters import as_distribution
from dpjax.distributions.base import draw_shape
from dpjax.sequential import draws, predictive
from dpjax.sequential.base_measure import BaseMeasure, weighted_sum
from dpjax.sequential.moments import Moments, per_row
from dpjax.sequential.samples import read_samples, usable_prefix


class DirichletProcess(Pytree):
    """Belief about an unknown distribution F: a prior, or the posterior after some samples.

    `mean`, `variance`, `cdf`, `quantile` and `sample` describe the predictive distribution, which
    is the posterior mean of F. The `_interval` methods and `draw` describe the doubt about F.
    Summaries of a process that `vmap` or `replicate` stacked gain the same leading axes.

    Args:
        base: the prior guess F0; over vectors if its parameters are arrays.
        concentration: the guess's weight v0, in samples. Zero is the non-informative prior.
        capacity: a fixed number of atoms, as a `scan` needs. By default the buffer grows.
        tracked: a function g of one sample whose `expectation` stays exact when atoms are merged.

    Attributes:
        atoms: the samples, shape [capacity] or [capacity, D]; `num_atoms` are in use.
        weights: their weights, shape [capacity]: 1 when new, less after forgetting, 0 if unused.
        status: failure flags; see `dpjax.check`.
    """

    measure: BaseMeasure
    prior_concentration: Array
    atoms: Array
    weights: Array
    num_atoms: Array
    moments: Moments
    tracked_sum: Any
    misplaced_weight: Array
    status: Array
    tracked: Callable[[Array], Any] | None = static()
    grows: bool = static()

    def __init__(
        self,
        base: Any,
        concentration: ArrayLike = 1.0,
        *,
        capacity: int | None = None,
        tracked: Callable[[Array], Any] | None = None,
    ) -> None:
        base = as_distribution(base)
        weight = as_real(concentration, "concentration")
        require(_concentration_requirements(weight))
        shape = draw_shape(base)
        if len(shape) > 1:
            raise ValueError(f"the base must be over scalars or vectors; its draws are {shape}")
        size = 0 if capacity is None else require_size("capacity", capacity)
        outputs = tracked and jax.eval_shape(tracked, jnp.zeros(shape, float))
        self._assign(
            measure=BaseMeasure.of(base, weight),
            prior_concentration=real(weight),
            atoms=jnp.zeros((size, *shape), float),
            weights=jnp.zeros(size, float),
            num_atoms=jnp.int32(0),
            moments=Moments.empty(shape),
            tracked_sum=jax.tree.map(lambda output: jnp.zeros(output.shape, float), outputs),
            misplaced_weight=real(0),
            status=jnp.int32(0),
            tracked=tracked,
            grows=capacity is None,
        )
        if not is_concrete(base, weight):
            self._assign(status=flag_invalid(self))

    def requirements(self) -> Iterable[Requirement]:
        return _concentration_requirements(self.measure.weights)

    @property
    def base(self) -> Distribution:
        """The prior's base measure F0."""
        return self.measure.parts[0]

    @property
    def concentration(self) -> Array:
        """The total weight v: the base's plus the samples'."""
        return self.measure.total + self.moments.weight

    @property
    def cdf_error(self) -> Array:
        """A bound on what merging atoms has changed in the CDF of any coordinate."""
        return self.misplaced_weight / jnp.where(self.concentration > 0, self.concentration, 1)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """The shape of one sample: () or (D,)."""
        return self.atoms.shape[self.weights.ndim :]

    def update(self, samples: ArrayLike, length: ArrayLike | None = None) -> Self:
        """The posterior after one sample or a batch [N, ...], of which `length` are real (8)."""
        values = as_real(samples, "samples")
        if np.shape(values) == self.sample_shape:
            values = np.asarray(values)[None] if is_concrete(values) else values[None]
        values, length = read_samples(values, length, self.sample_shape)
        process = self
        if self.grows and is_concrete(self.num_atoms):
            # Doubling lets a Python loop of updates reuse a few compiled shapes.
            needed = int(self.num_atoms) + len(values)
            if needed > len(self.weights):
                process = self._resized(max(needed, 2 * len(self.weights)))
        elif self.grows:
            process = self._resized(len(self.weights) + len(values))
        return checked(_update(process, values, length))

    def forget(self, factor: ArrayLike, alternative: "DirichletProcess | None" = None) -> Self:
        """Stabilized forgetting (49): keep `factor` of this belief, the rest from `alternative`.

        The alternative is the prior by default. One of concentration 0 flattens. Its base joins
        this process's, so inside a `scan` use a `Tracker`, which makes room once.
        """
        kept = as_real(factor, "factor")
        if np.ndim(kept):
            raise ValueError("forget takes one factor; a Tracker takes one for each interval")
        require(factor_requirements(kept))
        if alternative is None:
            return self._discounted(real(kept), self._prior_weights())
        self._require_alternative(alternative)
        process = self.replace(measure=self.measure.extended(alternative.measure.parts))
        targets = jnp.pad(alternative.measure.weights, (len(self.measure.parts), 0))
        return process._discounted(real(kept), targets)

    @over_replications
    def marginal(self, axis: int) -> Self:
        """The process for one coordinate of vector samples."""
        if not self.sample_shape or not -self.sample_shape[0] <= axis < self.sample_shape[0]:
            raise ValueError(f"samples of shape {self.sample_shape} have no coordinate {axis}")
        return self.replace(
            measure=self.measure.marginal(axis),
            atoms=self.atoms[:, axis],
            moments=jax.tree.map(lambda leaf: leaf[axis] if leaf.ndim else leaf, self.moments),
            tracked=None,
            tracked_sum=None,
        )

    def mean(self) -> Array:
        """The predictive mean (11), for each coordinate."""
        return defined("mean", self._mean_and_variance()[0])

    def variance(self) -> Array:
        """The predictive variance, for each coordinate."""
        return defined("variance", self._mean_and_variance()[1])

    @over_replications
    def expectation(self, function: Callable[[Array], Any] | None = None) -> Any:
        """The predictive mean of a function of one sample; by default, of the tracked one.

        The base's share is integrated numerically; see the manual for the accuracy.
        """
        if function is not None:
            sums = weighted_sum(function, *self._padded_atoms())
        elif self.tracked is not None:
            function, sums = self.tracked, self.tracked_sum
        else:
            raise ValueError("pass a function, or build the prior with tracked=")
        base = predictive.never_empty(self.measure, self.moments.weight)
        total = base.total + self.moments.weight
        return jax.tree.map(lambda a, b: (a + b) / total, sums, base.integral(function))

    def cdf(self, values: ArrayLike) -> Array:
        """The predictive P(X <= value), in the shape of `values`."""
        return self._cdf(real(as_real(values, "values")))

    def quantile(self, probabilities: ArrayLike) -> Array:
        """The smallest values at which the predictive CDF reaches `probabilities`."""
        return self._quantile(_probabilities(probabilities))

    def mean_interval(self, level: ArrayLike = 0.95) -> tuple[Array, Array]:
        """A central credible interval for the mean of F, by the normal approximation."""
        mean = self.mean()
        total = per_row(self.concentration, mean)
        half_width = predictive.mean_half_width(self.variance(), total, _level(level))
        return mean - half_width, mean + half_width

    def cdf_interval(self, values: ArrayLike, level: ArrayLike = 0.95) -> tuple[Array, Array]:
        """Exact pointwise credible intervals for F(value): a band, given a grid of values."""
        return self._cdf_interval(real(as_real(values, "values")), _level(level))

    def quantile_interval(
        self, probabilities: ArrayLike, level: ArrayLike = 0.95
    ) -> tuple[Array, Array]:
        """Exact pointwise credible intervals for quantiles of F."""
        return self._quantile_interval(_probabilities(probabilities), _level(level))

    @over_replications
    def dirichlet(self, edges: ArrayLike) -> Array:
        """The parameters [K + 1] of the Dirichlet that K rising edges induce (12).

        The cells are (-inf, first), [first, second), ..., [last, inf).
        """
        self._require_scalar()
        edges = read_edges(edges)
        from_atoms = jnp.zeros(len(edges) + 1, float)
        from_atoms = from_atoms.at[cell_index(edges, self.atoms)].add(self.weights)
        return jnp.exp(self.measure.log_mass(*cell_bounds(edges))) + from_atoms

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Independent draws from the predictive, so a posterior can serve as a source."""
        shape = (sample_shape,) if isinstance(sample_shape, int) else tuple(sample_shape)
        return draws.predictive_samples(key, self.measure, self.atoms, self.weights, shape)

    def draw(self, key: Array, num_sticks: int | None = None) -> Discrete:
        """One draw of F itself.

        The last of the base's `num_sticks` atoms takes the mass that is left, on average
        (v0 / (1 + v0)) ** (num_sticks - 1) of the base's share. The default makes that under 1e-6.
        """
        if num_sticks is None:
            if not is_concrete(self.measure.weights):
                raise ValueError(
                    "the concentration is traced, so pass num_sticks, about 14 v0 + 15"
                )
            num_sticks = math.ceil(14 * float(np.sum(np.asarray(self.measure.weights))) + 15)
        num_sticks = require_size("num_sticks", num_sticks)
        return draws.random_measure(key, self.measure, self.atoms, self.weights, num_sticks)

    def _resized(self, capacity: int) -> Self:
        """With a longer or shorter buffer; the caller sees to it that the atoms in use fit."""
        spare = max(capacity - len(self.weights), 0)
        atoms = jnp.pad(self.atoms, [(0, spare)] + [(0, 0)] * len(self.sample_shape))
        weights = jnp.pad(self.weights, (0, spare))
        return self.replace(atoms=atoms[:capacity], weights=weights[:capacity])

    def _padded_atoms(self) -> tuple[Array, Array]:
        process = self._resized(len(self.weights) + 1)
        return process.atoms, process.weights

    def _absorbed(self, samples: Array, count: Array) -> Self:
        """With the first `count` of some finite samples [N, ...]."""
        if not len(samples):
            return self
        capacity = len(self.weights)
        taken = jnp.arange(len(samples)) < count
        tracked_sum = self.tracked and weighted_sum(self.tracked, samples, real(taken))
        moments = self.moments.add(samples, count)

        def append(buffer: Array, rows: Array) -> Array:
            # Spare room stops the write from being shifted back to fit.
            spare = jnp.concatenate([buffer, jnp.zeros_like(rows)])
            return jax.lax.dynamic_update_slice_in_dim(spare, rows, self.num_atoms, 0)[:capacity]

        return self.replace(
            atoms=append(self.atoms, jnp.where(per_row(taken, samples), samples, 0)),
            weights=append(self.weights, real(taken)),
            num_atoms=jnp.minimum(self.num_atoms + count, capacity),
            moments=moments,
            tracked_sum=jax.tree.map(jnp.add, self.tracked_sum, tracked_sum),
            status=self.status
            | flag(self.num_atoms + count > capacity, Status.BUFFER_FULL)
            | flag(~jnp.isfinite(moments.scatter).all(), Status.OVERFLOW),
        )

    def _prior_weights(self) -> Array:
        return jnp.zeros_like(self.measure.weights).at[0].set(self.prior_concentration)

    def _discounted(self, factor: Array, targets: Array) -> Self:
        """Forgetting toward the given weights [J] on the parts of the base."""
        status = flag_unmet([*factor_requirements(factor), *_concentration_requirements(targets)])
        factor = jnp.where(status == 0, factor, 1)
        targets = jnp.where(status == 0, targets, 0)
        return self.replace(
            measure=self.measure.toward(targets, factor),
            weights=factor * self.weights,
            moments=self.moments.discount(factor),
            tracked_sum=jax.tree.map(lambda total: factor * total, self.tracked_sum),
            misplaced_weight=factor * self.misplaced_weight,
            status=self.status | status,
        )

    def _require_alternative(self, other: Any) -> None:
        if not isinstance(other, DirichletProcess) or other.weights.size:
            raise TypeError("an alternative must be a DirichletProcess with no buffer of samples")
        if other.sample_shape != self.sample_shape:
            raise ValueError(
                f"the alternative is over samples of shape {other.sample_shape}, "
                f"the process over {self.sample_shape}"
            )

    def _require_scalar(self) -> None:
        if self.sample_shape:
            raise ValueError(
                "this summary is for scalars; choose a coordinate with .marginal(axis)"
            )

    def _predictive(self) -> predictive.Predictive:
        self._require_scalar()
        return predictive.Predictive.of(self.measure, self.atoms, self.weights)

    @over_replications
    @jax.jit
    def _mean_and_variance(self) -> tuple[Array, Array]:
        base = predictive.never_empty(self.measure, self.moments.weight)
        return predictive.mean_and_variance(base, self.moments)

    @over_replications
    @jax.jit
    def _cdf(self, values: Array) -> Array:
        return self._predictive().cdf(values)

    @over_replications
    @jax.jit
    def _quantile(self, probabilities: Array) -> Array:
        return self._predictive().quantile(probabilities)

    @over_replications
    @jax.jit
    def _cdf_interval(self, values: Array, level: Array) -> tuple[Array, Array]:
        low, high = predictive.cdf_bounds(self.concentration, self._cdf(values), level)
        return low, high

    @over_replications
    @jax.jit
    def _quantile_interval(self, probabilities: Array, level: Array) -> tuple[Array, Array]:
        levels = predictive.quantile_levels(self.concentration, probabilities, level)
        low, high = self._quantile(levels)
        return low, high


@jax.jit
def _update(process: Any, samples: Array, length: Array) -> Any:
    samples, count, status = usable_prefix(samples, length)
    return process.replace(status=process.status | status)._absorbed(samples, count)


def defined(name: str, moment: Array) -> Array:
    """`moment`, unless it is known to be missing."""
    if is_concrete(moment) and np.isnan(moment).any():
        raise ValueError(
            f"the base measure has no {name}, so the predictive has none; use quantiles, "
            "concentration 0 or a base with lighter tails"
        )
    return moment


def read_edges(edges: Any) -> Any:
    """Cell edges [K] as floats, checked."""
    edges = as_real(edges, "edges")
    if np.ndim(edges) != 1 or not len(edges):
        raise ValueError("edges must be a list of at least one number")
    require(edge_requirements(edges))
    return edges


def cell_bounds(edges: Array) -> tuple[Array, Array]:
    """The lower and upper ends [K + 1] of the cells that `edges` [K] make."""
    ends = jnp.pad(real(edges), 1, constant_values=(-jnp.inf, jnp.inf))
    return ends[:-1], ends[1:]


def cell_index(edges: Array, values: Array) -> Array:
    return jnp.searchsorted(real(edges), values, side="right")


def edge_requirements(edges: Any) -> Iterable[Requirement]:
    yield abs(edges) < math.inf, "edges must be finite; the outer cells are unbounded already"
    yield edges[1:] > edges[:-1], "edges must rise strictly"


def factor_requirements(factor: Any) -> Iterable[Requirement]:
    yield (factor >= 0) & (factor <= 1), "a forgetting factor must lie between 0 and 1"


def level_requirements(level: Any) -> Iterable[Requirement]:
    yield (level > 0) & (level < 1), "level must lie strictly between 0 and 1, such as 0.95"


def _concentration_requirements(weight: Any) -> Iterable[Requirement]:
    yield (weight >= 0) & (weight < math.inf), "concentration must be finite and at least 0"


def _level(level: Any) -> Array:
    level = as_real(level, "level")
    if np.ndim(level):
        raise ValueError("level must be one number; use vmap for several")
    require(level_requirements(level))
    return real(level)


def _probabilities(values: Any) -> Array:
    values = as_real(values, "probabilities")
    require([((values >= 0) & (values <= 1), "probabilities must lie between 0 and 1")])
    return real(values)
