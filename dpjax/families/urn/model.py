"""A mixture over time whose clusters are born, move and die."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.components import Conjugate
from dpjax.core.keys import read_key
from dpjax.core.lanes import when
from dpjax.core.numerics import epsilon, real
from dpjax.core.pytree import Requirement, is_concrete, require, require_size
from dpjax.core.status import Status, checked, flag, flag_invalid, flag_unmet
from dpjax.core.threefry import unrolled
from dpjax.core.variates import choose, open_uniform
from dpjax.data.reading import read_covariates
from dpjax.families.urn.moving import moved
from dpjax.families.urn.weights import Evolving
from dpjax.mixture import Latent, Mixture
from dpjax.weights.base import UrnState


class PolyaUrn(Mixture):
    """The generalized Polya urn: `weights.Evolving` times conjugate components, with x the time.

    Rows may come in any order, and times may be unevenly spaced. Atoms stay put, unless the
    components are `MovingNormal`.
    """

    if TYPE_CHECKING:
        weights: Evolving
        components: Conjugate

    def __post_init__(self) -> None:
        if not isinstance(self.weights, Evolving) or not isinstance(self.components, Conjugate):
            raise TypeError(
                "PolyaUrn takes weights.Evolving(concentration, survival), then conjugate "
                "components, such as components.Normal() or components.MovingNormal()"
            )
        shares = self.components.shares_parameters
        if shares or self.components.covariate_requirements(None) is not None:
            raise TypeError(
                f"PolyaUrn cannot use {type(self.components).__name__}: its components must take "
                "no covariates and share no parameters between clusters"
            )
        super().__post_init__()

    def simulate(
        self, key: Array, num_rows: int, x: Any = None, *, capacity: int | None = None
    ) -> tuple[Any, Latent]:
        """Data from the prior at the times `x`, and the truth behind them.

        The truth's labels number the clusters by birth, and it has an atom for each row: that of
        its cluster at its time. `weights.latent` counts the rows alive at the end.

        Args:
            capacity: the slots for clusters alive at once, by default 256 or one for each row.
        """
        count, x = require_size("num_rows", num_rows), read_covariates(self, x)
        if len(x) != count:
            raise ValueError(f"x must have {count} rows")
        slots = require_size("capacity", min(count, 256) if capacity is None else capacity)
        require([countable(x)])
        y, latent = checked(
            _simulate(self._for_compiling(), read_key(key), x.reshape(count), slots)
        )
        return (y if self.units is None else self.units.outward(y)), latent


def countable(times: Any) -> Requirement:
    """That times in the model's units are small enough to tell one unit from the next."""
    limit = min(0.25 / epsilon(), 2.0**31)
    return (
        abs(np.asarray(times) if is_concrete(times) else times) < limit,
        f"times must be within {limit:,.0f} of the model's origin, in its units; give the model "
        "covariate_units=Units(origin, step), or enable float64",
    )


@jax.jit(static_argnums=3)
def _simulate(model: PolyaUrn, key: Array, x: Array, capacity: int) -> tuple[Any, Latent]:
    keys = jax.random.split(unrolled(key), 6)
    values, component_values = (
        model.weights.draw_values(keys[0]),
        model.components.draw_values(keys[1]),
    )
    urn, components = model.weights.given(values), model.components.given(component_values)
    order, count = jnp.argsort(urn._clock(x), stable=True), len(x)
    times = urn._clock(x)[order]
    fresh = jax.vmap(components.sample_atom)(jax.random.split(keys[2], count))

    def arrive(carry: Any, row: Any) -> tuple[Any, Any]:
        (counts, atoms, names, births), (key, uniform, elapsed, own) = carry, row

        def age(old: Any) -> Any:
            delete_key, move_key = jax.random.split(key)
            counts = urn._delete(delete_key, old[0], elapsed)
            return counts, moved(move_key, components, old[1], elapsed)

        counts, atoms = when(elapsed > 0, age, (counts, atoms))
        chosen = choose(uniform, jnp.log(jnp.append(real(counts), urn.concentration)))
        born = chosen == capacity
        slot = jnp.where(born, jnp.argmin(counts), chosen)
        own = jax.tree.map(lambda new, old: jnp.where(born, new, old[slot]), own, atoms)
        atoms = jax.tree.map(lambda new, old: old.at[slot].set(new), own, atoms)
        name = jnp.where(born, births, names[slot])
        carry = counts.at[slot].add(1), atoms, names.at[slot].set(name), births + born
        return carry, (name, own, born & (counts[slot] > 0))

    empty = jnp.zeros(capacity, jnp.int32)
    start = empty, jax.tree.map(lambda leaf: leaf[empty], fresh), empty, jnp.int32(0)
    gaps = jnp.diff(times, prepend=times[:1])
    inputs = jax.random.split(keys[3], count), open_uniform(keys[4], (count,)), gaps, fresh
    (counts, *_), found = lax.scan(arrive, start, inputs)
    labels, atoms, crowded = jax.tree.map(lambda leaf: leaf.at[order].set(leaf), found)
    y = jax.vmap(components.sample)(jax.random.split(keys[5], count), atoms, x)
    masses = jnp.append(real(counts), urn.concentration)
    weights = UrnState(values, real(counts.sum()), jnp.log(masses / masses.sum()))
    status = flag(crowded.any(), Status.BUFFER_FULL) | flag_invalid(model)
    return y, Latent(labels, atoms, weights, component_values, status | flag_unmet([countable(x)]))
