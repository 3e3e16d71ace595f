"""The continuous ranked probability score of a tracker's one-step-ahead predictives.

A predictive quantile jumps from atom to atom as the factor changes, so a pinball loss has no useful
gradient. The CRPS is twice its mean over all quantiles, and also the integral over x of
(F(x) - [y <= x])^2, in which forgetting is a smooth linear recursion at each x.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree
from dpjax.core.status import flag_invalid
from dpjax.data.samples import usable_prefix
from dpjax.distributions.discrete import staircase
from dpjax.sequential.tracking.schedule import Schedule

_BY_RANK, _BY_VALUE, _OUTSIDE = 384, 128, 128


class PredictiveScore(Pytree):
    """How well each batch was foreseen, in the samples' units; lower is better.

    Attributes:
        crps: each batch's mean CRPS, shape [intervals]; 0 for an empty batch.
        num_samples: the batches' sizes.
        status: failure flags; see `dpjax.check`.
    """

    crps: Array
    num_samples: Array
    status: Array

    def mean(self, skip: int = 0) -> Array:
        """The mean over the samples of all intervals but the first `skip`."""
        if not 0 <= skip < self.crps.shape[-1]:
            raise ValueError(f"skip must be below the {self.crps.shape[-1]} intervals; got {skip}")
        return jnp.average(self.crps[..., skip:], -1, real(self.num_samples[..., skip:]))


@jax.jit
def predictive_score(tracker: Schedule, batches: Array, lengths: Array) -> PredictiveScore:
    batches, counts, statuses = jax.vmap(usable_prefix)(batches, lengths)
    taken = jnp.arange(batches.shape[1]) < counts[:, None]
    edges = _edges(lax.stop_gradient(batches), taken)
    nodes, widths = edges[:-1] / 2 + edges[1:] / 2, jnp.diff(edges)

    prior = tracker._first_prior()
    bases = jnp.stack([part.cdf(nodes) for part in prior.measure.parts])

    def weight_up_to_nodes(values: Array, weights: Array) -> Array:
        cells = jnp.searchsorted(nodes, values)
        return jnp.cumsum(jnp.zeros_like(nodes).at[cells].add(weights, mode="drop"))

    def step(belief: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], Array]:
        below, total = belief
        cdf = jnp.where(total > 0, below / jnp.where(total > 0, total, 1), bases[0])
        arrived = weight_up_to_nodes(batches[index], real(taken[index]))
        seen = arrived / jnp.maximum(counts[index], 1)
        crps = jnp.sum(widths * ((cdf - seen) ** 2 + seen * (1 - seen)))
        factor, targets = tracker._after(index)
        below = factor * (below + arrived) + (1 - factor) * (targets[:, None] * bases).sum(0)
        total = factor * (total + counts[index]) + (1 - factor) * targets.sum()
        return (below, total), jnp.where(counts[index] > 0, crps, 0)

    below = (prior.measure.weights[:, None] * bases).sum(0)
    below += weight_up_to_nodes(prior.atoms, prior.weights)
    steps = jnp.arange(len(batches))
    _, crps = lax.scan(jax.checkpoint(step), (below, prior.concentration), steps)
    status = jnp.bitwise_or.reduce(statuses) | flag_invalid(tracker) | prior.status
    return PredictiveScore(crps, counts, status)


def _edges(batches: Array, taken: Array) -> Array:
    """Quadrature cells: fine where the samples are, then growing to 1e5 times their range.

    They depend on the samples alone, so the gradient is exactly that of the reported score.
    """
    ordered, _ = staircase(batches.ravel(), real(taken.ravel()))
    last = jnp.maximum(taken.sum() - 1, 0)
    ordered = jnp.where(jnp.isfinite(ordered), ordered, 0)
    low, high = ordered[0], ordered[last]
    # Cosine spacing puts more edges in the tails, where samples are sparse.
    shares = (1 - jnp.cos(jnp.linspace(0, jnp.pi, _BY_RANK))) / 2
    by_rank = ordered[jnp.minimum(jnp.round(shares * last).astype(int), last)]
    span = jnp.where(high > low, high - low, jnp.maximum(jnp.abs(high), 1))
    reach = span * jnp.geomspace(1e-3, 1e5, _OUTSIDE)
    by_value = jnp.linspace(low, high, _BY_VALUE)
    return jnp.sort(jnp.concatenate([low - reach, by_rank, by_value, high + reach]))
