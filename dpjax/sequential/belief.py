"""What a process holds, and how samples join it."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import per_row, real
from dpjax.core.pytree import Pytree, static
from dpjax.core.status import Status, flag
from dpjax.sequential import resolution
from dpjax.sequential.base_measure import BaseMeasure, weighted_sum
from dpjax.sequential.importance import Importance, kish_weights
from dpjax.sequential.moments import Moments


class Belief(Pytree):
    """The state of a `DirichletProcess`: a base measure and a buffer of weighted atoms."""

    measure: BaseMeasure
    atoms: Array
    weights: Array
    moments: Moments
    tracked_sum: Any
    status: Array
    tracked: Callable[[Array], Any] | None = static()
    _importance: Importance | None
    _thinning: Array | None
    prior_concentration: Array
    num_atoms: Array
    misplaced_weight: Array
    grows: bool = static()
    names: tuple[str, ...] = static()

    @property
    def concentration(self) -> Array:
        """The total weight v: the base's plus the samples'."""
        return self.measure.total + self.moments.weight

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """The shape of one sample: () or (D,)."""
        return self.atoms.shape[self.weights.ndim :]

    def _with(self, **fields: Any) -> Self:
        """`replace`, for callers that keep the fields in step themselves."""
        return super().replace(**fields)

    def _resized(self, capacity: int) -> Self:
        """With a longer or shorter buffer; the caller sees to it that the atoms in use fit."""
        spare = max(capacity - len(self.weights), 0)
        atoms = jnp.pad(self.atoms, [(0, spare)] + [(0, 0)] * len(self.sample_shape))
        weights = jnp.pad(self.weights, (0, spare))
        known = self._importance and self._importance.resized(capacity)
        return self._with(atoms=atoms[:capacity], weights=weights[:capacity], _importance=known)

    def _absorbed(
        self,
        samples: Array,
        count: Array,
        weights: Array | None = None,
        added: Moments | None = None,
        *,
        grow: bool = False,
    ) -> Self:
        """With the first `count` of some finite samples [N, ...].

        Args:
            weights: in place of 1 each; 0 from `count` on.
            added: the moments that they stand for, in place of their own.
            grow: whether to lengthen the buffer by N.
        """
        if not len(samples):
            return self
        capacity = len(self.weights) + grow * len(samples)
        taken = jnp.arange(len(samples)) < count
        if weights is None:
            weights, moments = real(taken), self.moments.add(samples, count)
        else:
            moments = self.moments.merged(added or Moments.of(samples, weights))
        tracked_sum = self.tracked and weighted_sum(self.tracked, samples, weights)

        def append(buffer: Array, rows: Array) -> Array:
            # Spare room stops the write from being shifted back to fit.
            spare = jnp.concatenate([buffer, jnp.zeros_like(rows)])
            return jax.lax.dynamic_update_slice_in_dim(spare, rows, self.num_atoms, 0)[:capacity]

        return self._with(
            _importance=self._importance and self._importance.resized(capacity),
            atoms=append(self.atoms, jnp.where(per_row(taken, samples), samples, 0)),
            weights=append(self.weights, weights),
            num_atoms=jnp.minimum(self.num_atoms + count, capacity),
            moments=moments,
            tracked_sum=jax.tree.map(jnp.add, self.tracked_sum, tracked_sum),
            status=self.status
            | flag(self.num_atoms + count > capacity, Status.BUFFER_FULL)
            | self._lost_moments(moments, samples, taken),
        )

    def _lost_moments(self, moments: Moments, samples: Array, taken: Array) -> Array:
        """Flags for `moments` that could not hold the `taken` ones of some new samples."""
        status = flag(~jnp.isfinite(moments.scatter).all(), Status.OVERFLOW)
        if not len(samples):
            return status
        earlier = self.atoms[jnp.maximum(self.num_atoms - 1, 0)] if len(self.atoms) else samples[0]
        before = jnp.where(self.num_atoms > 0, earlier, samples[0])
        return status | resolution.flag_lost_spread(self.measure, moments, before, samples, taken)

    def _absorbed_weighted(
        self,
        samples: Array,
        count: Array,
        log_weights: Array,
        share: Array | None = None,
    ) -> Self:
        """With the first `count` samples, which weigh Kish's effective size in all.

        Args:
            share: a factor on that size for correlated samples, which are a stretch by themselves.
        """
        old = Importance(
            jnp.ones_like(self.weights), self.num_atoms, real(0), self.moments, real(0)
        )
        if (known := self._importance) is not None:
            going_on = (known.total == self.moments.weight) & (share is None)
            old = old.replace(dispersions=known.dispersions)
            old = jax.tree.map(lambda a, b: jnp.where(going_on, a, b), known, old)
        grown = self._absorbed(samples, count)

        places = jnp.arange(len(self.weights))
        fresh = jnp.append(real(log_weights), 0)[jnp.clip(places - self.num_atoms, 0, len(samples))]
        positive = old.dispersions > 0
        earlier = jnp.where(positive, jnp.log(jnp.where(positive, old.dispersions, 1)), -jnp.inf)
        inside = (places >= old.start) & (places < grown.num_atoms)
        logs = jnp.where(places < self.num_atoms, earlier + old.log_unit, fresh)
        scaled, log_unit = kish_weights(jnp.where(inside, logs, -jnp.inf))
        shares = scaled if share is None else share * scaled

        weights = jnp.where(inside, shares, self.weights)
        moments = old.before.merged(Moments.of(grown.atoms, shares))
        tracked_sum = self.tracked_sum
        if self.tracked is not None and len(weights):
            gone = weighted_sum(self.tracked, grown.atoms, jnp.where(inside, self.weights, 0))
            come = weighted_sum(self.tracked, grown.atoms, shares)
            tracked_sum = jax.tree.map(lambda total, a, b: total - a + b, tracked_sum, gone, come)
        dispersions = jnp.where(inside, scaled, old.dispersions)
        total = moments.weight if share is None else real(-1)
        importance = Importance(dispersions, old.start, log_unit, old.before, total)
        return grown._with(
            weights=weights, moments=moments, tracked_sum=tracked_sum, _importance=importance
        )
