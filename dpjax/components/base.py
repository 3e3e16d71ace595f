"""The protocols for components. Each formula is for one atom and one row; callers vectorize."""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from dpjax.components.statistics import origins_of, posterior_atoms, totals_about
from dpjax.core.lanes import select
from dpjax.core.pytree import Requirement
from dpjax.data.rows import RowCheck, Rows
from dpjax.distributions.learnable import Learnable

Atom = Any
"""One cluster's parameters: a pytree, by convention a dict."""


class Components(Learnable):
    """A likelihood for one cluster, and a prior on its atom.

    An `atom` is one component's parameters, as a pytree. `y` and `x` are one row, in the model's
    units, and `x` is None without covariates. Only `update`, `log_likelihoods` and the checks take
    many at once.
    """

    takes_entry_mask: ClassVar[bool] = False
    """Whether single entries of a row may be missing; they arrive as NaN."""

    shares_parameters: ClassVar[bool] = False
    """Whether the clusters have parameters in common, besides their base measure."""

    _takes_gaps: ClassVar[bool] = False
    """Whether y may hold NaN or infinities with no mask, which `row_checks` then judges."""

    _is_scored_whole: ClassVar[bool] = False
    """Whether `log_likelihoods` costs as much for some of the rows as for all."""

    def sample_atom(self, key: Array) -> Atom:
        """One atom from the prior."""
        raise NotImplementedError

    def log_prior(self, atom: Atom) -> Array:
        """One atom's log prior density, up to terms that depend on no learned hyperparameter."""
        raise NotImplementedError(
            f"to learn a hyperparameter of its atoms' prior, give {type(self).__name__} `log_prior`"
        )

    def log_prob(self, atom: Atom, y: Any, x: Any) -> Array:
        """The log likelihood of one row under one atom, as a single number."""
        raise NotImplementedError

    def log_likelihoods(self, atoms: Atom, rows: Rows) -> Array:
        """`log_prob` of every one of `atoms` [K, ...] and of the N `rows`, shape [K, N]."""
        by_row = jax.vmap(self.log_prob, (None, 0, 0))
        return jax.vmap(by_row, (0, None, None))(atoms, rows.y, rows.x)

    def sample(self, key: Array, atom: Atom, x: Any) -> Any:
        """One row of y, simulated from one atom."""
        raise NotImplementedError(f"{type(self).__name__} cannot simulate rows; give it `sample`")

    def cdf(self, atom: Atom, y: Array, x: Any) -> Array:
        """P(Y <= y) under one atom, shaped as y; for vectors, of each coordinate by itself."""
        raise NotImplementedError(f"{type(self).__name__} has no CDF, and so no quantiles")

    def expectation(self, atom: Atom, x: Any) -> Array:
        """The mean of a row under one atom, in the shape of a row."""
        raise NotImplementedError(f"{type(self).__name__} has no mean")

    def update(self, key: Array, atoms: Atom, rows: Rows, labels: Array, sizes: Array) -> Atom:
        """A move that leaves the atoms' law given the labels invariant.

        Args:
            atoms: the current ones, with a leading axis of K.
            rows: `y` and `x` [N, ...], and the `mask` [N] of real rows.
            labels: each row's component, shape [N]; -1 for a masked row.
            sizes: the rows in each component, shape [K].

        Returns:
            New atoms [K, ...]. Those of empty components must be fresh draws from the prior.
        """
        # The library's components hold no samplers, but a subclass may call one through `super`.
        from dpjax.moves.atoms import update_atoms

        return update_atoms(self, key, atoms, rows, labels, sizes)[0]

    @property
    def row_shape(self) -> tuple[int, ...] | None:
        """The shape of one row of y; None if it may be any pytree."""
        return None

    def row_checks(self, y: Any) -> Iterable[RowCheck]:
        """Conditions on the rows of y [N, ...], written with operators so that tracers pass."""
        return ()

    def model_requirements(self, model: Any) -> Iterable[Requirement]:
        """Pairs of a condition on the model that these components go in, and its message."""
        return ()

    def _normal(self, atom: Atom, x: Any) -> tuple[Array, Array] | None:
        """A row's mean and variance, if its coordinates are independent normals."""
        return None

    def _sized_for(self, x: Any, y: Any) -> "Components":
        """As compiled code takes these components, for rows of x and perhaps of y."""
        return self

    def _requirements_without_subjects(self) -> Iterable[Requirement]:
        return ()


class Conjugate(Components):
    """Components whose atoms integrate out, given sums of `statistics` over a cluster's rows.

    `log_marginal` must be differentiable: its gradient gives the variational method its updates.
    """

    quick_posterior: ClassVar[bool] = True
    """Whether `posterior` is cheap enough to redo for every row that moves."""

    def statistics(self, y: Any, x: Any) -> Any:
        """One row's sufficient statistics: a pytree of floats, in which `log_prob` is linear."""
        raise NotImplementedError

    def no_statistics(self) -> Any:
        """The sufficient statistics of an empty cluster: zeros, shaped as those of a row."""
        raise NotImplementedError

    def posterior(self, statistics: Any) -> Any:
        """Whatever `log_predictive` and `sample_posterior` need, from a cluster's `statistics`."""
        raise NotImplementedError

    def log_marginal(self, statistics: Any) -> Array:
        """The log density of a cluster's rows, from the sum of their sufficient `statistics`."""
        raise NotImplementedError

    def log_predictive(self, posterior: Any, y: Any, x: Any) -> Array:
        """The log density of one more row in a cluster, from what `posterior` returned."""
        raise NotImplementedError

    def sample_posterior(self, key: Array, posterior: Any) -> Atom:
        """One atom, from what `posterior` returned."""
        raise NotImplementedError

    def sample_atom(self, key: Array) -> Atom:
        return self.sample_posterior(key, self.posterior(self.no_statistics()))

    def statistics_origin(self, y: Any) -> Array:
        """A row as a vector for `with_origin`; empty if these components have no use for one."""
        return jnp.zeros(0, float)

    def with_origin(self, origin: Array) -> "Conjugate":
        """The same components, with statistics that are summed about one of a cluster's rows.

        Sums about any other point lose, in float32, a spread below a thousandth of its distance.
        """
        return self

    def row_statistics(self, y: Any, x: Any) -> Array:
        """One row as a vector [1 + S] that adds up over a cluster: a count of 1, and statistics."""
        return self.pack_statistics(1.0, self.statistics(y, x))

    def pack_statistics(self, count: Any, statistics: Any) -> Array:
        """The inverse of `unpack_statistics`: a count and its statistics as a vector [1 + S]."""
        return jnp.append(count, ravel_pytree(statistics)[0])

    def unpack_statistics(self, total: Array) -> Any:
        """The sufficient statistics in a sum of `row_statistics`."""
        return ravel_pytree(self.no_statistics())[1](total[1:])

    def log_prior_predictive(self, y: Any, x: Any) -> Array:
        """The log density of a row in a new cluster."""
        return self.log_predictive(self.posterior(self.no_statistics()), y, x)

    def update(self, key: Array, atoms: Atom, rows: Rows, labels: Array, sizes: Array) -> Atom:
        origins = origins_of(self, rows, labels, len(sizes))
        return posterior_atoms(key, self, totals_about(self, origins, rows, labels), origins)


class Coordinatewise(Conjugate):
    """A scalar, or a vector of coordinates that are independent within a cluster.

    The hyperparameters' shapes give the row's. Single entries may be missing; they arrive as NaN.
    """

    takes_entry_mask: ClassVar = True

    def __post_init__(self) -> None:
        super().__post_init__()
        shapes = {name: self._shape_of(name) for name in self.domains}
        vectors = set(shapes.values()) - {(), (1,)}
        if len(vectors) > 1 or any(len(shape) > 1 for shape in vectors):
            raise ValueError(
                f"{type(self).__name__}'s arguments must be numbers, or vectors of one length; "
                f"got shapes {shapes}"
            )

    @property
    def row_shape(self) -> tuple[int, ...]:
        return jnp.broadcast_shapes(*map(self._shape_of, self.domains))

    def _zeros(self, count: int) -> tuple[Array, ...]:
        return (jnp.zeros(self.row_shape, float),) * count


def observed(y: Array) -> tuple[Array, Array]:
    """Which entries are present, and the row with zeros for the others."""
    y = jnp.asarray(y, float)
    return ~jnp.isnan(y), jnp.where(jnp.isnan(y), 0, y)


def at_least_zero(value: Array) -> Array:
    """Undo rounding below zero, keeping the gradient of the exact quantity."""
    return value - jax.lax.stop_gradient(jnp.minimum(value, 0))


def refresh_empty(key: Array, components: Components, atoms: Atom, sizes: Array) -> Atom:
    """`atoms` [K, ...] with draws from the prior in the empty components."""
    fresh = jax.vmap(components.sample_atom)(jax.random.split(key, len(sizes)))
    return jax.vmap(select)(sizes > 0, atoms, fresh)
