"""The top level of a topic model: the weight of each topic in each period.

The top level sees tables, not tokens. It sorts its components at every update, while a topic keeps
its index for life, so that draws can be averaged and no table of counts is ever permuted.
"""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, as_real, require
from dpjax.core.variates import choose, log_gamma, open_uniform
from dpjax.moves.for_weights.spatial_walk import update_hyperparameters
from dpjax.weights.pitman_yor import PitmanYor
from dpjax.weights.spatial.layouts import Timeline
from dpjax.weights.spatial.measure import FRESH_COMPONENTS
from dpjax.weights.spatial.process import SpatialGamma

TopLevel = PitmanYor | SpatialGamma


class TopWeights(Pytree):
    """A draw of the top level.

    Attributes:
        top: the weights' own state.
        places: where each of the K components is in `top`.
        log_weights: shape [T, K], for the layout's T indices; T is 1 without x.
    """

    top: Any
    places: Array
    log_weights: Array

    _saved_as: ClassVar = "Popularity"

    @classmethod
    def of(cls, weights: TopLevel, top: Any, places: Array) -> Self:
        if not isinstance(weights, SpatialGamma):
            return cls(top, places, top.log_weights[None, places])
        alive = weights.given(top.values)._regions().covers(top.regions)
        log_jumps = jnp.where(alive, top.log_jumps[:, None], -jnp.inf).at[-1].set(top.log_rest)
        return cls(
            top, places, jax.nn.log_softmax(log_jumps.at[:FRESH_COMPONENTS].set(-jnp.inf)[places].T)
        )

    @classmethod
    def prior(cls, weights: TopLevel, key: Array, x: Any, capacity: int) -> Self:
        top = weights.simulate(key, 1, None if x is None else x[:1], capacity)[1]
        return cls.of(weights, top, jnp.arange(capacity, dtype=jnp.int32))

    @classmethod
    def seeded(cls, weights: TopLevel, key: Array, indices: Array, x: Any, capacity: int) -> Self:
        """Like weights for some `indices`, each alive at its own x."""
        top = weights.start(key, indices, x, capacity)
        return cls.of(weights, top, jnp.arange(capacity, dtype=jnp.int32))

    @property
    def spare(self) -> Array:
        """The component that takes the weight of all the topics beyond the capacity."""
        return jnp.argmax(self.places)

    def updated(self, weights: TopLevel, key: Array, tables: Array) -> Self:
        """A Gibbs update, given the tables [T, K] that serve each component in each period."""
        tables = tables[:, jnp.argsort(self.places)]
        if isinstance(weights, SpatialGamma):
            top, order = _update_spatial(weights, key, self.top, tables)
        else:
            top, order = weights.update(key, self.top, tables, tables[0], None)
        return self.of(weights, top, jnp.argsort(order).astype(jnp.int32)[self.places])

    def merged(self, weights: TopLevel, partners: Array, used: Array) -> tuple[Self, Array]:
        """Join topics to their `partners` [K], if one can live in the periods both use [T, K].

        Returns:
            A rough state, fit only to be `updated`, and the component [K] that each has become.
        """
        indices, top = jnp.arange(len(partners), dtype=jnp.int32), self.top
        if isinstance(weights, SpatialGamma):
            regions = weights.given(top.values)._regions()
            everywhere = jnp.arange(len(regions.masses))[None]
            holds = regions.holds(everywhere, (used | used[:, partners]).T) & (regions.masses > 0)
            partners = jnp.where(holds.any(1), partners, indices)
            spans = regions.log_sum_by_region(top.log_latents)
            tightest = jnp.argmin(jnp.where(holds, spans, jnp.inf), axis=1).astype(jnp.int32)
            homes = jnp.where(partners > indices, tightest, top.regions[self.places])
            top = top.replace(regions=top.regions.at[self.places].set(homes))
        pooled = jnp.logaddexp(self.log_weights, self.log_weights[:, partners])
        log_weights = jnp.where(partners > indices, pooled, self.log_weights)
        return self.replace(top=top, log_weights=log_weights), jnp.minimum(indices, partners)

    def grown(self, weights: TopLevel, capacity: int) -> Self:
        extra = jnp.arange(len(self.places), capacity, dtype=jnp.int32)
        return self.replace(
            top=weights.grown(self.top, capacity),
            places=jnp.concatenate([self.places, extra]),
            log_weights=jnp.pad(
                self.log_weights, ((0, 0), (0, len(extra))), constant_values=-jnp.inf
            ),
        )

    def at(self, weights: TopLevel, x: Any, num_rows: int) -> Array:
        """The weights [rows, K] at any x, whether or not it is one of the layout's indices."""
        if x is None:
            return jnp.tile(jnp.exp(self.log_weights), (num_rows, 1))
        return jnp.exp(jax.vmap(lambda x: weights.log_weights(self.top, x))(x))[:, self.places]


def num_reserved(weights: TopLevel) -> int:
    """How many of the first components the top level keeps for times that were not fitted."""
    return FRESH_COMPONENTS if isinstance(weights, SpatialGamma) else 0


def periods(weights: TopLevel, x: Any, num_rows: int) -> Array:
    """Each document's row of `TopWeights.log_weights`."""
    if isinstance(weights, SpatialGamma):
        return weights.layout.index(x)
    return jnp.zeros(num_rows, jnp.int32)


def read_times(weights: TopLevel, x: Any, num_rows: int, fitted: bool) -> Any:
    """x as a vector, or None. Documents to be `fitted` must be at the layout's indices."""
    if not isinstance(weights, SpatialGamma):
        if x is not None:
            raise ValueError("this model takes no x; for topics over time use SpatialGamma weights")
        return None
    if weights.layout._point_shape:
        raise ValueError(
            "a topic model's x holds times or a Cover's indices, not places in a plane"
        )
    x = None if x is None else as_real(x, "x")
    if np.shape(x) not in ((num_rows,), (num_rows, 1)):
        kind = "time" if isinstance(weights.layout, Timeline) else "index"
        raise ValueError(
            f"x must hold one {kind} for each of the {num_rows:,} documents; "
            f"got {None if x is None else list(np.shape(x))}"
        )
    x = x.reshape(num_rows).astype(jnp.result_type(float))
    require([(abs(x) < np.inf, "x must be finite")])
    require(weights.covariate_requirements(x))
    require(weights.fit_requirements(x) if fitted else ())
    return x


def _update_spatial(
    weights: SpatialGamma, key: Array, top: Any, tables: Array
) -> tuple[Any, Array]:
    """The latents and then `SpatialGamma.update`, from counts in place of rows."""
    latent_key, value_key, jump_key, home_key = jax.random.split(key, 4)
    part, spare = weights.given(top.values), tables[:, -1]
    before = part._regions()
    log_latents = log_gamma(latent_key, real(tables.sum(1))) - top.log_totals(before)
    # The spare component pools jumps from every region, so a topic born there has none yet.
    log_tilts = jax.nn.softplus(before.log_sum_by_region(log_latents))
    log_terms = jnp.log(before.masses) + (part.discount - spare.sum()) * log_tilts
    holds = before.holds(jnp.arange(len(log_terms))[None], spare[None] > 0)[0]
    home = choose(open_uniform(home_key, ()), jnp.where(holds, log_terms, -jnp.inf))
    top = top.replace(log_latents=log_latents, regions=top.regions.at[-1].set(home.clip(0)))
    values, log_latents, log_sums, regions, _ = update_hyperparameters(
        value_key, weights, top, tables.T
    )
    sizes = tables.sum(0)
    order = jnp.roll(jnp.argsort(-sizes), FRESH_COMPONENTS)
    top = weights._drawn(jump_key, values, log_latents, log_sums, regions[order], sizes[order])
    return top, order
