"""Markov chains on an urn's history."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.pytree import Pytree, require_size, static
from dpjax.core.status import StatusError
from dpjax.core.threefry import unrolled
from dpjax.families.urn import paths
from dpjax.families.urn.model import PolyaUrn
from dpjax.families.urn.paths import UrnPath
from dpjax.families.urn.series import Series
from dpjax.inference.driver import TOO_SHARP, Chains, Kernel, next_capacity

MOST_COMPONENTS, USUAL_COMPONENTS = 1024, 32
TOLERANCE = 1e-3
"""The mean `overflow` above which the capacity counts as binding."""

_MOST_ENTRIES = 2**28


class UrnChain(Pytree):
    """What the Markov chains for `PolyaUrn` share."""

    capacity: int | None = static(default=None)

    _default_sizes: ClassVar[tuple[int, int, int, int]]
    """Chains, warm-up sweeps, draws, and sweeps between draws."""

    _num_spare: ClassVar[int] = 2

    def __post_init__(self) -> None:
        if self.capacity is not None:
            self._assign(capacity=require_size("capacity", self.capacity, 2, MOST_COMPONENTS))

    def _require_support(self, model: PolyaUrn) -> None:
        pass

    def _step(
        self, key: Array, path: UrnPath, model: PolyaUrn, series: Series
    ) -> tuple[UrnPath, Array]:
        """The new path, and the sweep's `overflow`."""
        raise NotImplementedError


class UrnKernel(Kernel):
    """A draw is all that `paths.record` gives. The report sums the overflows, and counts them.

    Attributes:
        automatic: whether to start with a few more components than the starting paths need.
    """

    method: UrnChain
    model: PolyaUrn
    data: Series
    automatic: bool = False

    starts_quickly: ClassVar = False

    @classmethod
    def of(cls, method: UrnChain, model: PolyaUrn, series: Series) -> Self:
        capacity = method.capacity or min(USUAL_COMPONENTS, len(series.rows) + 1)
        return cls(method.replace(capacity=capacity), model, series, method.capacity is None)

    def start(self, keys: Array) -> UrnPath:
        fixed = self.model, self.data, self.capacity
        return lax.map(lambda key: paths.pilot(unrolled(key), *fixed), keys)

    def step(self, key: Array, number: Array, state: UrnPath, report: Any) -> tuple[UrnPath, Any]:
        path, overflow = self.method._step(key, state, self.model, self.data)
        return path.replace(sweep=state.sweep + 1), (report[0] + overflow, report[1] + 1)

    def record(self, key: Array, state: UrnPath, report: Any) -> tuple[Any, None]:
        draw, *rest = paths.record(key, self.model, self.data, state)
        return (draw.replace(overflow=report[0] / report[1]), *rest), None

    @property
    def capacity(self) -> int:
        assert self.method.capacity is not None
        return self.method.capacity

    @property
    def blank_report(self) -> Any:
        return (np.zeros((), jnp.result_type(float)),) * 2

    @property
    def block_size(self) -> int:
        return 10

    @property
    def sized_by_start(self) -> bool:
        return self.automatic

    def make_room(self, chains: Chains) -> int:
        count = chains.num_chains * (chains.planned - chains.inherited)
        require_room(self.model, self.data, self.capacity, count)
        return 1

    def capacity_wanted(self, chains: Chains, state: UrnPath, draws: Any) -> int | None:
        most = min(MOST_COMPONENTS, len(self.data.rows) + 1)
        if draws is None:
            wanted = int(np.max(state.labels)) + 1 + self.method._num_spare
            return min(wanted + -wanted % 4, most)
        overflow, flags = draws[0].overflow, draws[2]
        if overflow.mean() <= TOLERANCE or flags.any():
            return None
        # Every time holds every component, so they grow by at most a factor of two.
        capacity = next_capacity(self.capacity, most, min(overflow.mean() / TOLERANCE, 10))
        if capacity > self.capacity:
            self.resized(capacity).make_room(chains)
            return capacity
        total = overflow.sum() + sum(each[0].overflow.sum() for each, _ in chains.kept)
        binding = total > 2 * TOLERANCE * chains.num_chains * chains.planned
        if binding and capacity == MOST_COMPONENTS and not chains.num_warmup:
            raise StatusError(
                f"the truncation level was too low at {MOST_COMPONENTS:,}, the most that may "
                f"be alive at once. {TOO_SHARP}"
            )
        return None

    def resized(self, capacity: int) -> Self:
        return self.replace(method=self.method.replace(capacity=capacity))

    def grown(self, keys: Array, state: UrnPath) -> UrnPath:
        return state.replace(survivors=_resized(state.survivors, self.capacity))

    def padded(self, kept: Any, old: Self) -> Any:
        (draws, *rest), _ = kept
        sources = np.minimum(np.arange(self.capacity), old.capacity - 1)
        names = "sizes", "counts", "survivors"
        draws = draws.replace(
            **{name: _resized(getattr(draws, name), self.capacity) for name in names},
            atoms=jax.tree.map(lambda leaf: np.take(leaf, sources, 3), draws.atoms),
        )
        return (draws, *rest), None


def require_history(series: Series, num_particles: int, capacity: int) -> None:
    if (2 * len(series.rows) + len(series.times) * capacity) * num_particles > _MOST_ENTRIES:
        raise ValueError(
            f"the history of {num_particles:,} particles over this series would pass 2 ** 28 "
            "numbers; use fewer, or stream the rows through inference.Particle().step"
        )


def require_room(model: PolyaUrn, series: Series, capacity: Any, num_draws: int) -> None:
    components = model.components.given(jax.eval_shape(model.components.central_values))
    atom = jax.eval_shape(lambda part: part.sample_atom(jax.random.key(0)), components)
    cell = 2 + sum(leaf.size for leaf in jax.tree.leaves(atom))
    each = len(series.times) * capacity * cell + len(series.place)
    if each * num_draws > _MOST_ENTRIES:
        raise ValueError(
            f"{num_draws:,} draws of {len(series.times):,} times and {capacity} components would "
            f"pass 2 ** 28 numbers; keep at most {_MOST_ENTRIES // each:,} in all, or round the "
            "times"
        )


def _resized(table: Any, capacity: int) -> np.ndarray:
    """With so many components on the last axis; those added or removed are empty."""
    table = np.asarray(table)[..., :capacity]
    return np.pad(table, [(0, 0)] * (table.ndim - 1) + [(0, capacity - table.shape[-1])])
