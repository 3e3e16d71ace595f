"""Partition schedules: which cell a new sample falls in, and what that cell already holds."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.numerics import epsilon, from_ordered, real, to_ordered
from dpjax.core.pytree import Pytree, Requirement, static
from dpjax.sequential.cells import cell_bounds, cell_index, edge_requirements, read_edges
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.stopping.divergences import Count
from dpjax.sequential.stopping.neighbours import find_neighbours
from dpjax.sequential.stopping.rule import Block, coordinate, scalar_process
from dpjax.sequential.stopping.vertices import Vertices

Counted = tuple[Count, Callable[[Array], Any]]


class Partition(Pytree):
    """A partition schedule. Its methods mirror a `Rule`'s."""

    def _init(self, prior: DirichletProcess, max_vertices: int) -> Any:
        raise NotImplementedError

    def _counts(self, state: Any, block: Block) -> Counted:
        """The count [size] of each sample's cell before it arrives, and `state_after`."""
        raise NotImplementedError

    def _forget(self, state: Any, interval: Block, factor: Array) -> tuple[Any, Array]:
        raise NotImplementedError

    @property
    def _short_block_limit(self) -> float:
        return math.inf


class DataVertices(Partition):
    """Every sample is a vertex; its cell reaches up to the next vertex (Algorithm 1).

    Args:
        axis: for vectors, the coordinate to partition along.
    """

    axis: int = static(default=0)

    def _init(self, prior: DirichletProcess, max_vertices: int) -> Vertices:
        prior = scalar_process(prior, self.axis)
        return Vertices.of(prior.atoms, prior.weights > 0, max_vertices)

    def _counts(self, state: Vertices, block: Block) -> Counted:
        codes = to_ordered(coordinate(block.samples, self.axis))
        above, ties = find_neighbours(
            state.codes, state.count, codes, block.start, block.size, block.room
        )
        base = scalar_process(block.prior, self.axis).measure
        log_mass = base.log_mass(coordinate(block.values, self.axis), from_ordered(above))
        return Count.of(log_mass, ties), lambda count: state

    def _forget(self, state: Vertices, interval: Block, factor: Array) -> tuple[Vertices, Array]:
        values = coordinate(interval.samples, self.axis)
        return state.thinned(values, interval.numbers <= interval.room, factor)

    @property
    def _short_block_limit(self) -> float:
        # About where comparing with every earlier sample starts to cost more than sorting.
        return 8192


class FixedCells(Partition):
    """The cells (-inf, first), [first, second), ..., [last, inf) of rising `edges` (Remark 3).

    Args:
        axis: for vectors, the coordinate to partition along.
    """

    edges: Any
    axis: int = static(default=0)

    def __post_init__(self) -> None:
        self._assign(edges=read_edges(self.edges))

    def requirements(self) -> Iterable[Requirement]:
        return edge_requirements(self.edges)

    def _init(self, prior: DirichletProcess, max_vertices: int) -> Array:
        cells = cell_index(self.edges, scalar_process(prior, self.axis).atoms)
        return jnp.zeros(len(self.edges) + 1, float).at[cells].add(prior.weights)

    def _running_counts(self, state: Array, block: Block) -> tuple[Array, Array]:
        """The base's log count in each cell [K + 1], and the samples' [size + 1, K + 1]."""
        hits = self._cells(block)[:, None] == jnp.arange(len(state))
        running = state + jnp.pad(jnp.cumsum(hits, axis=0), ((1, 0), (0, 0)))
        base = scalar_process(block.prior, self.axis).measure
        return base.log_mass(*cell_bounds(self.edges)), running

    def _counts(self, state: Array, block: Block) -> Counted:
        log_base, running = self._running_counts(state, block)
        cells = self._cells(block)
        held = running[jnp.arange(block.size), cells]
        return Count.of(log_base[cells], held), lambda count: running[count]

    def _forget(self, state: Array, interval: Block, factor: Array) -> tuple[Array, Array]:
        return factor * state, jnp.int32(0)

    def _cells(self, block: Block) -> Array:
        return cell_index(self.edges, coordinate(block.values, self.axis))


class Refining(Partition):
    """About n ** rate cells after n samples, which Lemma 5 needs for the Dirichlet divergence.

    A sample becomes a vertex when it takes floor(n ** rate) up a step: the 1st, 4th, 9th and so on
    by default. Under forgetting, n is the samples' total weight.

    Args:
        axis: for vectors, the coordinate to partition along.
    """

    rate: Any = 0.5
    axis: int = static(default=0)

    def __post_init__(self) -> None:
        self._make_real("rate")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield (self.rate > 0) & (self.rate < 1), "rate must lie strictly between 0 and 1"

    def _init(self, prior: DirichletProcess, max_vertices: int) -> Vertices:
        prior = scalar_process(prior, self.axis)
        live = prior.weights > 0
        return Vertices.of(prior.atoms, live & self._is_vertex(jnp.cumsum(live)), max_vertices)

    def _counts(self, state: Vertices, block: Block) -> Counted:
        prior = scalar_process(block.prior, self.axis)
        samples = coordinate(block.samples, self.axis)
        numbers = jnp.arange(1, len(samples) + 1)
        vertices = jnp.concatenate([from_ordered(state.codes), samples])
        is_vertex = self._is_vertex(prior.moments.weight + numbers)

        def cell(number: Array) -> tuple[Array, Array, Array]:
            value = samples[number - 1]
            live = jnp.pad(
                is_vertex & (numbers <= number), (len(state.codes), 0), constant_values=1
            )
            low = jnp.where(live & (vertices <= value), vertices, -jnp.inf).max()
            high = jnp.where(live & (vertices > value), vertices, jnp.inf).min()
            old = jnp.where((prior.atoms >= low) & (prior.atoms < high), prior.weights, 0).sum()
            return (
                low,
                high,
                old + jnp.sum((samples >= low) & (samples < high) & (numbers < number)),
            )

        low, high, held = lax.map(cell, block.numbers, batch_size=min(block.size, 8))
        return Count.of(prior.measure.log_mass(low, high), held), lambda count: state

    def _forget(self, state: Vertices, interval: Block, factor: Array) -> tuple[Vertices, Array]:
        live = self._is_vertex(interval.prior.moments.weight + interval.numbers)
        values = coordinate(interval.samples, self.axis)
        return state.thinned(values, live & (interval.numbers <= interval.room), factor**self.rate)

    def _is_vertex(self, weight: Array) -> Array:
        def steps(weight: Array) -> Array:
            # The nudge keeps an exact power such as 9 ** 0.5 from rounding down.
            return jnp.floor(jnp.maximum(real(weight), 0) ** self.rate * (1 + 4 * epsilon()))

        return steps(weight) > steps(weight - 1)
