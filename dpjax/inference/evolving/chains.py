"""Markov chains on an urn's history."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.compiling import tuned_jit
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, is_concrete, on_device, require_size, stacked, static
from dpjax.core.threefry import unrolled
from dpjax.inference.driver import TOO_SHARP, Chains, Threaded, joined, more_slots, one_chain
from dpjax.inference.evolving import paths
from dpjax.inference.evolving.paths import UrnPath
from dpjax.inference.evolving.series import Series
from dpjax.models.polya_urn import PolyaUrn

MOST_SLOTS, USUAL_SLOTS = 1024, 32
TOLERANCE = 1e-3
"""The mean `overflow` above which the capacity counts as binding."""

_MOST_ENTRIES = 2**28
_CHUNK = 10


class UrnChain(Pytree):
    """What the Markov chains for `PolyaUrn` share."""

    capacity: int | None = static(default=None)

    _default_sizes: ClassVar[tuple[int, int, int, int]]
    """Chains, warm-up sweeps, draws, and sweeps between draws."""

    _spare_slots: ClassVar[int] = 2

    def __post_init__(self) -> None:
        if self.capacity is not None:
            self._assign(capacity=require_size("capacity", self.capacity, 2, MOST_SLOTS))

    def _require_support(self, model: PolyaUrn) -> None:
        pass

    def _step(
        self, key: Array, path: UrnPath, model: PolyaUrn, series: Series
    ) -> tuple[UrnPath, Array]:
        """The new path, and the sweep's `overflow`."""
        raise NotImplementedError


@dataclasses.dataclass
class UrnChains(Chains):
    """Chains in progress, and pieces [chains, draws, ...] of what `paths.record` gave."""

    method: UrnChain
    model: PolyaUrn
    series: Series
    keys: Array
    state: UrnPath
    kept: list[Any] = dataclasses.field(default_factory=list)
    planned: int = 0

    @classmethod
    def started(
        cls, key: Array, method: UrnChain, model: PolyaUrn, series: Series, count: int
    ) -> Self:
        """By default with a few more slots than the starting paths need."""
        on_host = is_concrete(key, model, series)
        capacity = method.capacity or min(USUAL_SLOTS, len(series.rows) + 1)
        begin = tuned_jit(_start, on_host, static_argnums=(3, 4))
        keys, state = begin(key, model, series, capacity, count)
        if on_host and method.capacity is None:
            wanted = int(np.max(state.slots)) + 1 + method._spare_slots
            capacity = min(wanted + -wanted % 4, len(series.rows) + 1)
            state = state.replace(survivors=_resized(state.survivors, capacity))
        return cls(method.replace(capacity=capacity), model, series, keys, state)

    def gathered(self) -> Any:
        return on_device(joined(self.kept))

    def _make_room(self, num_draws: int) -> None:
        self.planned = num_draws
        require_room(self.model, self.series, self.method.capacity, len(self.keys) * num_draws)

    def _chunk_size(self) -> int:
        return _CHUNK

    def _warm_up(self, count: int) -> None:
        self._chunk(1, count)

    def _keep(self, piece: Any) -> None:
        self.kept.append(piece)

    def _ran_out(self, state: UrnPath, piece: Any) -> bool:
        draws, _, flags = piece
        return draws.overflow.mean() > TOLERANCE and not flags.any()

    def _advanced(self, count: int, thin: int) -> Any:
        """A thread runs each chain, since small steps in turn would leave the other cores idle."""
        state = jax.device_get(self.state)
        starts = [jax.device_put((key, one_chain(state, i))) for i, key in enumerate(self.keys)]
        *fixed, sweeps = jax.device_put((self.method, self.model, self.series, np.int32(thin)))
        threads = Threaded(tuned_jit(_advance, True), *fixed, *starts[0], sweeps)

        def chain(start: Any) -> Any:
            (key, path), found = start, []
            for _ in range(count):
                path, each = threads.program(*fixed, key, path, sweeps)
                found.append(jax.device_get(each))
            return jax.device_get(path), stacked(found)

        return stacked(threads.map(chain, starts))

    def _grow(self, piece: Any) -> bool:
        old, most = self.state.survivors.shape[-1], min(MOST_SLOTS, len(self.series.rows) + 1)
        # Every time holds every slot, so they grow by at most a factor of two.
        capacity = more_slots(old, most, min(piece[0].overflow.mean() / TOLERANCE, 10))
        require_room(self.model, self.series, capacity, len(self.keys) * self.planned)
        self.method = self.method.replace(capacity=capacity)
        self.state = self.state.replace(survivors=_resized(self.state.survivors, capacity))
        self.kept = [(_padded(draws, capacity), *rest) for draws, *rest in self.kept]
        return capacity > old

    def _shortage(self) -> str:
        if self.method.capacity != MOST_SLOTS:
            return ""
        overflow = sum(float(draws.overflow.sum()) for draws, *_ in self.kept)
        had = self.kept[0][0].overflow.size
        binding = overflow > 2 * TOLERANCE * (had + len(self.keys) * self.planned)
        return f"at {MOST_SLOTS:,}, the most that may be alive at once. {TOO_SHARP}" * binding

    def _run_traced(self, num_warmup: int, num_draws: int, thin: int) -> None:
        def chain(key: Array, path: UrnPath) -> Any:
            plan = jnp.full(num_draws, thin, jnp.int32).at[0].add(num_warmup)
            fixed = self.method, self.model, self.series, key
            return lax.scan(lambda path, sweeps: _advance(*fixed, path, sweeps), path, plan)

        self.state, piece = jax.vmap(chain)(self.keys, self.state)
        self._keep(piece)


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
            f"{num_draws:,} draws of {len(series.times):,} times and {capacity} slots would pass "
            f"2 ** 28 numbers; keep at most {_MOST_ENTRIES // each:,} in all, or round the times"
        )


def _resized(table: Any, capacity: int) -> np.ndarray:
    """With so many slots on the last axis; those added or removed are empty."""
    table = np.asarray(table)[..., :capacity]
    return np.pad(table, [(0, 0)] * (table.ndim - 1) + [(0, capacity - table.shape[-1])])


def _padded(draws: Any, capacity: int) -> Any:
    slots = np.minimum(np.arange(capacity), draws.sizes.shape[-1] - 1)
    names = "sizes", "counts", "survivors"
    return draws.replace(
        **{name: _resized(getattr(draws, name), capacity) for name in names},
        atoms=jax.tree.map(lambda leaf: np.take(leaf, slots, 3), draws.atoms),
    )


def _start(key: Array, model: PolyaUrn, series: Series, capacity: int, count: int) -> Any:
    keys = jax.random.split(key, (2, count))
    return keys[0], lax.map(
        lambda key: paths.pilot(unrolled(key), model, series, capacity), keys[1]
    )


def _advance(
    method: UrnChain, model: PolyaUrn, series: Series, key: Array, path: UrnPath, sweeps: Array
) -> tuple[UrnPath, Any]:
    """One draw, after some sweeps. A sweep's key follows from its number."""
    step_key, record_key = jax.random.split(unrolled(key))

    def sweep(_: Array, carry: tuple[UrnPath, Array]) -> tuple[UrnPath, Array]:
        path, total = carry
        new, overflow = method._step(jax.random.fold_in(step_key, path.sweep), path, model, series)
        return new.replace(sweep=path.sweep + 1), total + overflow

    path, total = lax.fori_loop(jnp.int32(0), sweeps, sweep, (path, real(0)))
    draw, *rest = paths.record(jax.random.fold_in(record_key, path.sweep), model, series, path)
    return path, (draw.replace(overflow=total / sweeps), *rest)
