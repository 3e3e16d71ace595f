"""Components whose unit is a subject with all its rows. They serve compiled code only.

A move then sees subjects as its rows, with each one's code as y, so every move that assigns rows
to clusters assigns subjects.
"""

import functools
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from dpjax.components.base import Atom, Components, Conjugate
from dpjax.components.columns import unwrapped
from dpjax.core.numerics import real
from dpjax.data.rows import Rows, cluster_sizes
from dpjax.data.subjects import Panel
from dpjax.distributions import Distribution
from dpjax.distributions.learnable import Values

_MOST_TERMS = 2**20


class BySubject(Components):
    """`inner`, for all of a subject's rows under one atom."""

    inner: Any
    panel: Panel

    _is_saved: ClassVar = False
    _is_scored_whole: ClassVar = True

    @property
    def shares_parameters(self) -> bool:  # type: ignore[override]
        return self.inner.shares_parameters

    @property
    def priors(self) -> dict[str, Distribution]:
        return self.inner.priors

    def given(self, values: Values) -> Self:
        return self.replace(inner=self.inner.given(values))

    def draw_values(self, key: Array) -> Values:
        return self.inner.draw_values(key)

    def central_values(self) -> Values:
        return self.inner.central_values()

    def sample_atom(self, key: Array) -> Atom:
        return self.inner.sample_atom(key)

    def log_prior(self, atom: Atom) -> Array:
        return self.inner.log_prior(atom)

    def log_prob(self, atom: Atom, y: Array, x: Any) -> Array:
        part = self.of_subject(y)
        rows = self.panel.total_of(y, functools.partial(part.log_prob, atom))
        return rows + self.log_own_prior(atom, y, x)

    def log_likelihoods(self, atoms: Atom, rows: Rows) -> Array:
        def of_atom(atom: Atom) -> Array:
            return self.log_totals(atom, rows, by_subject=False)

        count = len(jax.tree.leaves(atoms)[0])
        if count * self.panel.present.size <= _MOST_TERMS:
            return jax.vmap(of_atom)(atoms)
        return lax.map(of_atom, atoms)

    def log_totals(self, atom: Atom, units: Rows, *, by_subject: bool) -> Array:
        """`log_prob` of some subjects, under one atom or under one for each of all the subjects."""

        def fit(own: Any, y: Any, x: Any) -> Array:
            return self.of_subject(own[0]).log_prob(own[1] if by_subject else atom, y, x)

        codes = jnp.arange(len(self.panel.subjects))
        totals = self.panel.totals(self.panel.each(fit, (codes, atom if by_subject else None)))
        own_prior = jax.vmap(self.log_own_prior, (0 if by_subject else None, 0, 0))
        return totals[units.y] + own_prior(atom, units.y, units.x)

    def update(self, key: Array, atoms: Atom, rows: Rows, labels: Array, sizes: Array) -> Atom:
        labels = self.row_labels(rows, labels)
        return self.inner.update(
            key, atoms, self.panel.rows, labels, cluster_sizes(labels, len(sizes))
        )

    def of_subject(self, subject: Array) -> Components:
        """The components for one subject's rows, given any parameters of its own."""
        return self.inner

    def log_own_prior(self, atom: Atom, subject: Array, x: Any) -> Array:
        """The log density of a subject's own parameters in a cluster."""
        return real(0)

    def draw_own_values(self, key: Array, atoms: Atom, x: Any) -> Values:
        """Every subject's own parameters [S, ...], given its atom [S, ...]."""
        return {}

    def log_marginals(self, atom: Atom, units: Rows) -> Array:
        """The log density [S] of each subject's rows, with its own parameters integrated out."""
        return self.log_totals(atom, units, by_subject=False)

    def sample_rows(self, key: Array, atoms: Atom, labels: Array) -> Any:
        """Every row [N, ...], given the subjects' labels [S]."""

        def one(key: Array, subject: Array, x: Any) -> Any:
            atom = jax.tree.map(lambda leaf: leaf[labels[subject]], atoms)
            return self.of_subject(subject).sample(key, atom, x)

        rows = self.panel.rows
        return jax.vmap(one)(jax.random.split(key, len(rows)), self.panel.subjects.codes, rows.x)

    def row_labels(self, units: Rows, labels: Array) -> Array:
        """Each row's label [N], from those of some subjects; -1 for the others' rows."""
        every = jnp.full(len(self.panel.subjects), -1, jnp.int32).at[units.y].max(labels)
        return jnp.where(self.panel.rows.mask, every[self.panel.subjects.codes], -1)


class ConjugateBySubject(BySubject, Conjugate):
    """The same for conjugate components. A posterior stays as statistics, with their `origin`."""

    origin: Any = None

    _is_saved: ClassVar = False

    @property
    def quick_posterior(self) -> bool:  # type: ignore[override]
        return self.inner.quick_posterior

    def statistics(self, y: Array, x: Any) -> Any:
        return self.panel.total_of(y, self.inner.statistics)

    def no_statistics(self) -> Any:
        return self.inner.no_statistics()

    def posterior(self, statistics: Any) -> Any:
        if self.origin is not None:
            return statistics, self.origin
        # A row that is all missing stands for the usual origin.
        missing = jax.tree.map(lambda leaf: jnp.full(leaf.shape[1:], jnp.nan), self.panel.rows.y)
        return statistics, self.inner.statistics_origin(missing)

    def log_marginal(self, statistics: Any) -> Array:
        return self.inner.log_marginal(statistics)

    def log_predictive(self, posterior: Any, y: Array, x: Any) -> Array:
        statistics, origin = posterior
        is_used = ravel_pytree(statistics)[0].any()
        near = self.with_origin(jnp.where(is_used, origin, self.statistics_origin(y)))
        joined = jax.tree.map(jnp.add, statistics, near.statistics(y, x))
        return near.log_marginal(joined) - near.log_marginal(statistics)

    def sample_posterior(self, key: Array, posterior: Any) -> Atom:
        statistics, origin = posterior
        return self.inner.sample_posterior(
            key, self.inner.with_origin(origin).posterior(statistics)
        )

    def statistics_origin(self, y: Array) -> Array:
        first = self.panel.subjects.first_rows[jnp.nan_to_num(y).astype(jnp.int32)]
        return self.inner.statistics_origin(self.panel.rows.at(first)[0])

    def with_origin(self, origin: Array) -> Conjugate:
        return self.replace(inner=self.inner.with_origin(origin), origin=origin)


@functools.singledispatch
def by_subject(components: Components, panel: Panel) -> BySubject:
    return (ConjugateBySubject if isinstance(components, Conjugate) else BySubject)(
        components, panel
    )


def for_rows(components: Components) -> Any:
    """The components for single rows."""
    return components.inner if isinstance(components, BySubject) else components


def innermost(components: Components) -> Any:
    """The user's own components."""
    return unwrapped(for_rows(components))[0]


def row_labels(components: Components, units: Rows, labels: Array) -> Array:
    """Each row's label, from those of the units that are clustered."""
    return components.row_labels(units, labels) if isinstance(components, BySubject) else labels


def as_rows(
    components: Components, units: Rows, labels: Array, capacity: int
) -> tuple[Any, Rows, Array, Array]:
    """The user's own components, the rows as they read them, the rows' labels, and the sizes."""
    rows = components.panel.rows if isinstance(components, BySubject) else units
    labels = row_labels(components, units, labels)
    return *unwrapped(for_rows(components), rows), labels, cluster_sizes(labels, capacity)


def summaries(components: Components, units: Rows) -> Rows:
    """The units with each subject's mean y, in place of its code."""
    if not isinstance(components, BySubject):
        return units
    panel, counts = components.panel, jnp.maximum(components.panel.counts, 1)
    means = jax.tree.map(lambda leaf: (panel.totals(jnp.nan_to_num(leaf)).T / counts).T, panel.y)
    return units.replace(y=jax.tree.map(lambda leaf: leaf[units.y], means))
