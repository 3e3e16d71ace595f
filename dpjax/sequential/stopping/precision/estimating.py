"""Rules that judge a run by its batch means, at sample numbers a few per cent apart."""

import dataclasses
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.arguments import level_requirements
from dpjax.core.lanes import max_over_lanes, only_where, when
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, static
from dpjax.core.status import Status, flag
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.stopping.conclusion import Conclusion, Kept, Obstacle
from dpjax.sequential.stopping.precision.batches import NUM_BATCHES, BatchMeans, batch_bits
from dpjax.sequential.stopping.precision.long_run import Error, transient
from dpjax.sequential.stopping.rule import Block, Needs, Rule, Scores, next_check, require_single

_LONG_RUN, _WEIGHTED_RUN = 2**22, 2**17
_LONG_BLOCK = 1024
_FEWEST_BATCHES = 20

Checks = tuple[BatchMeans, Array]
"""The batches, and the number of samples before which a check would be wasted."""


class Assessment(NamedTuple):
    """One check's result.

    Attributes:
        lost: whether the working precision cannot resolve what is asked.
        growth: the factor by which the samples should grow before the next check.
    """

    conclusion: Conclusion
    lost: Any = False
    growth: Any = 1.0


class Method(Protocol):
    """A way to keep and judge the evidence. The first three are as in a `Rule`."""

    def init(self, prior: DirichletProcess) -> Any: ...

    def score(self, state: Any, block: Block) -> Scores: ...

    def forget(
        self, state: Any, interval: Block, factor: Array, following: DirichletProcess
    ) -> Any: ...

    def conclude(self, state: Any, whole: Block) -> Conclusion: ...


class Estimating(Rule):
    """A rule that rests on standard errors, for independent, correlated or weighted samples."""

    _: dataclasses.KW_ONLY
    level: Any = 0.95
    correlated: bool = static(default=False)
    _weighted: bool = static(default_factory=bool, init=False, repr=False)

    if TYPE_CHECKING:
        # Each rule declares `min_samples` and any `tolerance` in its own place among the arguments.
        def __getattr__(self, name: str) -> Any: ...

    def __post_init__(self) -> None:
        self._make_real("min_samples", "level")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield self.min_samples >= 2, "min_samples must be at least 2: one sample shows no spread"
        yield from level_requirements(self.level)

    def init(self, prior: DirichletProcess, max_vertices: int) -> Any:
        return self._method.init(prior)

    def score(self, state: Any, block: Block) -> Scores:
        return self._method.score(state, block)

    def forget(
        self, state: Any, interval: Block, factor: Array, following: DirichletProcess
    ) -> tuple[Any, Array]:
        return self._method.forget(state, interval, factor, following), jnp.int32(0)

    def _conclude(self, state: Any, whole: Block) -> Conclusion:
        if type(self).init is not Estimating.init and not self._by_batches:
            # A user's subclass may keep a state of another form.
            return super()._conclude(state, whole)
        return self._method.conclude(state, whole)

    def _for_weights(self) -> Self:
        return self.replace(_weighted=True)

    def _require_shapes(self, prior: DirichletProcess) -> None:
        require_single(min_samples=self.min_samples, level=self.level)

    @property
    def _needs(self) -> Needs:
        needs = Needs(history=False, independence=not self.correlated)
        if not self._by_batches:
            return needs
        needs = needs._replace(every_sample=False, max_samples=_LONG_RUN)
        if self.correlated:
            return needs._replace(block_size=_LONG_BLOCK, flattening=True)
        return needs._replace(max_samples=_WEIGHTED_RUN) if self._weighted else needs

    @property
    def _by_batches(self) -> bool:
        return self.correlated or self._weighted

    @property
    def _method(self) -> Method:
        return ByBatches(self)

    def _assess(self, batches: BatchMeans, block: Block) -> Assessment:
        """After `batches.count` of the block's buffer of samples."""
        raise NotImplementedError

    def _transient(self, batches: BatchMeans) -> tuple[Array, Array]:
        return transient(batches) if self.correlated else (jnp.int32(0), jnp.asarray(True))

    def _doubts(self, count: Array, error: Error, settled: Array) -> dict[Obstacle, Array]:
        """Why a standard error may not be trusted yet."""
        fewest = jnp.maximum(self.min_samples, NUM_BATCHES if self.correlated else 0)
        return {
            Obstacle.TOO_FEW: count < fewest,
            Obstacle.UNEVEN: self._weighted & (error.num_batches < _FEWEST_BATCHES),
            Obstacle.UNSETTLED: ~settled | ~error.mixed,
        }

    def _kept(
        self, batches: BatchMeans, first: Array, sizes: Array, prior: DirichletProcess
    ) -> Kept | None:
        """Without the `first` batches, at the least of some effective `sizes`."""
        if not self.correlated:
            return None
        discarded = first << batch_bits(batches.count)
        moments = jax.tree.map(
            lambda leaf: leaf.reshape(prior.sample_shape) if leaf.ndim else leaf,
            batches.without(first).moments,
        )
        return Kept(discarded, jnp.minimum(sizes.min(), batches.count - discarded), moments)


@dataclasses.dataclass(frozen=True)
class ByBatches:
    """Goes by the interval's own samples alone, in memory that does not grow with them."""

    rule: Estimating

    def init(self, prior: DirichletProcess) -> Checks:
        return BatchMeans.empty(math.prod(prior.sample_shape)), real(0)

    def score(self, state: Checks, block: Block) -> Scores:
        batches, not_before = state
        values = block.values.reshape(block.size, -1)
        log_weights = None if block.log_weights is None else block._own(block.log_weights)
        start, room = block.start, max_over_lanes(block.room)

        def check(carry: Any) -> Any:
            count, rows, not_before = carry

            due = (count <= block.room) & (start + count >= not_before)

            def assess(_: Any) -> Any:
                given = self.rule, batches.add(values, count, log_weights), block.prior
                buffers = block.samples, block.log_weights
                if self.rule._needs.history:
                    return only_where(due, _verdict, *given, *buffers)
                return _verdict(*given, *buffers)

            no = jnp.asarray(False)
            row = when(due, assess, (real(jnp.inf), no, no, not_before))
            rows = jax.tree.map(lambda column, entry: column.at[count - 1].set(entry), rows, row)
            return next_check(start + count) - start, rows, row[-1]

        no = jnp.zeros(block.size, bool)
        rows = jnp.full(block.size, jnp.inf, float), no, no, jnp.full(block.size, not_before)
        first = next_check(jnp.maximum(start, NUM_BATCHES - 1 if self.rule.correlated else 1))
        _, (statistic, stop, lost, waits), _ = lax.while_loop(
            lambda carry: carry[0] <= room, check, (first - start, rows, not_before)
        )

        def state_after(count: Array) -> Checks:
            wait = jnp.where(jnp.arange(block.size) < count, waits, not_before).max()
            return batches.add(values, count, log_weights), wait

        return Scores(statistic, stop, statistic, no, state_after, flag(lost, Status.SPREAD_LOST))

    def forget(
        self, state: Checks, interval: Block, factor: Array, following: DirichletProcess
    ) -> Checks:
        return self.init(following)

    def conclude(self, state: Checks, whole: Block) -> Conclusion:
        return self.rule._assess(state[0], whole).conclusion


def _verdict(
    rule: Estimating,
    batches: BatchMeans,
    prior: DirichletProcess,
    samples: Array,
    log_weights: Array | None,
) -> tuple[Array, Array, Array, Array]:
    """The statistic, whether the rule is met, whether in vain, and when to check again."""
    whole = Block(prior, samples, jnp.int32(0), len(samples), batches.count, log_weights)
    conclusion, lost, growth = rule._assess(batches, whole)
    met = conclusion.obstacle == Obstacle.NONE.value
    return cast(Array, conclusion.statistic), met, met & lost, real(growth) * batches.count
