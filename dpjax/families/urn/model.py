"""A mixture over time whose clusters are born, move and die."""

from typing import TYPE_CHECKING, Any, ClassVar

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
from dpjax.core.sticks import log_stick_weights
from dpjax.core.threefry import unrolled
from dpjax.core.variates import log_gamma, open_uniform
from dpjax.data.reading import read_covariates
from dpjax.distributions.learnable import Values
from dpjax.families.urn.moving import moved
from dpjax.families.urn.weights import Arrivals, Evolving
from dpjax.mixture import Latent, Mixture, RandomMeasure


class PolyaUrn(Mixture):
    """The generalized Polya urn: `weights.Evolving` times conjugate components, with x the time.

    Rows may come in any order, and times may be unevenly spaced. Atoms stay put, unless the
    components are `MovingNormal`.

    The measure at a time depends on the rows before it, so `sample_measure` and `correlation` take
    x as the times of all the rows. A measure then has atoms [rows, K, ...], of which up to half are
    for the clusters alive.

    Args:
        units, covariate_units: as for `Mixture`.

    Example:
        >>> import numpy as np, dpjax as dp
        >>> urn = dp.PolyaUrn(dp.weights.Evolving(1.0, 0.7), dp.components.Normal())
        >>> y, truth = urn.simulate(0, 12, np.arange(12) // 3)
        >>> y.shape, truth.labels.shape
        ((12,), (12,))
    """

    if TYPE_CHECKING:
        weights: Evolving
        components: Conjugate

    _follows_time: ClassVar = True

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
        self,
        key: Array,
        num_rows: int,
        x: Any = None,
        *,
        capacity: int | None = None,
        subjects: Any = None,
    ) -> tuple[Any, Latent]:
        """Data from the prior at the times `x`, and the truth behind them.

        The truth's labels number the clusters by birth, and it has an atom for each row: that of
        its cluster at its time. `weights.latent` counts the rows alive at the end.

        Args:
            capacity: the components for clusters alive at once, by default 256 or one for each row.
            subjects: must be None, since the urn's rows arrive one by one.

        Returns:
            y [`num_rows`, ...], and a truth with labels [`num_rows`] and as many atoms.
        """
        refuse_subjects(subjects)
        count, x = require_size("num_rows", num_rows), read_covariates(self, x)
        if len(x) != count:
            raise ValueError(f"x must have {count} rows")
        labels = require_size("capacity", min(count, 256) if capacity is None else capacity)
        require([countable(x)])
        y, latent = checked(
            _simulate(self._for_compiling(), read_key(key), x.reshape(count), labels)
        )
        return (y if self.units is None else self.units.outward(y)), latent

    def _measure(self, key: Array, x: Any, capacity: int, with_means: bool) -> RandomMeasure:
        """At each time, a Dirichlet process's posterior given the rows alive after its batch."""
        keys, x = jax.random.split(key, 6), x.reshape(len(x))
        living = min(len(x), capacity // 2)
        values, found, (_, history) = _history(self, keys, x, living)
        urn, components = self.weights.given(values[0]), self.components.given(values[1])

        def at(last: Array) -> RandomMeasure:
            mass_key, stick_key, atom_key = jax.random.split(jax.random.fold_in(keys[5], last), 3)
            masses = jnp.append(real(found.counts[last]), urn.concentration)
            logs = jax.nn.log_softmax(log_gamma(mass_key, masses))
            left = jnp.log(open_uniform(stick_key, (capacity - living - 1,))) / urn.concentration
            sticks = log_stick_weights(jnp.log(-jnp.expm1(left)), left)
            unseen = jax.vmap(components.sample_atom)(jax.random.split(atom_key, len(sticks)))
            atoms = jax.tree.map(
                lambda old, new: jnp.concatenate([old[last], new]), history, unseen
            )
            means = jax.vmap(components.expectation)(atoms, None) if with_means else None
            weights = jnp.exp(jnp.append(logs[:-1], logs[-1] + sticks))
            return RandomMeasure(weights, atoms, means)

        times = urn._clock(x)
        return jax.vmap(at)(jnp.searchsorted(times[found.order], times, "right") - 1)


def countable(times: Any) -> Requirement:
    """That times in the model's units are small enough to tell one unit from the next."""
    limit = min(0.25 / epsilon(), 2.0**31)
    return (
        abs(np.asarray(times) if is_concrete(times) else times) < limit,
        f"times must be within {limit:,.0f} of the model's origin, in its units; give the model "
        "covariate_units=Units(origin, step), or enable float64",
    )


def _history(
    model: PolyaUrn, keys: Array, x: Array, capacity: int
) -> tuple[tuple[Values, Values], Arrivals, Any]:
    """Both parts' hyperparameters, the rows' arrivals, and each one's own and all K atoms then."""
    values = model.weights.draw_values(keys[0]), model.components.draw_values(keys[1])
    urn, components = model.weights.given(values[0]), model.components.given(values[1])
    fresh = jax.vmap(components.sample_atom)(jax.random.split(keys[2], len(x)))
    delete_keys, move_keys = jax.vmap(jax.random.split, out_axes=1)(
        jax.random.split(keys[3], len(x))
    )
    found = urn._arrivals(delete_keys, keys[4], x, capacity)

    def arrive(atoms: Any, row: Any) -> tuple[Any, Any]:
        key, elapsed, label, born, own = row
        atoms = when(elapsed > 0, lambda old: moved(key, components, old, elapsed), atoms)
        own = jax.tree.map(lambda new, old: jnp.where(born, new, old[label]), own, atoms)
        atoms = jax.tree.map(lambda new, old: old.at[label].set(new), own, atoms)
        return atoms, (own, atoms)

    start = jax.tree.map(lambda leaf: leaf[jnp.zeros(capacity, jnp.int32)], fresh)
    inputs = move_keys, found.gaps, found.labels, found.born, fresh
    return values, found, lax.scan(arrive, start, inputs)[1]


@jax.jit(static_argnums=3)
def _simulate(model: PolyaUrn, key: Array, x: Array, capacity: int) -> tuple[Any, Latent]:
    keys = jax.random.split(unrolled(key), 6)
    values, found, (atoms, _) = _history(model, keys, x, capacity)
    labels, atoms = found.by_row((found.births, atoms))
    components = model.components.given(values[1])
    y = jax.vmap(components.sample)(jax.random.split(keys[5], len(x)), atoms, x)
    weights = model.weights.given(values[0])._state(values[0], found.counts[-1])
    status = flag(found.crowded.any(), Status.BUFFER_FULL) | flag_invalid(model)
    return y, Latent(labels, atoms, weights, values[1], status | flag_unmet([countable(x)]))


def refuse_subjects(subjects: Any) -> None:
    if subjects is not None:
        raise TypeError("a PolyaUrn clusters single rows; drop subjects=, or use a Mixture")
