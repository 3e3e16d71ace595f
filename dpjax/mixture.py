"""A mixture model: weights times components."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.components import Components
from dpjax.components.columns import beside_column, reads_column
from dpjax.components.subjects import BySubject, by_subject, row_labels
from dpjax.core.keys import read_key
from dpjax.core.pytree import Pytree, is_concrete, require, require_size, static
from dpjax.core.status import Status, checked, flag, flag_invalid
from dpjax.core.threefry import unrolled
from dpjax.core.warning import warn
from dpjax.data.labels import Labels, labels_of
from dpjax.data.reading import as_new_covariates, in_order, read_covariates, read_subjects
from dpjax.data.rows import Rows
from dpjax.data.subjects import Panel, Subjects
from dpjax.data.units import Units
from dpjax.distributions.learnable import Values
from dpjax.weights import Weights

_MEASURED_ROWS = 255


class Latent(Pytree):
    """Everything unobserved in a mixture: a simulation's truth, or a chain's current draw.

    Attributes:
        labels: each row's component, shape [N]; -1 for a masked row.
        atoms: each component's parameters, with a leading axis of K.
        weights: the weights' state.
        component_values: the components' learned hyperparameters.
        status: failure flags; see `dpjax.check`.
    """

    labels: Array
    atoms: Any
    weights: Any
    component_values: Values
    status: Array

    @property
    def values(self) -> Values:
        """Every learned hyperparameter, by name."""
        return named_values(self.weights, self.component_values)


def named_values(weights: Any, component_values: Values) -> Values:
    """The learned hyperparameters by name; the components' get a prefix only in a clash."""
    return weights.values | {
        f"component_{name}" if name in weights.values else name: value
        for name, value in component_values.items()
        if not name.startswith("_")
    }


def require_fitting_parts(model: Any) -> None:
    """Ask each part whether it can go in this model."""
    for part in model.weights, model.components:
        require(part.model_requirements(model))


class Mixture(Pytree):
    """Each row draws a cluster from `weights`, and its value from that cluster's component.

    Args:
        weights: a prior from `dpjax.weights`, or your own.
        components: a likelihood with its prior, from `dpjax.components` or your own.
        units: if given, the components describe the data after this change of units. Data and
            predictions stay in the user's units; atoms are in the model's.
        covariate_units: likewise for x.

    Example:
        >>> import dpjax as dp
        >>> prior = dp.weights.Dirichlet(concentration=dp.distributions.Gamma(2.0, 2.0))
        >>> model = dp.Mixture(prior, dp.components.Normal())
        >>> y, truth = model.simulate(0, 10)
        >>> y.shape, truth.labels.shape, list(truth.values)
        ((10,), (10,), ['concentration'])
    """

    weights: Weights
    components: Components
    units: Units | None = None
    covariate_units: Units | None = None
    _labels: tuple[Labels, Labels] = static(default=((), ()), kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.weights, Weights) or not isinstance(self.components, Components):
            raise TypeError(
                "Mixture takes weights, such as weights.Dirichlet(1.0), then components, such as "
                "components.Normal(); a random measure needs .normalized()"
            )
        require_fitting_parts(self)
        if self.units is not None:
            shape = self.components.row_shape
            if shape is None or {jnp.shape(leaf) for leaf in jax.tree.leaves(self.units)} - {
                (),
                shape,
            }:
                raise ValueError(
                    f"units must be numbers or have the components' row shape, {shape}"
                )

    def _for_compiling(self, x: Any = None, y: Any = None) -> Self:
        """As compiled code takes it for these rows.

        Known units are left out: they are applied on the host, and may not fit in float32.
        """
        known = [name for name in ("units", "covariate_units") if is_concrete(getattr(self, name))]
        components = self._components_at(x, y)
        return self.replace(components=components, _labels=((), ()), **dict.fromkeys(known))

    def _by_subject(self, rows: Rows, subjects: Subjects | None) -> tuple[Self, Rows]:
        """A model for compiling and the rows that it clusters, which may be whole subjects."""
        if subjects is None:
            require(self.components._requirements_without_subjects())
            return self, rows
        panel = Panel.of(rows, subjects)
        return self.replace(components=by_subject(self.components, panel)), panel.units()

    @property
    def _known_labels(self) -> tuple[Labels, ...]:
        """Those of y and of x: the model's own, or else those that came with its units."""
        return tuple(
            (("", units._columns),) if not own and units and units._columns else own
            for own, units in zip(self._labels, (self.units, self.covariate_units), strict=True)
        )

    def _labelled(self, y: Any, x: Any) -> Self:
        """With the labels of these data, where it has none, so that later tables go by them."""
        pairs = zip(self._known_labels, (y, x), strict=True)
        return self.replace(_labels=tuple(known or labels_of(values) for known, values in pairs))

    def _components_at(self, x: Any, y: Any = None) -> Components:
        """The components as they read rows of this x, which may hold a column for the weights."""
        if (sized := self.components._sized_for(x, y)) is not self.components:
            return sized
        column = self.weights.group_column
        if column is None or getattr(x, "ndim", 0) != 2 or column >= x.shape[1]:
            return self.components
        return beside_column(self.components, column, x, y)

    def _warn_of_regressed_codes(self, rows: Rows) -> None:
        column = self.weights.group_column
        if column is None or self._components_at(rows.x, rows.y) is not self.components:
            return
        if rows.x.ndim == 2:
            is_regressor = reads_column(self.components, column, rows)
        else:
            is_regressor = not all(
                met for met, _ in self.components.covariate_requirements(None) or ()
            )
        if is_regressor:
            warn(
                f"these {type(self.components).__name__} components read the group's code, column "
                f"{column} of x, as a regressor, so the fit depends on how the groups are "
                "numbered; size them for the other columns alone"
            )

    def _require_traceable(self) -> None:
        """A fit carries its units out through `jit` and `vmap`, in the working precision."""
        for units in filter(None, (self.units, self.covariate_units)):
            units._require_traceable()

    def simulate(
        self,
        key: Array,
        num_rows: int,
        x: Any = None,
        *,
        capacity: int | None = None,
        subjects: Any = None,
    ) -> tuple[Any, Latent]:
        """Data from the prior, and the truth behind them.

        Args:
            key: a JAX key, or an integer seed.
            num_rows: how many to draw.
            x: their covariates [`num_rows`, ...], if the model has any.
            capacity: the truncation level. Urn weights are never truncated: by default there is a
                component for every row up to 4,096, and more clusters than that is an error.
                Weights that depend on x leave their remaining mass to the last component.
            subjects: as for `infer`.

        Returns:
            y [`num_rows`, ...], and a truth with `labels`, `atoms`, `weights` and `values`.
        """
        count, x = require_size("num_rows", num_rows), self._read(x)
        if any(jnp.shape(leaf)[:1] != (count,) for leaf in jax.tree.leaves(x)):
            raise ValueError(f"x must have {count} rows")
        require(self.weights.simulation_requirements(x))
        rows = Rows.of(None, x, count)
        subjects = read_subjects(self, subjects, rows)
        model, units = self._for_compiling(x)._by_subject(rows, subjects)
        capacity = self._capacity(len(units), capacity)
        y, latent = checked(_simulate(model, read_key(key), units, capacity))
        return (y if self.units is None else self.units.outward(y)), latent

    def sample_measure(
        self, key: Array | int, x: Any = None, *, capacity: int | None = None
    ) -> "RandomMeasure":
        """One draw from the prior of the mixing measure, at each row of `x` if there is one.

        Args:
            x: shape [rows, ...], if the model has covariates.
            capacity: the truncation level K; by default as the weights need.

        Returns:
            A `RandomMeasure`, with `weights` [rows, K], `atoms` and `means`.
        """
        x = self._read(x)
        capacity = self._capacity(_MEASURED_ROWS, capacity)
        measure = _sample_measure(self._for_compiling(x), read_key(key), x, capacity)
        if self.units is None or measure.means is None:
            return measure
        return measure.replace(means=self.units.outward(measure.means))

    def correlation(
        self, key: Array | int, x: Any, *, num_draws: int = 10_000, capacity: int | None = None
    ) -> Array:
        """The prior correlation [rows, rows] between the measures at the rows of `x`.

        It is that of G_x(A), for A the atoms whose mean is below its prior median at x. With atoms
        that ignore x, every set gives the same. The standard error is about 1 / sqrt(`num_draws`).

        Args:
            capacity: as for `sample_measure`.
        """
        if x is None:
            raise ValueError("correlation needs the covariates to compare; got x=None")
        x, count = self._read(x), require_size("num_draws", num_draws, low=100)
        capacity = self._capacity(_MEASURED_ROWS, capacity)
        return _correlation(self._for_compiling(x), read_key(key), x, capacity, count)

    def _measure(self, key: Array, x: Any, capacity: int, with_means: bool) -> "RandomMeasure":
        return _measure(self, key, x, capacity, with_means)

    def _read(self, x: Any) -> Any:
        return read_covariates(self, as_new_covariates(self, in_order(self, None, x)[1]))

    def _capacity(self, num_rows: int, capacity: int | None) -> int:
        wanted = self.weights.simulation_capacity(num_rows) if capacity is None else capacity
        return require_size("capacity", wanted, low=2)


class RandomMeasure(Pytree):
    """A draw of the mixing measure. Without covariates, the axis of rows is absent.

    Attributes:
        weights: shape [rows, K]; the last component holds all the mass beyond the others.
        atoms: each component's parameters, in the model's units.
        means: the mean of y in each component, shape [rows, K, ...]; None if it has none.
    """

    weights: Array
    atoms: Any
    means: Any


def sample_rows(key: Array, components: Components, atoms: Any, labels: Array, x: Any) -> Any:
    """A row, or a subject's rows, from the atom of each of `labels`."""
    if isinstance(components, BySubject):
        return components.sample_rows(key, atoms, labels)
    own = jax.tree.map(lambda leaf: leaf[labels], atoms)
    return jax.vmap(components.sample)(jax.random.split(key, len(labels)), own, x)


def simulated(model: Mixture, key: Array, units: Rows, capacity: int) -> tuple[Any, Latent]:
    """Rows from the prior, and a truth with a label for each of the `units`."""
    row_key, latent = _draw_latent(model, key, units.x, len(units), capacity)
    components = model.components.given(latent.component_values)
    if isinstance(components, BySubject):
        own_key, row_key = jax.random.split(row_key)
        atoms = jax.tree.map(lambda leaf: leaf[latent.labels], latent.atoms)
        own = components.draw_own_values(own_key, atoms, units.x)
        latent = latent.replace(component_values=latent.component_values | own)
        components = model.components.given(latent.component_values)
    return sample_rows(row_key, components, latent.atoms, latent.labels, units.x), latent


@jax.jit(static_argnums=3)
def _simulate(model: Mixture, key: Array, units: Rows, capacity: int) -> tuple[Any, Latent]:
    y, latent = simulated(model, key, units, capacity)
    return y, latent.replace(labels=row_labels(model.components, units, latent.labels))


def _draw_latent(
    model: Mixture, key: Array, x: Any, count: int, capacity: int
) -> tuple[Array, Latent]:
    label_key, value_key, atom_key, row_key = jax.random.split(key, 4)
    labels, weights = model.weights.simulate(label_key, count, x, capacity)
    values = model.components.draw_values(value_key)
    components = model.components.given(values)
    atoms = jax.vmap(components.sample_atom)(jax.random.split(atom_key, capacity))
    status = flag(labels.max() >= capacity, Status.BUFFER_FULL) | flag_invalid(model)
    return row_key, Latent(labels, atoms, weights, values, status)


def _measure(model: Mixture, key: Array, x: Any, capacity: int, with_means: bool) -> RandomMeasure:
    _, latent = _draw_latent(model, key, jax.tree.map(lambda leaf: leaf[:1], x), 1, capacity)
    components = model.components.given(latent.component_values)

    def at(x: Any) -> tuple[Array, Any]:
        means = jax.vmap(lambda atom: components.expectation(atom, x) if with_means else None)
        return jnp.exp(model.weights.log_weights(latent.weights, x)), means(latent.atoms)

    weights, means = at(None) if x is None else jax.vmap(at)(x)
    return RandomMeasure(weights, latent.atoms, means)


@jax.jit(static_argnums=3)
def _sample_measure(model: Mixture, key: Array, x: Any, capacity: int) -> RandomMeasure:
    try:
        return model._measure(key, x, capacity, with_means=True)
    except NotImplementedError:
        return model._measure(key, x, capacity, with_means=False)


@jax.jit(static_argnums=(3, 4))
def _correlation(model: Mixture, key: Array, x: Any, capacity: int, count: int) -> Array:
    def draw(key: Array) -> tuple[Array, Array]:
        measure = model._measure(unrolled(key), x, capacity, with_means=True)
        return measure.weights, measure.means.reshape(*measure.weights.shape, -1)[..., 0]

    # Redrawing is cheaper than holding every component of every draw.
    places = len(jax.tree.leaves(x)[0])
    batch = min(max(2**20 // (capacity * places), 1), count)
    keys = jax.random.split(key, count + -count % batch)

    def mass_below(key: Array, bounds: Array) -> tuple[Array, Array]:
        weights, means = draw(key)
        return jnp.sum(weights * (means < bounds[:, None]), axis=1), means[:, 0]

    def over_draws(bounds: Array, _: None) -> tuple[Array, Array]:
        masses, firsts = jax.lax.map(lambda key: mass_below(key, bounds), keys, batch_size=batch)
        return jnp.median(firsts, axis=0), masses

    start = jnp.zeros(places, float)
    masses = jax.lax.scan(over_draws, start, length=2)[1][1]
    return jnp.atleast_2d(jnp.corrcoef(masses.T))
