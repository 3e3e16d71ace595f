"""A program's joint density in the coordinates that the gradient moves use.

Shared and cluster parameters are in their free coordinates. A subject's are *standardized*: they
are measured from a normal approximation to their posterior given all else (Kleppe 2019). Where a
subject's rows say little that is the noncentred form, and where they say much, the centred one. So
a move that holds them fixed acts nearly as if they were integrated out.
"""

import copy
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.components.base import Components, refresh_empty
from dpjax.components.custom import Custom
from dpjax.components.program.draw import LEVELS, Draw
from dpjax.components.program.plan import plan_of
from dpjax.components.program.planned import Planned
from dpjax.components.program.program import Program
from dpjax.components.subjects import BySubject, for_rows, innermost
from dpjax.core.pytree import Requirement
from dpjax.core.triangles import cholesky, invert_lower, rounding_floor
from dpjax.data.rows import Rows
from dpjax.data.subjects import Panel
from dpjax.distributions.learnable import Values
from dpjax.mixture import Mixture
from dpjax.moves.base import Move, needs
from dpjax.moves.gradient.tuning import Tuning
from dpjax.moves.state import ChainState


class Position(NamedTuple):
    """Coordinates: `shared` [D], `clusters` [K, C], and the standardized `subjects` [S, U]."""

    shared: Array
    clusters: Array
    subjects: Array


class Transport(NamedTuple):
    """A subject's dense coordinates are `centre + spread @ root @ standardized`.

    `spread` is the prior's lower factor, and `root` the inverse transpose of `lower`.
    """

    centre: Array
    spread: Array
    lower: Array
    root: Array


class Joint:
    """For one model and its S subjects, each of which is one row if it has no others."""

    def __init__(self, components: Components, units: Rows, tuning: Tuning | None) -> None:
        self.panel = components.panel if isinstance(components, BySubject) else Panel.of(units)
        self.program = as_program(for_rows(components), self.panel.rows.x)
        self.plan, self.units = self.program.plan, units
        self.tuning = tuning or Tuning.blank(self.plan, len(units))
        self.dense_sizes = tuple(map(self.plan.dense_size, LEVELS))

    def retuned(self, tuning: Tuning) -> "Joint":
        joint = copy.copy(self)
        joint.tuning = tuning
        return joint

    def position(self, state: ChainState) -> tuple[Position, Array]:
        """The state's coordinates and labels [S], in which a real cluster stands in for none."""
        values, sizes, program = state.component_values, state.sizes, self.program
        own = {site.name: values[site.name] for site in self.plan.at("subject")}
        known = {name: value for name, value in values.items() if name not in own}
        largest = jnp.argmax(sizes).astype(jnp.int32)
        labels = jnp.where(state.labels < 0, largest, state.labels)
        # A draw from a vague prior could put NaN into a gradient, even with no rows.
        sources = jnp.where(sizes > 0, jnp.arange(len(sizes)), largest)
        atoms = jax.tree.map(lambda leaf: leaf[sources], state.atoms)
        shared = program.to_free("shared", known)
        clusters = jax.vmap(lambda atom: program.to_free("cluster", known | atom))(atoms)
        free = jax.vmap(lambda own, atom, x: program.to_free("subject", known | atom | own, x))(
            own, jax.tree.map(lambda leaf: leaf[labels], atoms), self.units.x
        )
        return Position(shared, clusters, self.standardized(shared, clusters[labels], free)), labels

    def state(self, key: Array, old: ChainState, position: Position, labels: Array) -> ChainState:
        """`old` at this position, with atoms from the prior in its empty components."""
        values = self.shared(position.shared)[0]
        atoms = jax.vmap(lambda free: self.cluster(free, values)[0])(position.clusters)
        atoms = refresh_empty(key, self.program.given(values), atoms, old.sizes)
        return self.with_subjects(
            old.replace(atoms=atoms, component_values=values), position, labels
        )

    def with_subjects(self, state: ChainState, position: Position, labels: Array) -> ChainState:
        own = self.subjects(position.shared, position.clusters[labels], position.subjects)[1]
        return state.replace(component_values=state.component_values | own)

    def shared(self, free: Array, dense: Any = ()) -> tuple[Values, Array]:
        """The values and their log prior; `dense` replaces the first coordinates."""
        return self.program.from_free("shared", self.named("shared", free, dense), {})

    def cluster(self, free: Array, values: Values, dense: Any = ()) -> tuple[Values, Array]:
        return self.program.from_free("cluster", self.named("cluster", free, dense), values)

    def named(self, level: Any, free: Array, dense: Any = ()) -> Values:
        """Kept apart from the others, the dense coordinates have a derivative of their own size."""
        return self.plan.named(level, free) | self.plan.named(level, dense)

    def subjects(
        self, shared: Array, clusters: Array, standardized: Array
    ) -> tuple[Array, Values, Array]:
        """Each subject's log density, parameters and free coordinates, in its cluster [S, C]."""
        (d, c, _), values = self.dense_sizes, self.shared(shared)[0]

        def one(cluster: Array, standardized: Array, x: Any, guide: Any) -> Any:
            atom = self.cluster(cluster, values)[0]
            transport = self.transport(shared[:d], cluster[:c], values | atom, x, guide)
            free, log_slope = carried(transport, standardized)
            own, log_prior = self.program.from_free(
                "subject", self.named("subject", free), values | atom, x
            )
            return log_prior + log_slope, atom, own, free

        log_priors, atoms, own, free = jax.vmap(one)(
            clusters, standardized, self.units.x, self.guides
        )
        fits = self.panel.each(
            lambda own, y, x: self.program.row(values | own, x).log_prob(y), atoms | own
        )
        return log_priors + self.panel.totals(fits), own, free

    def in_cluster(self, position: Position, cluster: Array) -> Array:
        """Every subject's log density [S] in one cluster."""
        every = jnp.broadcast_to(cluster, (len(self.units), len(cluster)))
        return self.subjects(position.shared, every, position.subjects)[0]

    def terms(
        self, position: Position, labels: Array, occupied: Array
    ) -> tuple[Array, Array, Array]:
        """The log joint density, as the terms of the shared prior, the clusters' and the subjects."""
        values, log_prior = self.shared(position.shared)
        log_priors = jax.vmap(lambda free: self.cluster(free, values)[1])(position.clusters)
        fits = self.subjects(position.shared, position.clusters[labels], position.subjects)[0]
        return log_prior, jnp.where(occupied, log_priors, 0), jnp.where(self.units.mask, fits, 0)

    def standardized(self, shared: Array, clusters: Array, free: Array) -> Array:
        """From the subjects' free coordinates [S, U], in their clusters [S, C]."""
        (d, c, u), values = self.dense_sizes, self.shared(shared)[0]

        def one(cluster: Array, free: Array, x: Any, guide: Any) -> Array:
            known = values | self.cluster(cluster, values)[0]
            centre, spread, lower, _ = self.transport(shared[:d], cluster[:c], known, x, guide)
            return free.at[:u].set(
                product(lower.T, product(invert_lower(spread), free[:u] - centre))
            )

        return jax.vmap(one)(clusters, free, self.units.x, self.guides) if u else free

    @property
    def guides(self) -> tuple[Array, Array, Array]:
        curvature = self.tuning.curvature
        return curvature.anchors, curvature.slopes, curvature.own

    def transport(
        self, shared: Array, cluster: Array, known: Values, x: Any, guide: Any
    ) -> Transport:
        """One subject's, from the dense coordinates above it and its quadratic log likelihood."""
        (anchor, slope, information), (d, c, u) = guide, self.dense_sizes
        if not u:
            return Transport(jnp.zeros(0), *[jnp.zeros((0, 0))] * 3)

        def placed(scores: Array) -> tuple[Array, Array]:
            every = jnp.pad(scores, (0, self.plan.size("subject") - u))
            return (self.program.from_scores("subject", every, known, x)[1][:u],) * 2

        spread, centre = jax.jacfwd(placed, has_aux=True)(jnp.zeros(u))
        slope -= product(information[:, :d], shared - self.tuning.curvature.shared_anchor)
        slope -= product(information[:, d:], jnp.append(cluster, centre) - anchor)
        precision = jnp.eye(u) + product(spread.T, product(information[:, d + c :], spread))
        lower = cholesky(precision + rounding_floor(precision))
        root = invert_lower(lower).T
        shift = product(root, product(root.T, product(spread.T, slope)))
        return Transport(centre + product(spread, shift), spread, lower, root)


def carried(transport: Transport, standardized: Array) -> tuple[Array, Array]:
    """A subject's free coordinates, and the log slope of the map to them."""
    centre, spread, _, root = transport
    dense = centre + product(spread, product(root, standardized[: len(centre)]))
    log_slope = sum(jnp.log(spread[i, i] * root[i, i]) for i in range(len(centre)))
    return jnp.append(dense, standardized[len(centre) :]), jnp.asarray(log_slope, float)


def product(first: Array, second: Array) -> Array:
    """`first @ second`. Under `vmap` a small one is quick only if it is written out."""
    if not 0 < len(second) <= 8:
        return jnp.matmul(first, second, precision="highest")
    terms = (jnp.multiply.outer(first[:, i], second[i]) for i in range(len(second)))
    return functools.reduce(jnp.add, terms)


def is_program(components: Components) -> bool:
    return isinstance(innermost(components), Program | Planned)


def needs_gradients(move: Move, model: Mixture) -> Requirement:
    # A subclass of Custom may have changed its atoms' prior or their update.
    part = innermost(model.components)
    return needs(
        move, part, is_program(part) or type(part) is Custom, "Program or Custom components"
    )


def as_program(components: Any, x: Any) -> Planned:
    """Components for single rows, as a program."""
    if isinstance(components, Planned):
        return components

    def function(draw: Draw, x: Any) -> _Likelihood:
        priors = innermost(components).prior
        return _Likelihood(
            components, {name: draw.cluster(name, priors[name]) for name in priors}, x
        )

    return Planned(function, plan_of(function, x), {})


class _Likelihood(NamedTuple):
    components: Components
    atom: Values
    x: Any

    def log_prob(self, y: Any) -> Array:
        return self.components.log_prob(self.atom, y, self.x)


def derivatives(components: Components, units: Rows) -> int:
    """How many derivatives, up to two, JAX can take of the density in a cluster's parameters."""

    def density(scale: Array) -> Array:
        joint = Joint(components, units, None)
        shared, cluster, own = (jnp.full(joint.plan.size(level), scale) for level in LEVELS)
        position = Position(shared, cluster[None], jnp.tile(own, (len(units), 1)))
        return sum(map(jnp.sum, joint.terms(position, jnp.zeros(len(units), int), True)))

    for order, function in (2, jax.jacfwd(jax.grad(density))), (1, jax.grad(density)):
        try:
            jax.eval_shape(function, 1.0)
        except (NotImplementedError, TypeError, ValueError):
            continue
        return order
    return 0
