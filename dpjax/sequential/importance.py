"""Self-normalized importance weights on a process's atoms."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from dpjax.core.numerics import divide, per_row, real
from dpjax.core.pytree import Pytree, as_real, is_concrete
from dpjax.core.warning import warn
from dpjax.sequential.moments import Moments
from dpjax.sequential.resolution import rounding_of

_SHORTEST_TAIL, _GRID = 5, 40


class Importance(Pytree):
    """What a process remembers of its weighted samples.

    Weighted samples that come one batch after another are normalized together, as one stretch.

    Attributes:
        dispersions: each atom's posterior variance for its weight, shape [capacity]. That is 1 for
            a plain sample, and the weight itself for a weighted one.
        start: the stretch's first atom.
        log_unit: the log weight that counts as 1 in it.
        before: the moments without it.
        total: the process's weight after it. Once that changes, the stretch has ended.
    """

    dispersions: Array
    start: Array
    log_unit: Array
    before: Moments
    total: Array

    def resized(self, capacity: int) -> Self:
        spare = max(capacity - len(self.dispersions), 0)
        padded = jnp.pad(self.dispersions, (0, spare), constant_values=1)
        return self.replace(dispersions=padded[:capacity])


def kish_weights(log_weights: Array) -> tuple[Array, Array]:
    """Weights whose sum is their effective size (Kish 1965), and the log weight that became 1."""
    top = lax.stop_gradient(log_weights.max(initial=-jnp.inf))
    some = top > -jnp.inf
    top = jnp.where(some, top, 0)
    weights = jnp.exp(log_weights - top)
    unit = divide(jnp.where(some, (weights**2).sum(), 1), jnp.where(some, weights.sum(), 1))
    return divide(weights, unit), top + jnp.log(unit)


def independent_size(samples: Array, weights: Array) -> Array:
    """How many plain samples these would be worth for a mean, were they independent."""
    moments, shares = Moments.of(samples, weights), per_row(weights, samples)
    gaps = samples - moments.centre.value
    doubt = ((shares * gaps) ** 2).sum(0)
    return jnp.where(
        doubt > 0, moments.weight * moments.scatter / jnp.where(doubt > 0, doubt, 1), 0
    ).max()


def pareto_shape(log_weights: Array) -> Array:
    """The shape k of the weights' upper tail, whose variance is finite for k below 1/2.

    It is fitted to the largest 3 sqrt(n) as by Vehtari et al. (2024), with the estimate of Zhang
    and Stephens (2009). It is 0 for too few weights to tell, and for a tail of equal ones.
    """
    count = jnp.sum(log_weights > -jnp.inf)
    most = int(_tail_length(len(log_weights)))
    if most < _SHORTEST_TAIL:
        return real(0)
    # Only single precision has a quick way to the largest few.
    gaps = log_weights - jnp.maximum(log_weights.max(), jnp.finfo(log_weights.dtype).min)
    top = jnp.exp(real(lax.top_k(gaps.astype(jnp.float32), most + 1)[0]))
    length = jnp.clip(_tail_length(count).astype(jnp.int32), 1, most)
    excess = jnp.where(jnp.arange(most + 1) < length, top - top[length], 0)
    length = jnp.sum(excess > 0)
    quartile = jnp.maximum(excess[3 * length // 4], 1e-30)
    steps = 1 - jnp.sqrt(_GRID / (jnp.arange(_GRID) + 0.5))
    rates = 1 / jnp.maximum(excess[0], 1e-30) + steps / (3 * quartile)

    def shape_at(rate: Array) -> Array:
        return jnp.log1p(-rate * excess).sum() / jnp.maximum(length, 1)

    shapes = jax.vmap(shape_at)(rates)
    fits = length * (jnp.log(-rates / shapes) - shapes - 1)
    shape = shape_at(jnp.exp(fits - logsumexp(fits)) @ rates)
    # Counts and rounded values give a few distinct weights, which are bounded.
    distinct = jnp.sum(jnp.diff(excess) < 0) >= jnp.maximum(_SHORTEST_TAIL, length // 10)
    return jnp.where(distinct, shape, 0)


def _tail_length(count: Any) -> Any:
    lesser = min if isinstance(count, int) else jnp.minimum
    return lesser(count / 5, 3 * count**0.5)


def warn_if_heavy(shape: Array, effective_size: Array, count: Array) -> None:
    """Warn if the weights of `count` samples cannot support an interval."""
    if not is_concrete(shape, effective_size, count) or not count:
        return
    # The allowance is about the estimate's standard error.
    limit = 0.5 + min(1 / math.sqrt(_tail_length(int(count))), 0.2)
    if effective_size == 0:
        warn("every log weight is -inf, so no sample has any weight; widen the proposal")
    elif shape > limit or effective_size < min(5, int(count) / 20):
        warn(
            f"the importance weights' tail is too heavy (Pareto k = {shape:.2f}, effective size "
            f"{effective_size:.0f} of {count:,}), so estimates may be off by more than their "
            "intervals say; use a proposal with heavier tails than the target"
        )


def read_log_weights(log_weights: Any, count: int, length: Any) -> Any:
    """Check those of `count` stored samples, of which `length` are real."""
    log_weights = as_real(log_weights, "log_weights")
    if np.shape(log_weights) != (count,) and (np.ndim(log_weights) or count != 1):
        raise ValueError(
            f"log_weights needs one number for each of the {count:,} samples; got shape "
            f"{np.shape(log_weights)}"
        )
    if not is_concrete(log_weights, length):
        return jnp.reshape(log_weights, count)
    log_weights = np.reshape(log_weights, count)
    used = np.asarray(log_weights)[:length]
    for place in np.flatnonzero(~(used < np.inf))[:1]:
        raise ValueError(f"log weight {place} is {used[place]}; only -inf may stand for no weight")
    if (
        len(used)
        and used.max() > -np.inf
        and rounding_of(used[used > used.max() - 20]).max() > 0.01
    ):
        raise ValueError("the log weights are too far from 0 for float32; subtract their largest")
    return log_weights


def spoiled(samples: Array, log_weights: Array) -> tuple[Array, Array]:
    """The samples with NaN where a log weight is unusable, and the log weights without those."""
    usable = real(log_weights) < jnp.inf
    samples = jnp.where(per_row(usable, samples), real(samples), jnp.nan)
    return samples, jnp.where(usable, real(log_weights), -jnp.inf)
