"""Choose the positions of a long series at which a change is worth considering."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.ordering import take
from dpjax.sequential.changes.recursions import Evidence

_CHUNK = 256


def rough_log_chances(evidence: Evidence, before: Array, allowed: Array, log_odds: Array) -> Array:
    """About the log probability [T] of a change at each position, from windows around it.

    For half-widths of 4, 16, 64 and so on, a window cut at the position is weighed against the
    same window whole. Nearby positions compete for one change, so that a large change cannot
    crowd out a small one elsewhere.

    Args:
        before: the counts before each position, shape [T + 1, C, 2, NUM_CELLS]; T is a multiple
            of 256.
        allowed, log_odds: where a stretch may open, and the prior odds of that, shape [T].
    """
    length = len(allowed)
    positions = jnp.arange(length)

    def gains(width: Array, middles: Array) -> Array:
        left, middle, right = (take(before, middles + shift) for shift in (-width, 0, width))
        counts = jnp.concatenate([middle - left, right - middle, right - left])
        first, second, whole = evidence(jnp.moveaxis(counts, 0, -1)).reshape(3, -1)
        return first + second - whole

    def widen(power: Array, best: Array) -> Array:
        width = 4**power
        odds = lax.map(lambda middles: gains(width, middles), positions.reshape(-1, _CHUNK))
        odds, blocks = jnp.where(allowed, odds.ravel() + log_odds, -jnp.inf), positions // width
        peaks = jnp.pad(jnp.maximum(jax.ops.segment_max(odds, blocks, length // 4), 0), 1)
        rivals = jnp.maximum(jnp.maximum(peaks[:-2], peaks[2:]), peaks[1:-1])
        return jnp.maximum(best, odds - rivals[blocks])

    num_widths = (length.bit_length() - 1) // 2
    return lax.fori_loop(1, num_widths + 1, widen, jnp.full(length, -jnp.inf, float))
