"""The particle filter's public steps."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.components.statistics import posterior_atoms
from dpjax.core.compiling import tuned_jit
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, Requirement, is_concrete, require, require_size, static
from dpjax.core.special import matmul
from dpjax.core.status import checked, flag_invalid, flag_unmet
from dpjax.core.threefry import unrolled
from dpjax.data.reading import as_covariates, as_responses, in_order, read_rows
from dpjax.data.rows import Rows
from dpjax.families.urn.chains import MOST_COMPONENTS
from dpjax.families.urn.filtering import ParticleState, empty_urns, filter_rows
from dpjax.families.urn.fit import Forecast, UrnDraws
from dpjax.families.urn.model import PolyaUrn, countable
from dpjax.families.urn.paths import pick_particles


class FilterInfo(NamedTuple):
    """What a step reports, apart from its state.

    Attributes:
        log_prob: of each row given those before it; 0 for a masked one.
        effective_size: the fewest effective particles after any row. Near 1, the weights have
            collapsed, and the evidence is probably too low.
        num_clusters: the posterior mean number alive.
    """

    log_prob: Array
    effective_size: Array
    num_clusters: Array


class Particle(Pytree):
    """A particle filter for `PolyaUrn` (Caron, Davy and Doucet 2007).

    Each particle draws any learned hyperparameters from the prior and keeps them. That is exact
    for the evidence, but on a long stream few values survive; fix them from a fit to its start.

    Args:
        num_particles: the size of the filter; its cost is in proportion.
        capacity: the components for clusters alive at once. `infer` grows it; `step` sets a flag.
        threshold: the particles are resampled when their effective share falls to this.
    """

    num_particles: int = static(default=1024)
    capacity: int = static(default=32)
    threshold: Any = 0.5

    def __post_init__(self) -> None:
        self._assign(
            num_particles=require_size("num_particles", self.num_particles, high=2**20),
            capacity=require_size("capacity", self.capacity, 1, MOST_COMPONENTS),
        )
        self._make_real("threshold")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield (self.threshold >= 0) & (self.threshold <= 1), "threshold must lie in [0, 1]"

    def init(self, key: Array, model: PolyaUrn) -> ParticleState:
        """The filter's state before any row: an empty urn for each particle."""
        return _init(self, key, _bare(model))

    def step(
        self, key: Array, state: ParticleState, model: PolyaUrn, y: Any, x: Any, *, mask: Any = None
    ) -> tuple[ParticleState, FilterInfo]:
        """Take in rows `y` at one time `x`, or at one each; none may precede the state's time.

        Args:
            mask: True for the rows that are present. There may be none.

        Returns:
            The new state, and a report whose `log_prob` has shape [rows].
        """
        bare, (y, x, mask) = _bare(model), in_order(model, y, x, mask)
        y, x = as_responses(model, y), as_covariates(model, x)
        if isinstance(x, float | jax.Array) and not np.ndim(x):
            xp: Any = np if is_concrete(x) else jnp
            x = xp.broadcast_to(x, np.shape(jax.tree.leaves(y)[0])[:1])
        rows, status = read_rows(model, y, x, mask, may_be_empty=True)
        if is_concrete(rows, state):
            require(_in_order(model, *jax.device_get((rows, state.time))))
        volume = 0.0 if model.units is None else model.units._log_volume(rows.y)
        advance = tuned_jit(_step, is_concrete(self, key, state, bare, rows))
        return checked(advance(self, key, state, bare, rows, status, volume))

    def forecast(
        self, key: Array, state: ParticleState, model: PolyaUrn, num_draws: int = 1000
    ) -> Forecast:
        """Densities, quantiles, means and bands at the state's time or any later one.

        Returns:
            An object with a fit's predictions, which rest on `num_draws` draws from the particles.
        """
        draws, rows = _forecast(key, state, _bare(model), require_size("num_draws", num_draws))
        return checked(Forecast(model, rows, draws, state.status))


def _bare(model: PolyaUrn) -> PolyaUrn:
    if not isinstance(model, PolyaUrn):
        raise TypeError(f"the particle filter takes a dpjax.PolyaUrn; got {type(model).__name__}")
    return model._for_compiling()


def _in_order(model: PolyaUrn, rows: Rows, now: Any) -> Iterable[Requirement]:
    times = model.weights._clock(rows.x.reshape(len(rows)))
    small, message = countable(times)
    yield small | ~rows.mask, message
    yield (times >= now) | ~rows.mask, "the filter has passed this time; give it rows in order"


@jax.jit
def _init(method: Particle, key: Array, model: PolyaUrn) -> ParticleState:
    state = empty_urns(unrolled(key), model, method.num_particles, method.capacity)
    return state.replace(status=state.status | flag_invalid(method))


def _step(
    method: Particle,
    key: Array,
    state: ParticleState,
    model: PolyaUrn,
    rows: Rows,
    status: Array,
    log_volume: Any,
) -> tuple[ParticleState, FilterInfo]:
    status |= flag_unmet(_in_order(model, rows, state.time))
    times = jnp.where(rows.mask, model.weights._clock(rows.x.reshape(len(rows))), -jnp.inf)
    order = jnp.argsort(times, stable=True)
    ordered = jax.tree.map(lambda leaf: leaf[order], rows.replace(x=times))
    state, log_probs, sizes = filter_rows(unrolled(key), state, model, method.threshold, ordered)
    log_probs = jnp.where(rows.mask, log_probs.at[order].set(log_probs) - log_volume, 0)
    living = matmul(jnp.exp(state.log_weights), real(jnp.sum(state.counts > 0, 0)))
    state = state.replace(
        log_evidence=state.log_evidence + log_probs.sum(), status=state.status | status
    )
    return state, FilterInfo(log_probs, sizes.min(), living)


@jax.jit(static_argnums=3)
def _forecast(key: Array, state: ParticleState, model: PolyaUrn, count: int) -> tuple[Any, Rows]:
    pick_key, draw_key = jax.random.split(unrolled(key))

    def draw(key: Array, pick: Array) -> UrnDraws:
        atom_key, rest_key = jax.random.split(key)
        values = jax.tree.map(lambda leaf: leaf[pick], (state.values, state.component_values))
        components, counts = model.components.given(values[1]), state.counts[None, :, pick]
        statistics = jax.vmap(components.unpack_statistics)(state.statistics[:, pick])
        atoms = posterior_atoms(atom_key, components, statistics)
        cells = jax.tree.map(lambda leaf: leaf[None], atoms)
        history = cells, state.time[None], counts, 0 * counts
        return UrnDraws.of(rest_key, model, values[0], values[1], *history)

    picks = pick_particles(pick_key, state.log_weights, count)
    draws = jax.vmap(draw)(jax.random.split(draw_key, count), picks)
    # Predictions learn the shape of a row from this one.
    y, one = jnp.zeros((1, *(model.components.row_shape or ())), float), jnp.zeros(1, jnp.int32)
    return jax.tree.map(lambda leaf: leaf[None], draws), Rows(y, real(one), one > 0, one)
