"""Layers that share their appearance: grouping them, and the prior of the groups."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln

from dpjax.core.numerics import real
from dpjax.core.special import log_rising
from dpjax.families.segmentation.model import Segmentation
from dpjax.weights import PitmanYor


def grouped(model: Segmentation, statistics: Array, used: Array) -> Array:
    """Categories [L] for layers with `statistics` [L, T], by greedy merges of those `used` [L].

    A category has the number of one of its layers. Every merge raises the joint probability.
    """
    urn, layers = model.categories, jnp.arange(len(used), dtype=jnp.int32)
    assert urn is not None

    def with_each(totals: Array, one: Array) -> Array:
        each = jax.vmap(model._log_marginal)
        return each(totals + totals[one]) - each(totals) - model._log_marginal(totals[one])

    def best(counts: Array, pairs: Array) -> tuple[Array, Array]:
        shapes = jnp.maximum(counts, 1) - urn.discount
        gains = pairs + gammaln(shapes + shapes[:, None] + urn.discount) + gammaln(1 - urn.discount)
        gains -= gammaln(shapes) + gammaln(shapes)[:, None]
        gains -= jnp.log(urn.concentration + (jnp.sum(counts > 0) - 1) * urn.discount)
        gains = jnp.where((counts * counts[:, None] > 0) & (layers > layers[:, None]), gains, -1)
        return gains.argmax().astype(jnp.int32), gains.max()

    def merge(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        categories, totals, counts, pairs, place, _ = carry
        kept, gone = jnp.divmod(place, len(layers))
        totals = totals.at[kept].add(totals[gone])
        counts, row = counts.at[kept].add(counts[gone]).at[gone].set(0), with_each(totals, kept)
        pairs = pairs.at[kept].set(row).at[:, kept].set(row)
        categories = jnp.where(categories == gone, kept, categories)
        return categories, totals, counts, pairs, *best(counts, pairs)

    pairs = lax.map(lambda one: with_each(statistics, one), layers)
    start: tuple[Array, ...] = layers, statistics, real(used), pairs, *best(real(used), pairs)
    return lax.while_loop(lambda carry: carry[-1] > 0, merge, start)[0]


def log_stick_evidence(urn: PitmanYor, counts: Array) -> Array:
    """The log probability of labels with these `counts` [C] in the first C sticks; any reals."""
    taken, passed = urn.stick_parameters(len(counts))
    later = jnp.append(jnp.cumsum(counts[::-1])[-2::-1], 0)
    each = log_rising(taken, counts) + log_rising(passed, later)
    return jnp.sum(each - log_rising(taken + passed, counts + later))
