"""What the moves do with any Beta sticks.

The sticks are not exchangeable, so a cluster's label matters. With the sticks integrated out, the
labels have the prior prod_k B(a_k + taken_k, b_k + passed_k) / B(a_k, b_k).
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from dpjax.core.numerics import real
from dpjax.core.special import log_rising
from dpjax.core.sticks import log_stick_weights, split_logs
from dpjax.core.variates import choose, log_gamma, open_uniform
from dpjax.moves.base import MoveInfo, pooled
from dpjax.moves.partitions import PartitionPrior, partition_prior
from dpjax.moves.slices import draw_for_slices, without_leftover
from dpjax.moves.weight_update import update_sticks, update_weights
from dpjax.weights.base import UrnState
from dpjax.weights.beta_sticks import BetaSticks

_SWAP_PASSES = 8


@update_weights.register(BetaSticks)
def _update(
    weights: BetaSticks, key: Array, state: UrnState, labels: Array, sizes: Array, x: Any
) -> tuple[UrnState, Array, MoveInfo]:
    """Label swaps and hyperparameters with the sticks integrated out; then the sticks."""
    swap_key, stick_key = jax.random.split(key)
    count = len(sizes) - 1
    order, info = _swapped(swap_key, *weights.given(state.values).stick_parameters(count), sizes)
    values, logits = update_sticks(
        stick_key,
        weights,
        state.values,
        lambda part: part.stick_parameters(count),
        *stick_counts(sizes[order]),
    )
    log_weights = log_stick_weights(jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits))
    return UrnState(values, state.latent, log_weights), order, info


def stick_counts(sizes: Array) -> tuple[Array, Array]:
    """For each stick [K - 1], the rows that it takes and those that pass it by."""
    return sizes[:-1], jnp.cumsum(sizes[::-1])[::-1][1:]


def _swapped(key: Array, a: Array, b: Array, sizes: Array) -> tuple[Array, MoveInfo]:
    """An order [K] after swaps of neighbours (Papaspiliopoulos and Roberts 2008).

    A swap changes no other stick's counts, so a pass tries every second pair at once.
    """
    firsts = jnp.arange(len(a) - 1)

    def log_prior(first: Array, second: Array, beyond: Array) -> Array:
        # Terms that are symmetric in the two sizes are left out, which keeps float32's digits.
        return log_rising(a[1:] + first, a[:-1] - a[1:]) - log_rising(
            b[:-1] + second + beyond, a[1:] + b[1:] - b[:-1]
        )

    def one_pass(order: Array, item: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        (parity, chances), (taken, passed) = item, stick_counts(real(sizes[order]))
        first, second, beyond = taken[:-1], taken[1:], passed[1:]
        tried = (firsts % 2 == parity) & (first + second > 0)
        gain = log_prior(second, first, beyond) - log_prior(first, second, beyond)
        # Barker's rule: Metropolis's would swap equal clusters back and forth in step.
        swaps = (tried & (chances < jax.nn.sigmoid(gain))).astype(jnp.int32)
        steps = jnp.pad(swaps, (0, 2)) - jnp.pad(swaps, (1, 1))
        return order[jnp.arange(len(order)) + steps], (swaps.sum(), tried.sum())

    items = jnp.arange(_SWAP_PASSES) % 2, open_uniform(key, (_SWAP_PASSES, len(firsts)))
    order, counts = lax.scan(one_pass, jnp.arange(len(sizes), dtype=jnp.int32), items)
    return order, pooled(MoveInfo(*counts))


def _posterior(weights: BetaSticks, sizes: Array) -> Array:
    """The sticks' parameters [2, K - 1], given `sizes` [K]."""
    prior = jnp.stack(weights.stick_parameters(len(sizes) - 1))
    return prior + jnp.stack(stick_counts(real(sizes)))


@draw_for_slices.register(BetaSticks)
def _for_slices(
    weights: BetaSticks, key: Array, sizes: Array, latent: Array
) -> tuple[Array, Array]:
    log_weights = log_stick_weights(*split_logs(*log_gamma(key, _posterior(weights, sizes))))
    return without_leftover(log_weights, sizes)


class StickPartition(PartitionPrior):
    """A row takes each stick with its posterior mean (Porteous et al. 2006)."""

    @classmethod
    def capacity(cls, weights: Any, num_rows: int) -> int:
        return weights.slots_needed(num_rows, cls.tolerance(weights, num_rows) / 4)

    @classmethod
    def tolerance(cls, weights: Any, num_rows: int) -> float:
        return weights.tolerated_overflow(num_rows)

    def log_priors(self, sizes: Array, descriptions: Array, x: Any) -> tuple[Array, Array]:
        shapes = _posterior(self.weights, sizes)
        return log_stick_weights(*jnp.log(shapes / shapes.sum(0))), jnp.array(False)

    def log_split(
        self, key: Array, merged: Array, pair: Array, sides: Array, x: Any
    ) -> tuple[Array, Array]:
        """The second set goes to an empty component in proportion to the prior, so all add up."""
        moved, last = sides[1].sum(dtype=jnp.int32), len(merged) - 1
        shapes = _posterior(self.weights, merged.at[pair[0]].add(-moved))
        log_shares = log_rising(shapes, real(moved)) - log_rising(shapes.sum(0), real(moved))
        log_priors = log_stick_weights(*log_shares)
        apart = jnp.where(merged[:-1] == 0, log_priors[:-1], -jnp.inf)
        has_room = (pair.max() < last) & (merged[:-1] == 0).any()
        ratio = jnp.where(has_room, logsumexp(apart) - log_priors[pair[0]], jnp.nan)
        return ratio, choose(open_uniform(key, ()), apart)

    def overflow(self, labels: Array) -> Array:
        return jnp.sum(labels == len(self.state.log_weights) - 1)


partition_prior.register(BetaSticks, lambda _: StickPartition)
