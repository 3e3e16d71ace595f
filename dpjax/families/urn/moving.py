"""Normal components whose means wander over time, and what time does to any conjugate atom."""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from dpjax.components.base import Atom, Conjugate
from dpjax.components.normal import Normal, log_scale_evidence
from dpjax.core.pytree import Requirement
from dpjax.core.special import log_rising
from dpjax.families.urn.weights import Evolving


class MovingNormal(Normal):
    """`Normal` components for `PolyaUrn`, in which each cluster's mean follows an autoregression.

    After a time t, mu' = mean + c (mu - mean) + N(0, (1 - c ** 2) v / mean_count), with
    c = persistence ** t. That leaves the prior as it is. A cluster keeps its variance v, and both
    still integrate out, by a Kalman filter on the statistics.

    Args:
        mean, mean_count, shape, rate: as for `Normal`.
        persistence: the correlation between a cluster's means one unit of time apart.
    """

    persistence: Any = 0.9

    _saved_as: ClassVar = "components.MovingNormal"
    domains: ClassVar = Normal.domains | {"persistence": (0.0, 1.0)}

    def model_requirements(self, model: Any) -> Iterable[Requirement]:
        """Conditions on the model that these components go in."""
        yield (
            isinstance(model.weights, Evolving),
            "MovingNormal's means move with time, which only dpjax.PolyaUrn follows, so here its "
            "persistence would be ignored; use PolyaUrn(weights.Evolving(), ...) or "
            "components.Normal",
        )

    def statistics(self, y: Array, x: Any) -> tuple[Array, ...]:
        """The rows that inform the variance, and the mean; two sums; a log constant."""
        count, total, squares = super().statistics(y, x)
        return count, count, total, squares, jnp.zeros_like(count)

    def no_statistics(self) -> tuple[Array, ...]:
        return self._zeros(5)

    def posterior(self, statistics: tuple[Array, ...]) -> dict[str, Array]:
        count, recent, total, squares, _ = statistics
        after, shape = super().posterior((recent, total, squares)), self.shape + count / 2
        log_peak = log_rising(shape, 0.5) - jnp.log(jnp.pi * after["spread"]) / 2
        return after | {"shape": shape, "log_peak": log_peak}

    def log_marginal(self, statistics: tuple[Array, ...]) -> Array:
        after = self.posterior(statistics)
        evidence = log_scale_evidence(statistics[0], self.shape, self.rate, after["rate"])
        return jnp.sum(evidence + jnp.log(self.mean_count / after["weight"]) / 2 + statistics[4])

    def _drifted(self, statistics: tuple[Array, ...], elapsed: Array) -> tuple[Array, ...]:
        """What rows say of the atom some time away; the motion is reversible, so either way."""
        count, recent, total, squares, log_constant = statistics
        kept, renewed = self._decay(elapsed)
        share = self.mean_count / (self.mean_count + renewed * recent)
        squares -= total * (total * share * renewed / self.mean_count)
        log_constant += jnp.log(share) / 2
        return count, kept**2 * share * recent, kept * share * total, squares, log_constant

    def _moved(
        self, noise: Array, atom: Atom, elapsed: Array, statistics: tuple[Array, ...]
    ) -> Atom:
        """The atom after some time, given standard normal `noise` and what is known of it then."""
        _, recent, total, _, _ = statistics
        kept, renewed = self._decay(elapsed)
        weight = self.mean_count + renewed * recent
        centre = (kept * self.mean_count * (atom["mean"] - self.mean) + renewed * total) / weight
        spread = jnp.sqrt(atom["variance"]) * jnp.sqrt(renewed / weight)
        return atom | {"mean": self.mean + centre + spread * noise}

    def _foreseen(self, later: Atom, remaining: Array) -> tuple[Array, ...]:
        """For `moved`: what the atom's value after a further time, maybe infinite, says of it."""
        kept, renewed = self._decay(remaining)
        weight, (zero,) = kept * self.mean_count / renewed, self._zeros(1)
        return zero, kept * weight + zero, weight * (later["mean"] - self.mean), zero, zero

    def _decay(self, elapsed: Array) -> tuple[Array, Array]:
        """The correlation c across a time, and 1 - c ** 2."""
        log_kept = elapsed * jnp.log(self.persistence)
        return jnp.exp(log_kept), -jnp.expm1(2 * log_kept)


def drifted(components: Conjugate, statistics: Array, elapsed: Array) -> Array:
    """Clusters' `statistics` [K, 1 + S] as they bear on the atoms some time earlier or later."""
    if not isinstance(components, MovingNormal):
        return statistics

    def drift(packed: Array) -> Array:
        later = components._drifted(components.unpack_statistics(packed), elapsed)
        return jnp.append(packed[0], ravel_pytree(later)[0])

    return jax.vmap(drift)(statistics)


def moved(
    key: Array, components: Conjugate, atoms: Atom, elapsed: Array, statistics: Any = None
) -> Atom:
    """`atoms` [K, ...] after some time, given any `statistics` [K, ...] of their values then."""
    if not isinstance(components, MovingNormal):
        return atoms
    known = components.no_statistics() if statistics is None else statistics
    return components._moved(jax.random.normal(key, atoms["mean"].shape), atoms, elapsed, known)
