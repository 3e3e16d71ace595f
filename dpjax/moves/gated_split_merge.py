"""Splits and merges under sticks that have locations.

Given which gates are open to which rows, the sticks' shares V integrate out, and the labels have
the prior B(a + taken, b + passed) for each stick. So a split can give its second set of rows to any
empty stick that is open to all of them.
"""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logsumexp

from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement
from dpjax.core.special import log_rising, matmul
from dpjax.core.sticks import draw_sticks
from dpjax.core.variates import choose, open_uniform
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.base import MoveInfo, needs, needs_conjugate
from dpjax.moves.for_weights.gated import open_gates
from dpjax.moves.partitions import PartitionPrior
from dpjax.moves.split_merge import SplitMerge
from dpjax.moves.state import ChainState
from dpjax.weights.gated import Gated


class GatedSplitMerge(SplitMerge):
    """`SplitMerge` for `KernelSticks` and `LocalDirichlet` weights, whose locations stay put.

    Args:
        num_proposals: each time that the move is made.
    """

    reads: ClassVar = "labels", "weights"
    integrates_out: ClassVar = ("atoms",)

    def step(
        self, key: Array, state: ChainState, model: Mixture, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        # A gradual warm-up masks rows without listing them last.
        (admitted,) = jnp.nonzero(data.mask, size=len(data))
        return super().step(key, state, model, data.replace(real_first=admitted.astype(jnp.int32)))

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        met = isinstance(model.weights, Gated)
        yield needs(self, model.weights, met, "KernelSticks or LocalDirichlet weights")
        yield needs_conjugate(self, model)

    def _prior(self, key: Array, state: ChainState, model: Mixture, rows: Rows) -> PartitionPrior:
        return _GatedPartition(key, model.weights, state.weights, state.labels, rows.x)


class _GatedPartition(PartitionPrior):
    def __init__(self, key: Array, weights: Any, state: Any, labels: Array, x: Array) -> None:
        super().__init__(weights, state)
        self.labels, self.places = labels, jnp.arange(len(state.sticks), dtype=jnp.int32)
        self.gates = real(open_gates(self.weights, key, state.sticks, self.places, labels, x))

    def log_affinity(self, x: Any, others: Any) -> Array:
        offsets = (others.reshape(len(others), -1) - jnp.ravel(x)) / getattr(
            self.weights, self.weights._reach
        )
        return -jnp.sum(offsets**2, axis=1)

    def log_split(
        self, key: Array, merged: Array, pair: Array, sides: Array, x: Any
    ) -> tuple[Array, Array]:
        """The second set goes to an empty stick in proportion to the prior, so all add up."""
        moved, last = real(sides[1].sum()), len(self.places)
        sizes = real(merged[:-1]) - moved * (self.places == pair[0])
        taken, passed = self._posterior(sizes, jnp.where(sides[1], -1, self.labels))
        reaching = matmul(self.gates, real(sides[1]))
        log_passing = log_rising(passed, reaching) - log_rising(taken + passed, reaching)
        log_taking = log_rising(taken, moved) - log_rising(taken + passed, moved)
        log_priors = jnp.cumsum(log_passing) - log_passing + log_taking
        log_priors = jnp.where(reaching == moved, log_priors, -jnp.inf)
        apart = jnp.where(merged[:-1] == 0, log_priors, -jnp.inf)
        # The last component has no stick, and takes no part.
        refusal = jnp.where(pair[0] == pair[1], -jnp.inf, jnp.inf)
        ratio = jnp.where(pair.max() < last, logsumexp(apart) - log_priors[pair[0]], refusal)
        return ratio, choose(open_uniform(key, ()), apart)

    def settled(self, key: Array, labels: Array, x: Any, changed: Array) -> Any:
        sizes = real(labels == self.places[:, None]).sum(1)
        logits = draw_sticks(key, *self._posterior(sizes, labels))
        return self.state.replace(sticks=self.state.sticks.at[:, 0].set(logits))

    def _posterior(self, sizes: Array, labels: Array) -> tuple[Array, Array]:
        """The two parameters [K - 1] of the shares' Beta distributions."""
        first, second = self.weights._beta_parameters()
        passed = jnp.where(labels > self.places[:, None], self.gates, 0).sum(1)
        return first + sizes, second + passed
