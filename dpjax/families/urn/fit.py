"""The posterior of a `PolyaUrn`: draws of its whole history, and predictions at any time."""

import math
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.numerics import epsilon, real
from dpjax.core.pytree import is_concrete, require
from dpjax.core.threefry import unrolled
from dpjax.core.variates import log_gamma, open_uniform
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.families.urn.model import PolyaUrn
from dpjax.families.urn.moving import MovingNormal, moved
from dpjax.posterior.draws import Draws
from dpjax.posterior.fit import ClusterFit, Fit
from dpjax.posterior.predicting import Predicting
from dpjax.weights.base import UrnState

_UNSEEN = 16
"""Atoms from the prior that stand for the clusters not yet born."""


class UrnDraws(Draws):
    """Draws of the urn at each of T times. A component holds one cluster after another.

    Attributes:
        sizes: the rows that each component has held in all, shape [..., K].
        atoms: shape [..., T, K], and then an atom's.
        times: in the model's units, shape [..., T].
        counts: the living rows once a time's batch is assigned, shape [..., T, K].
        survivors: those from earlier times. Where there are none, a component's cluster is new.
        unseen: atoms from the prior, whose shares of a new cluster's weight are in `weights`.
        seed: for what is drawn only when a prediction asks for it.
    """

    times: Array
    counts: Array
    survivors: Array
    unseen: Any
    seed: Array

    @classmethod
    def of(
        cls,
        key: Array,
        model: PolyaUrn,
        values: Values,
        component_values: Values,
        atoms: Any,
        times: Array,
        counts: Array,
        survivors: Array,
    ) -> Self:
        """One draw, completed with the clusters that no row has joined."""
        atom_key, stick_key, seed_key = jax.random.split(key, 3)
        components = model.components.given(component_values)
        unseen = jax.vmap(components.sample_atom)(jax.random.split(atom_key, _UNSEEN))
        log_left = jnp.log(open_uniform(stick_key, (_UNSEEN - 1,)))
        log_left /= model.weights.given(values).concentration
        sticks = jnp.append(jnp.log(-jnp.expm1(log_left)), 0) + jnp.append(0, log_left.cumsum())
        weights = UrnState(values, real(counts[-1].sum()), sticks)
        seed = jax.random.bits(seed_key, (2,), jnp.uint32)
        sizes = jnp.sum(counts - survivors, 0, jnp.int32)
        return cls(
            sizes, atoms, weights, component_values, real(0), times, counts, survivors, unseen, seed
        )

    def at(self, model: Any, x: Any, *, smooth: bool = False) -> Draws:
        urn = model.weights.given(self.weights.values)
        key = unrolled(jax.random.wrap_key_data(self.seed, impl="threefry2x32"))
        death_key, move_key, weight_key = jax.random.split(key, 3)
        time, passed = self._located(urn, x)
        last, following = jnp.maximum(passed - 1, 0), jnp.minimum(passed, len(self.times) - 1)
        inside = (passed > 0) & (passed < len(self.times))
        elapsed = jnp.maximum(time - self.times[last], 0)
        remaining = jnp.where(inside, self.times[following] - time, jnp.inf)

        later = jnp.where(inside, self.survivors[following], 0)
        counts = jnp.where(passed > 0, self.counts[last], 0)
        counts = urn._between(death_key, counts, later, elapsed, remaining)
        atoms = jax.tree.map(lambda leaf: leaf[last], self.atoms)
        components = model.components.given(self.component_values)
        if isinstance(components, MovingNormal):
            ahead = jax.tree.map(lambda leaf: leaf[following], self.atoms)
            known = jax.vmap(components._foreseen)(ahead, jnp.where(later > 0, remaining, jnp.inf))
            atoms = moved(move_key, components, atoms, elapsed, known)

        masses = jnp.append(real(counts), urn.concentration)
        logs = jnp.log(masses) if smooth else log_gamma(weight_key, masses)
        logs = jax.nn.log_softmax(logs)
        log_weights = jnp.append(logs[:-1], logs[-1] + self.weights.log_weights)
        return Draws(
            jnp.pad(counts, (0, _UNSEEN)),
            jax.tree.map(lambda *parts: jnp.concatenate(parts), atoms, self.unseen),
            self.weights.replace(log_weights=log_weights),
            self.component_values,
            self.overflow,
        )

    def by_component(self, model: Any, x: Any, shares: Array) -> Array:
        last = jnp.maximum(self._located(model.weights, x)[1] - 1, 0)
        labels = jnp.pad(birth_numbers(self.counts, self.survivors)[last], (0, _UNSEEN))
        new = jnp.zeros_like(shares[0]).at[-1].set(1)
        return jnp.where((jnp.arange(len(labels)) < len(self.sizes))[:, None], shares[labels], new)

    def _located(self, urn: Any, x: Any) -> tuple[Array, Array]:
        """One row's time on the urn's clock, and how many of the `times` it has reached."""
        time = urn._clock(jnp.reshape(x, ()))
        # An observed time must find its own batch, however the change of units was rounded.
        slack = 0 if urn.whole_steps else 2 * epsilon() * jnp.abs(time)
        return time, jnp.sum(self.times <= time + slack)


def birth_numbers(counts: Array, survivors: Array) -> Array:
    """The number by birth of the cluster that each cell [T, K] holds, or held last; else -1."""
    born = (counts > 0) & (survivors == 0)
    numbers = jnp.cumsum(born, dtype=jnp.int32).reshape(born.shape) - 1
    return lax.cummax(jnp.where(born, numbers, -1))


class UrnFit(ClusterFit):
    """The result of `infer` for a `PolyaUrn`.

    A prediction at a time within the series conditions on all of it, and a later one is a forecast.
    Before the first row the urn is empty, so the prediction is the prior's. A row shapes later
    weights, so there is no `lpml`; compare by `waic`, held-out rows or `log_evidence`.

    Attributes:
        labels: each row's cluster, numbered by birth, shape [chains, draws, N].
        method: the one that made the draws. Where a filter's own would be degenerate, a chain.
        filtered: if a filter ran, its last state, which `Particle.step` takes.
    """

    if TYPE_CHECKING:
        model: PolyaUrn
        draws: UrnDraws

    filtered: Any

    @property
    def num_clusters(self) -> Array:
        """The clusters of the whole series, shape [chains, draws]."""
        return self.labels.max(-1) + 1

    @property
    def times(self) -> Any:
        """The T times of the draws, ascending, in the user's units."""
        times, units = self.draws.times[..., 0, 0, :], self.model.covariate_units
        return times if units is None else units.outward(times)

    @property
    def num_living(self) -> Array:
        """The clusters alive at each of the `times`, shape [chains, draws, T]."""
        return jnp.sum(self.draws.counts > 0, axis=-1)

    @property
    def log_evidence(self) -> Array:
        """The filter's estimate of the log density of the series."""
        if self.filtered is None:
            raise ValueError('the evidence comes from the filter; fit with method="particle"')
        return self.filtered.log_evidence

    @property
    def unassigned_mass(self) -> Array:
        """The weight of a new cluster at the last time, shape [chains, draws]."""
        opening = self.model.weights.given(self.draws.weights.values).concentration
        return opening / (opening + self.draws.weights.latent)

    def _description(self) -> str:
        living = np.asarray(self.num_living)
        text = f"{living.shape[-1]:,} times, with {living.mean():.1f} clusters alive on average"
        if self.filtered is None:
            return text
        text += f"; log evidence {float(self.log_evidence):.2f} by the particle filter"
        return text + ", and draws by a Markov chain" * (self.keys is not None)


# Programs written for version 0.1 may test an urn's fit against the class of a mixture's.
Fit.register(UrnFit)


class Forecast(Predicting):
    """Predictions from a filter's state, at its last time or later; see `Particle.forecast`."""

    if TYPE_CHECKING:
        model: PolyaUrn
        draws: UrnDraws

    status: Array

    def _new_rows(self, y: Any, x: Any, mask: Any) -> tuple[Rows, Array, bool]:
        rows, status, single = super()._new_rows(y, x, mask)
        self._require_later(rows.x)
        return rows, status, single

    def _covariates(self, x: Any) -> tuple[Any, tuple[int, ...]]:
        x, places = super()._covariates(x)
        self._require_later(x)
        return x, places

    def _require_later(self, x: Array) -> None:
        if is_concrete(x, self.draws):
            now = float(np.max(self.draws.times))
            later = self.model.weights._clock(np.asarray(x)) >= now - 2 * epsilon() * math.fabs(now)
            require([(later, "a forecast is for the filter's last time or later; or use infer")])
