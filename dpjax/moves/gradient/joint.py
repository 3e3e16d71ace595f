"""A program's joint density in the coordinates that the gradient moves use.

Shared and cluster parameters are in their free coordinates. A subject's are *standardized*: they
are measured from a normal approximation to their posterior given all else (Kleppe 2019). Where a
subject's rows say little that is the noncentred form, and where they say much, the centred one. So
a move that holds them fixed acts nearly as if they were integrated out.
"""

import functools
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.components.base import Components, refresh_empty
from dpjax.components.custom import Custom
from dpjax.components.program.custom import as_program
from dpjax.components.program.draw import LEVELS, Level
from dpjax.components.program.plan import Plan
from dpjax.components.program.planned import Planned
from dpjax.components.program.program import Program
from dpjax.components.subjects import BySubject, for_rows, innermost
from dpjax.core.pytree import Pytree, Requirement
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


class Placed(NamedTuple):
    """Subjects' parameters and their atoms' by name, with their `free` coordinates [S, U].

    Attributes:
        scores: of the dense coordinates in their prior, shape [S, u].
        log_priors: of the standardized coordinates, shape [S].
    """

    values: Values
    free: Array
    scores: Array
    log_priors: Array


class Joint(Pytree):
    """For one model and its S subjects, each of which is one row if it has no others.

    Methods that several moves use are jitted only so that a program is traced fewer times.
    """

    program: Planned
    panel: Panel
    units: Rows
    tuning: Tuning

    _is_saved: ClassVar = False

    @classmethod
    def of(cls, components: Components, units: Rows, tuning: Tuning | None) -> Self:
        panel = components.panel if isinstance(components, BySubject) else Panel.of(units)
        program = as_program(for_rows(components), panel.rows.x)
        return cls(program, panel, units, tuning or Tuning.blank(program.plan, len(units)))

    @property
    def plan(self) -> Plan:
        return self.program.plan

    @property
    def dense_sizes(self) -> tuple[int, ...]:
        return tuple(map(self.plan.dense_size, LEVELS))

    def position(self, state: ChainState) -> tuple[Position, Array]:
        """The state's coordinates and labels [S], in which a real cluster stands in for none."""
        return self._position(state.component_values, state.atoms, state.labels, state.sizes)

    def state(self, key: Array, old: ChainState, position: Position, labels: Array) -> ChainState:
        """`old` at this position, with atoms from the prior in its empty components."""
        values = self.shared(position.shared)[0]
        atoms = jax.vmap(lambda free: self.cluster(free, values)[0])(position.clusters)
        atoms = refresh_empty(key, self.program.given(values), atoms, old.sizes)
        return self.with_subjects(
            old.replace(atoms=atoms, component_values=values), position, labels
        )

    def with_subjects(self, state: ChainState, position: Position, labels: Array) -> ChainState:
        found = self.placed(position.shared, position.clusters[labels], position.subjects).values
        own = {site.name: found[site.name] for site in self.plan.at("subject")}
        return state.replace(component_values=state.component_values | own)

    def shared(self, free: Array, dense: Any = ()) -> tuple[Values, Array]:
        """The values and their log prior; `dense` replaces the first coordinates."""
        return self.program.from_free("shared", self.named("shared", free, dense), {})

    def cluster(self, free: Array, values: Values, dense: Any = ()) -> tuple[Values, Array]:
        return self.program.from_free("cluster", self.named("cluster", free, dense), values)

    def named(self, level: Level, free: Array, dense: Any = ()) -> Values:
        """Kept apart from the others, the dense coordinates have a derivative of their own size."""
        return self.plan.named(level, free) | self.plan.named(level, dense)

    @jax.jit
    def placed(self, shared: Array, clusters: Array, standardized: Array) -> Placed:
        """The subjects at their standardized coordinates, each in its cluster [S, C]."""
        u, values = self.plan.dense_size("subject"), self.shared(shared)[0]

        def one(cluster: Array, standardized: Array, x: Any, shift: Array, lower: Array) -> Placed:
            atom, root = self.cluster(cluster, values)[0], invert_lower(lower).T
            scores = shift + product(root, standardized[:u])
            own, free, log_prior = self.program.from_scores(
                "subject", scores, values | atom, x, standardized
            )
            return Placed(
                atom | own, free, scores, log_prior - sum(jnp.log(lower[i, i]) for i in range(u))
            )

        return jax.vmap(one)(
            clusters, standardized, self.units.x, *self._transport(shared, clusters)
        )

    @jax.jit
    def subjects(self, shared: Array, clusters: Array, standardized: Array) -> Array:
        """The log density [S] of each one's coordinates and rows."""
        values, placed = self.shared(shared)[0], self.placed(shared, clusters, standardized)
        fits = self.panel.each(
            lambda own, y, x: self.program.row(values | own, x).log_prob(y), placed.values
        )
        return placed.log_priors + self.panel.totals(fits)

    def in_cluster(self, position: Position, cluster: Array) -> Array:
        """`subjects`, with all of them in one cluster."""
        every = jnp.broadcast_to(cluster, (len(self.units), len(cluster)))
        return self.subjects(position.shared, every, position.subjects)

    @jax.jit
    def terms(
        self, position: Position, labels: Array, occupied: Array
    ) -> tuple[Array, Array, Array]:
        """The log joint density's terms: the shared prior, the clusters and the subjects."""
        values, log_prior = self.shared(position.shared)
        log_priors = jax.vmap(lambda free: self.cluster(free, values)[1])(position.clusters)
        fits = self.subjects(position.shared, position.clusters[labels], position.subjects)
        return log_prior, jnp.where(occupied, log_priors, 0), jnp.where(self.units.mask, fits, 0)

    @jax.jit
    def _position(
        self, values: Values, atoms: Values, labels: Array, sizes: Array
    ) -> tuple[Position, Array]:
        program, u = self.program, self.plan.dense_size("subject")
        own = {site.name: values[site.name] for site in self.plan.at("subject")}
        known = {name: value for name, value in values.items() if name not in own}
        largest = jnp.argmax(sizes).astype(jnp.int32)
        labels = jnp.where(labels < 0, largest, labels)
        # A draw from a vague prior could put NaN into a gradient, even with no rows.
        sources = jnp.where(sizes > 0, jnp.arange(len(sizes)), largest)
        atoms = jax.tree.map(lambda leaf: leaf[sources], atoms)
        shared = program.to_free("shared", known)
        clusters = jax.vmap(lambda atom: program.to_free("cluster", known | atom))(atoms)

        def standardized(own: Values, atom: Values, x: Any, shift: Array, lower: Array) -> Array:
            free = program.to_free("subject", known | atom | own, x)
            scores = program.scores("subject", self.named("subject", free), known | atom, x)
            return jnp.append(product(lower.T, scores[:u] - shift), free[u:])

        atoms = jax.tree.map(lambda leaf: leaf[labels], atoms)
        subjects = jax.vmap(standardized)(
            own, atoms, self.units.x, *self._transport(shared, clusters[labels])
        )
        # Nothing else would hold a masked subject's coordinates back from overflow.
        return Position(shared, clusters, jnp.where(self.units.mask[:, None], subjects, 0)), labels

    @jax.jit
    def _transport(self, shared: Array, clusters: Array) -> tuple[Array, Array]:
        """The mean [S, u] of the subjects' scores, and their precision's lower factor [S, u, u].

        They would be the posterior's if the priors were normal and the log likelihoods quadratic.
        """
        (d, c, u), curvature = self.dense_sizes, self.tuning.curvature
        if not u:
            return jnp.zeros((len(clusters), 0)), jnp.zeros((len(clusters), 0, 0))
        values = self.shared(shared)[0]

        def one(cluster: Array, x: Any, anchor: Array, slope: Array, information: Array) -> Any:
            known = values | self.cluster(cluster, values)[0]

            def free(scores: Array) -> tuple[Array, Array]:
                every = jnp.pad(scores, (0, self.plan.size("subject") - u))
                return (self.program.from_scores("subject", every, known, x)[1][:u],) * 2

            spread, centre = jax.jacfwd(free, has_aux=True)(jnp.zeros(u))
            slope -= product(information[:, :d], shared[:d] - curvature.shared_anchor)
            slope -= product(information[:, d:], jnp.append(cluster[:c], centre) - anchor)
            precision = jnp.eye(u) + product(spread.T, product(information[:, d + c :], spread))
            lower = cholesky(precision + rounding_floor(precision))
            inverse = invert_lower(lower)
            return product(inverse.T, product(inverse, product(spread.T, slope))), lower

        return jax.vmap(one)(
            clusters, self.units.x, curvature.anchors, curvature.slopes, curvature.own
        )


@jax.jit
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


def derivatives(components: Components, units: Rows) -> int:
    """How many derivatives, up to two, JAX can take of the log density."""

    def density(scale: Array) -> Array:
        program = as_program(for_rows(components), rows.x)
        known = {site.name: scale * site.placeholder() for site in program.plan.sites}
        y, x = rows.at(jnp.int32(0))
        return program.row(known, x).log_prob(y) + sum(
            program.log_density(level, known, x) for level in LEVELS
        )

    rows = components.panel.rows if isinstance(components, BySubject) else units
    for order, function in (2, jax.jacfwd(jax.grad(density))), (1, jax.grad(density)):
        try:
            jax.eval_shape(function, 1.0)
        except (NotImplementedError, TypeError, ValueError):
            continue
        return order
    return 0
