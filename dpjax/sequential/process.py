"""The Dirichlet process and its conjugate update (Quinn and Kárný 2007, section 2)."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dpjax.core.arguments import (
    concentration_requirements,
    factor_requirements,
)
from dpjax.core.keys import read_key
from dpjax.core.numerics import real
from dpjax.core.pytree import (
    Requirement,
    as_real,
    is_concrete,
    over_replications,
    require,
    require_size,
)
from dpjax.core.status import checked, flag_invalid, flag_unmet
from dpjax.data.samples import as_samples, is_data, read_samples, usable_prefix
from dpjax.distributions import Discrete, Distribution
from dpjax.distributions.adapters import as_distribution
from dpjax.distributions.base import draw_shape
from dpjax.sequential import dispersion, draws, editing, importance, resolution
from dpjax.sequential.base_measure import BaseMeasure
from dpjax.sequential.moments import Moments
from dpjax.sequential.summaries import Summaries

_MOST_ATOMS = 2**24


class DirichletProcess(Summaries):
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
        names: the coordinates' names, if a learner was given named outputs.
        status: failure flags; see `dpjax.check`.

    Example:
        >>> import dpjax as dp
        >>> prior = dp.DirichletProcess(dp.distributions.Normal(0.0, 1.0), concentration=1.0)
        >>> posterior = prior.update([2.0, 2.5, 3.5])
        >>> round(float(posterior.mean()), 3)
        2.0
    """

    def __init__(
        self,
        base: Any,
        concentration: ArrayLike = 1.0,
        *,
        capacity: int | None = None,
        tracked: Callable[[Array], Any] | None = None,
    ) -> None:
        if is_data(base):
            raise TypeError(
                "the base is a distribution, such as distributions.Normal(0.0, 1.0); "
                "give samples to .update(samples)"
            )
        base = as_distribution(base)
        weight = as_real(concentration, "concentration")
        require(concentration_requirements(weight))
        shape = draw_shape(base)
        if len(shape) > 1:
            raise ValueError(f"the base must be over scalars or vectors; its draws are {shape}")
        size = 0 if capacity is None else require_size("capacity", capacity)
        outputs = tracked and jax.eval_shape(tracked, jnp.zeros(shape, float))
        zeros = jax.tree.map(lambda output: np.zeros(output.shape), outputs)
        arrays = _opening(base, weight, zeros, size, shape)
        measure = arrays.pop("measure").replace(parts=(base,))
        self._assign(**arrays, measure=measure, tracked=tracked, grows=capacity is None)
        self._assign(names=(), _importance=None, _thinning=None)
        if is_concrete(self.status) and np.asarray(self.status):
            raise ValueError(
                "the base's parameters or the concentration are out of range once rounded to "
                f"{self.atoms.dtype}; rescale them, subtract their offset or enable float64"
            )

    def requirements(self) -> Iterable[Requirement]:
        return concentration_requirements(self.measure.weights)

    @property
    def base(self) -> Distribution:
        """The prior's base measure F0."""
        return self.measure.parts[0]

    @property
    def cdf_error(self) -> Array:
        """A bound on what merging atoms has changed in the CDF of any coordinate."""
        return self.misplaced_weight / jnp.where(self.concentration > 0, self.concentration, 1)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, and with the moments and sums that follow from them."""
        return cast(Self, editing.edited(self, changes))

    def update(
        self,
        samples: ArrayLike,
        length: ArrayLike | None = None,
        *,
        log_weights: ArrayLike | None = None,
    ) -> Self:
        """The posterior after one sample or a batch [N, ...], of which `length` are real (8).

        Args:
            samples: one sample, or shape [N] or [N, D].
            length: how many of them are real; the others are padding.
            log_weights: importance weights [N], known up to a constant that successive weighted
                updates share. Together those samples weigh Kish's effective size.

        Returns:
            A process with those samples among its atoms.
        """
        self._require_single("update")
        values = as_samples(samples, self.sample_shape, self.names)
        if np.shape(values) == self.sample_shape:
            values = np.asarray(values)[None] if is_concrete(values) else values[None]
        values, length = read_samples(values, length, self.sample_shape)
        if log_weights is not None:
            log_weights = importance.read_log_weights(log_weights, len(values), length)
        capacity = len(self.weights)
        if self.grows:
            known = is_concrete(self.num_atoms)
            needed = (int(self.num_atoms) if known else capacity) + len(values)
            if needed > _MOST_ATOMS:
                raise ValueError(
                    f"a process holds at most {_MOST_ATOMS:,} samples; a Tracker with "
                    "forgetting=1 merges them to fit"
                )
            if needed > capacity:
                # Doubling lets a Python loop of updates reuse a few compiled shapes.
                capacity = min(max(needed, 2 * capacity), _MOST_ATOMS) if known else needed
        posterior = checked(_update(self, values, length, log_weights, capacity))
        if log_weights is not None and is_concrete(posterior):
            importance.warn_if_heavy(*_stretch(posterior))
        if isinstance(values, np.ndarray) and len(values) == 1 and is_concrete(posterior):
            resolution.warn_if_rounded_to_a_tie(values[0], posterior.base, posterior.moments)
        return posterior

    @over_replications
    def forget(self, factor: ArrayLike, alternative: "DirichletProcess | None" = None) -> Self:
        """Stabilized forgetting (49): keep `factor` of this belief, the rest from `alternative`.

        The alternative is the prior by default. One of concentration 0 flattens. A new base joins
        this process's, so inside a `scan` use a `Tracker`, which makes room once.

        Args:
            factor: one number from 0 to 1.
            alternative: a process with no samples, over samples of the same shape.

        Returns:
            A process with the same atoms, whose weights are scaled by the factor.
        """
        self._require_single("forget")
        kept = as_real(factor, "factor")
        if np.ndim(kept):
            raise ValueError("forget takes one factor; a Tracker takes one for each interval")
        require(factor_requirements(kept))
        if alternative is None:
            return _forget(self, kept, self.prior_concentration, 0)
        self._require_alternative(alternative)
        alternative._require_single("forget")
        place = self.measure.place_of(alternative.base)
        process = self
        if place == len(self.measure.parts):
            process = self._with(measure=self.measure.extended((alternative.base,)))
        process = process._with(status=self.status | alternative.status)
        return _forget(process, kept, alternative.prior_concentration, place)

    @over_replications
    def marginal(self, axis: int | str) -> Self:
        """The process for one coordinate of vector samples, by index or name.

        Args:
            axis: the coordinate's index or name.

        Returns:
            A process over scalars.
        """
        axis = self._axis(axis)
        if not self.sample_shape or not -self.sample_shape[0] <= axis < self.sample_shape[0]:
            raise ValueError(f"samples of shape {self.sample_shape} have no coordinate {axis}")
        return self._marginal(axis)

    def sample(self, key: Array | int, sample_shape: tuple[int, ...] = ()) -> Array:
        """Independent draws from the predictive, so a posterior can serve as a source.

        Args:
            key: a JAX key, or an integer seed.
            sample_shape: how many to draw along each leading axis.

        Returns:
            Shape [*sample_shape], or [*sample_shape, D] over vectors.
        """
        self._require_single("sample")
        shape = tuple(np.atleast_1d(sample_shape).tolist())
        return draws.predictive_samples(
            read_key(key), self.measure, self.atoms, self.weights, shape
        )

    def draw(self, key: Array | int, num_sticks: int | None = None) -> Discrete:
        """One draw of F itself.

        The last of the base's `num_sticks` atoms takes the mass that is left, on average
        (v0 / (1 + v0)) ** (num_sticks - 1) of the base's share. The default makes that under 1e-6.

        Args:
            key: a JAX key, or an integer seed.
            num_sticks: the truncation level for the base; needed if the concentration is traced.

        Returns:
            A discrete distribution on the samples and on atoms drawn from the base.
        """
        self._require_single("draw")
        if num_sticks is None:
            if not is_concrete(self.measure.weights):
                raise ValueError(
                    "the concentration is traced, so pass num_sticks, about 14 v0 + 15"
                )
            num_sticks = math.ceil(14 * float(np.sum(np.asarray(self.measure.weights))) + 15)
        num_sticks = require_size("num_sticks", num_sticks)
        return draws.random_measure(
            read_key(key),
            self.measure,
            self.atoms,
            self.weights,
            dispersion.of_atoms(self),
            num_sticks,
        )

    def _axis(self, axis: int | str) -> int:
        if isinstance(axis, str) and axis not in self.names:
            raise ValueError(f"no output is called {axis!r}; the names are {list(self.names)}")
        return self.names.index(axis) if isinstance(axis, str) else axis

    def _marginal(self, axis: Any) -> Self:
        def of(moments: Moments) -> Moments:
            return jax.tree.map(lambda leaf: leaf[axis] if leaf.ndim else leaf, moments)

        known = self._importance
        return self._with(
            measure=self.measure.marginal(axis),
            atoms=self.atoms[:, axis],
            moments=of(self.moments),
            names=(),
            _importance=known and known.replace(before=of(known.before)),
            tracked=None,
            tracked_sum=None,
        )

    def _prior_weights(self) -> Array:
        return jnp.zeros_like(self.measure.weights).at[0].set(self.prior_concentration)

    def _discounted(self, factor: Array, targets: Array) -> Self:
        """Forgetting toward the given weights [J] on the parts of the base."""
        status = flag_unmet([*factor_requirements(factor), *concentration_requirements(targets)])
        factor = jnp.where(status == 0, factor, 1)
        targets = jnp.where(status == 0, targets, 0)
        return self._with(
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

    def _require_single(self, name: str) -> None:
        if self.measure.weights.ndim > 1:
            raise ValueError(f"{name} needs one process, not a stack; map it with jax.vmap")


@functools.partial(jax.jit, static_argnames=("size", "shape"))
def _opening(
    base: Distribution, weight: Array, tracked_sum: Any, size: int, shape: tuple[int, ...]
) -> dict[str, Any]:
    """A prior's arrays, made in one program because each eager operation compiles its own."""
    return {
        "measure": BaseMeasure.of(base, weight),
        "prior_concentration": real(weight),
        "atoms": jnp.zeros((size, *shape), float),
        "weights": jnp.zeros(size, float),
        "num_atoms": jnp.int32(0),
        "moments": Moments.empty(shape),
        "tracked_sum": jax.tree.map(real, tracked_sum),
        "misplaced_weight": real(0),
        "status": flag_invalid(base) | flag_unmet(concentration_requirements(weight)),
    }


@functools.partial(jax.jit, static_argnames="capacity")
def _update(process: Any, samples: Array, length: Array, log_weights: Any, capacity: int) -> Any:
    if log_weights is not None:
        samples, log_weights = importance.spoiled(samples, log_weights)
    samples, count, status = usable_prefix(samples, length)
    process = process._with(status=process.status | status)._resized(capacity)
    if log_weights is None:
        return process._absorbed(samples, count)
    return process._absorbed_weighted(samples, count, log_weights)


@jax.jit
def _stretch(process: Any) -> tuple[Array, Array, Array]:
    """The tail's shape, the effective size and the number of the latest weighted samples."""
    start = process._importance.start
    weights = jnp.where(jnp.arange(len(process.weights)) >= start, process.weights, 0)
    return importance.pareto_shape(jnp.log(weights)), weights.sum(), process.num_atoms - start


@functools.partial(jax.jit, static_argnames="place")
def _forget(process: Any, factor: Array, weight: Array, place: int) -> Any:
    """Forgetting toward `weight` on one part of the base."""
    targets = jnp.zeros_like(process.measure.weights).at[place].set(weight)
    return process._discounted(real(factor), targets)
