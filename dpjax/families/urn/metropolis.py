"""Particle marginal Metropolis-Hastings (Andrieu, Doucet and Holenstein 2010)."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from dpjax.core.lanes import select
from dpjax.core.numerics import real
from dpjax.core.pytree import require_size, static
from dpjax.core.status import Status
from dpjax.core.variates import open_uniform
from dpjax.distributions.learnable import constrain, unconstrain
from dpjax.families.urn.chains import UrnChain, require_history
from dpjax.families.urn.model import PolyaUrn
from dpjax.families.urn.paths import UrnPath, trace_given
from dpjax.families.urn.series import Series

_SHORTEST_STEP, _LONGEST_STEP = 0.1, 1.5
_HOPELESS = -10.0


class ParticleMetropolis(UrnChain):
    """Propose hyperparameters, run a filter, and accept one of its paths by the evidence ratio.

    It is exact for any deletion and any number of particles, but sticks once the log evidence has
    a standard deviation well above 1. So it suits a few hundred rows.

    Args:
        capacity: the components for clusters alive at once.
        num_particles: in each filter.
    """

    num_particles: int = static(default=128)

    _default_sizes: ClassVar = 4, 200, 250, 2
    _num_spare: ClassVar = 12

    def __post_init__(self) -> None:
        self._assign(num_particles=require_size("num_particles", self.num_particles, high=2**20))
        super().__post_init__()

    def _step(
        self, key: Array, path: UrnPath, model: PolyaUrn, series: Series
    ) -> tuple[UrnPath, Array]:
        capacity = path.survivors.shape[1]
        require_history(series, self.num_particles, capacity)
        step_key, filter_key, chance_key = jax.random.split(key, 3)
        priors = model.weights.priors, model.components.priors
        old = tuple(
            {name: unconstrain(prior, values[name]) for name, prior in part.items()}
            for part, values in zip(priors, (path.values, path.component_values), strict=True)
        )

        def constrained(point: Any) -> tuple[Any, Any]:
            pairs = [
                {name: constrain(prior, free[name]) for name, prior in part.items()}
                for part, free in zip(priors, point, strict=True)
            ]
            values = [{name: pair[0] for name, pair in part.items()} for part in pairs]
            return values, sum(pair[1] for part in pairs for pair in part.values())

        flat, unravel = ravel_pytree(old)
        length, chance = open_uniform(chance_key, (2,))
        scale = _SHORTEST_STEP * (_LONGEST_STEP / _SHORTEST_STEP) ** length
        values, log_prior = constrained(
            unravel(flat + scale * jax.random.normal(step_key, flat.shape))
        )
        new = trace_given(filter_key, model, series, values, self.num_particles, capacity)
        log_ratio = new.log_evidence - path.log_evidence + log_prior - constrained(old)[1]
        # Too low a truncation level matters only if the proposal had a chance.
        crowded = (new.status & Status.BUFFER_FULL.value > 0) & (log_ratio > _HOPELESS)
        new = new.replace(sweep=path.sweep, status=path.status)
        return select(jnp.log(chance) < log_ratio, new, path), real(crowded)
