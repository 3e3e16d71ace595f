"""The state that moves act on."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.pytree import Pytree, static
from dpjax.data.rows import cluster_sizes
from dpjax.mixture import Latent


class Acceptances(Pytree):
    """The accepted and proposed `counts` [moves, 2] of the moves with these `names`."""

    counts: Array
    names: tuple[str, ...] = static()


class ChainState(Latent):
    """A chain's current draw of a mixture, as a move receives and returns it.

    Attributes:
        sweep: the number of sweeps made so far.
        num_warmup: how many of the first sweeps are warm-up.
    """

    sweep: Array
    num_warmup: Array
    _acceptances: Acceptances | None = None
    _tuning: Any = None

    @classmethod
    def _at(cls, latent: Latent) -> Self:
        return cls(**vars(latent), sweep=jnp.int32(0), num_warmup=jnp.int32(0))

    @property
    def capacity(self) -> int:
        """K, the truncation level."""
        return jax.tree.leaves(self.atoms)[0].shape[self.sweep.ndim]

    @property
    def sizes(self) -> Array:
        """The rows in each component, shape [K]."""
        return cluster_sizes(self.labels, self.capacity)

    def _rates(self, axis: int) -> dict[str, Array]:
        """Each move's acceptance rate since warm-up, pooled over an axis of chains."""
        if self._acceptances is None:
            return {}
        accepted, proposed = jnp.moveaxis(self._acceptances.counts.sum(axis), -1, 0)
        rates = jnp.moveaxis(accepted / proposed, -1, 0)
        return dict(zip(self._acceptances.names, rates, strict=True))
