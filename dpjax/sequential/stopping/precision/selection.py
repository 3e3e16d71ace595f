"""Stop once one of several systems is clearly the best, or close enough to it."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr, logsumexp, ndtri

from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, static
from dpjax.sequential.outputs import like_outputs
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.resolution import is_unresolved
from dpjax.sequential.stopping.conclusion import Conclusion, Obstacle, first_of
from dpjax.sequential.stopping.precision.batches import BatchMeans
from dpjax.sequential.stopping.precision.estimating import Assessment, Estimating
from dpjax.sequential.stopping.precision.goal import skewed_arms, student
from dpjax.sequential.stopping.precision.long_run import error_of
from dpjax.sequential.stopping.precision.variation import FEWEST_EVENTS
from dpjax.sequential.stopping.rule import Block, Needs, require_single


class Best(Estimating):
    """Stop once the leading system's mean is within `margin` of the best, at the given level.

    A sample holds one output from each system. Only the differences from the leader are judged, so
    common random numbers shorten the run. `run.best` is the leader's index, `run.statistic` a lower
    bound on the posterior probability, and `run.interval` is for each mean less the leader's.

    Args:
        margin: the largest loss that does not matter, in the outputs' units.
        minimize: whether the smallest mean is the best.
        correlated: as for `MeanPrecision`.
        min_samples: likewise.
        level: the probability that the leader is within the margin.
    """

    margin: Any
    min_samples: Any = 30
    _: dataclasses.KW_ONLY
    minimize: bool = static(default=False)

    def __post_init__(self) -> None:
        self._make_real("margin")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield (self.margin > 0) & (self.margin < math.inf), "margin must be finite and above 0"
        yield from super().requirements()

    def _require_shapes(self, prior: DirichletProcess) -> None:
        super()._require_shapes(prior)
        require_single(margin=self.margin)
        if math.prod(prior.sample_shape) < 2:
            raise ValueError("Best compares systems, so a sample needs an output from at least two")

    @property
    def _needs(self) -> Needs:
        return super()._needs._replace(vectors=True)

    @property
    def _by_batches(self) -> bool:
        return True

    def _assess(self, batches: BatchMeans, block: Block) -> Assessment:
        first, settled = self._transient(batches)
        kept, sign = batches.without(first), -1 if self.minimize else 1
        own = error_of(kept, self.correlated)
        leader = jnp.argmax(sign * own.mean).astype(jnp.int32)
        rivals = jnp.arange(len(own.mean)) != leader
        paired = kept.replace(
            origin=kept.origin - kept.origin[leader], means=kept.means - kept.means[:, leader, None]
        )
        gaps = error_of(paired, self.correlated)
        # Systems that have agreed so far may yet differ, so count two pairs that share nothing.
        apart = jnp.hypot(own.standard_error, own.standard_error[leader])
        sizes = jnp.minimum(own.effective_size, batches.count)
        error = jnp.hypot(gaps.standard_error, apart * jnp.sqrt(2 / jnp.maximum(sizes, 1)))

        margin, level = real(self.margin).reshape(()), real(self.level).reshape(())
        risks = _risk(-sign * gaps.mean, margin, error, gaps.freedom, sizes)
        probability = jnp.maximum(1 - rivals.sum() * jnp.where(rivals, risks, 0).max(), 0)
        score = student(-ndtri((1 - level) / 2), gaps.freedom)
        arms = skewed_arms(score, gaps.skewness, gaps.num_batches)
        below, above = (jnp.where(rivals, arm * error, 0) for arm in arms)
        # Queues that have had few busy spells, or differed in few, hide most of their variance.
        sparse = [
            (each.standard_error > 0) & (each.num_events < FEWEST_EVENTS) for each in (own, gaps)
        ]
        obstacle = first_of(
            self._doubts(batches.count, gaps._replace(mixed=gaps.mixed & own.mixed), settled)
            | {
                Obstacle.UNVARIED: rivals & (apart == 0)
                | self.correlated & (sparse[0] | sparse[1]),
                Obstacle.NO_LEADER: ~(probability >= level),
            }
        )
        low, high = (like_outputs(gaps.mean + arm, block.prior) for arm in (-below, above))
        flattened = self._kept(batches, first, own.effective_size, block.prior)
        conclusion = Conclusion(obstacle, (low, high), probability, flattened, leader)
        return Assessment(conclusion, is_unresolved(margin, own.mean).any())


def _risk(lead: Array, margin: Array, error: Array, freedom: Array, size: Array) -> Array:
    """The posterior probability that a rival now `lead` behind is truly `margin` ahead.

    Half the prior is on just that, the hardest case. The rest is half-normal over smaller gaps, at
    the scale of the margin and of one sample. The Bayes factor is then a martingale, so looking
    again and again cannot raise the rate of wrong choices (Ville 1939), as under a flat prior.
    """
    error, freedom = jnp.where(error > 0, error, jnp.inf), jnp.maximum(freedom, 1)
    # The normal score with the tail of a t (Wallace 1959).
    score = jnp.sqrt((freedom - 0.5) * jnp.log1p(((lead + margin) / error) ** 2 / freedom))
    ratios = jnp.stack([(2 * margin / error) ** 2, size])
    shrink = 1 - 1 / (1 + ratios)
    factors = log_ndtr(score * jnp.sqrt(shrink)) + (shrink * score**2 - jnp.log1p(ratios)) / 2
    return jnp.exp(-jnp.logaddexp(0, logsumexp(factors, axis=0)))
