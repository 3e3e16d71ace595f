"""A mixture model: weights times components."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.components import Components
from dpjax.core.pytree import Pytree, is_concrete, require, require_size
from dpjax.core.status import Status, checked, flag, flag_invalid
from dpjax.distributions.learnable import Values
from dpjax.models.reading import as_arrays
from dpjax.models.units import Units
from dpjax.weights import Weights

_SIMULATED_SLOTS = 4096


class Latent(Pytree):
    """Everything unobserved in a mixture: a simulation's truth, or a chain's current draw.

    Attributes:
        labels: each row's slot, shape [N]; -1 for a masked row.
        atoms: each slot's parameters, with a leading axis of K.
        weights: the weights' state.
        component_values: the components' learned settings.
        status: failure flags; see `dpjax.check`.
    """

    labels: Array
    atoms: Any
    weights: Any
    component_values: Values
    status: Array

    @property
    def values(self) -> Values:
        """Every learned setting, by name."""
        return named_values(self.weights, self.component_values)


def named_values(weights: Any, component_values: Values) -> Values:
    """The learned settings under their own names; a component's gets a prefix only in a clash."""
    names = {
        name: f"component_{name}" if name in weights.values else name for name in component_values
    }
    return weights.values | {names[name]: value for name, value in component_values.items()}


class Mixture(Pytree):
    """Each row draws a cluster from `weights`, and its value from that cluster's component.

    Args:
        units: if given, the components describe the data after this change of units. Data and
            predictions stay in the user's units; atoms are in the model's.
    """

    weights: Weights
    components: Components
    units: Units | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.weights, Weights) or not isinstance(self.components, Components):
            raise TypeError(
                "Mixture takes weights, such as weights.Dirichlet(1.0), then components, such as "
                "components.Normal(); a random measure needs .normalized()"
            )
        if self.units is not None:
            shape = self.components.row_shape
            if shape is None or {jnp.shape(leaf) for leaf in jax.tree.leaves(self.units)} - {
                (),
                shape,
            }:
                raise ValueError(
                    f"units must be numbers or have the components' row shape, {shape}"
                )

    def for_compiling(self) -> Self:
        """Without known units: they are applied on the host, and may not fit in float32."""
        return self.replace(units=None) if is_concrete(self.units) else self

    def simulate(
        self, key: Array, num_rows: int, x: Any = None, *, capacity: int | None = None
    ) -> tuple[Any, Latent]:
        """Data from the prior, with no truncation, and the truth behind them.

        Args:
            capacity: the slots for atoms, by default enough for every row up to 4,096. More
                clusters than that is an error.
        """
        count, x = require_size("num_rows", num_rows), as_arrays(x, "x")
        require(self.components.covariate_requirements(x))
        if any(jnp.shape(leaf)[:1] != (count,) for leaf in jax.tree.leaves(x)):
            raise ValueError(f"x must have {count} rows")
        enough = min(count + 1, _SIMULATED_SLOTS)
        slots = require_size("capacity", enough if capacity is None else capacity, low=2)
        y, latent = checked(_simulate(self.for_compiling(), key, x, count, slots))
        return (y if self.units is None else self.units.outward(y)), latent


def sample_rows(key: Array, components: Components, atoms: Any, labels: Array, x: Any) -> Any:
    """A row from the atom of each of `labels` [N]."""
    own = jax.tree.map(lambda leaf: leaf[labels], atoms)
    return jax.vmap(components.sample)(jax.random.split(key, len(labels)), own, x)


@jax.jit(static_argnums=(3, 4))
def _simulate(model: Mixture, key: Array, x: Any, count: int, slots: int) -> tuple[Any, Latent]:
    label_key, value_key, atom_key, row_key = jax.random.split(key, 4)
    labels, weights = model.weights.simulate(label_key, count, x, slots)
    values = model.components.draw_values(value_key)
    components = model.components.given(values)
    atoms = jax.vmap(components.sample_atom)(jax.random.split(atom_key, slots))
    status = flag(labels.max() >= slots, Status.BUFFER_FULL) | flag_invalid(model)
    y = sample_rows(row_key, components, atoms, labels, x)
    return y, Latent(labels, atoms, weights, values, status)
