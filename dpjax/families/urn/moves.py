"""Moves on the urn's history under uniform deletion.

With the rows' lifetimes summed out, a cell that s survivors and n new rows enter, and that s' leave
alive, contributes

    Gamma(s + n) / Gamma(s), or alpha Gamma(n) if s = 0,   times   Binomial(s' | s + n, r)

and each time contributes Gamma(S + alpha) / Gamma(S + alpha + N) for its totals. That last factor
is the integral of a tilt ** (S + alpha - 1) (1 - tilt) ** (N - 1), given which components are
independent. So nearly all of a move is made at every time at once.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.components import Conjugate
from dpjax.core.numerics import real
from dpjax.core.variates import choose, log_gamma, open_uniform
from dpjax.families.urn.moving import drifted
from dpjax.families.urn.paths import UrnPath, following, futures, log_marginals
from dpjax.families.urn.series import Series
from dpjax.families.urn.weights import Evolving

_FLOOR = -80.0
_LEVELS = 8


class Odds(NamedTuple):
    """For each gap before a time [T], the log probabilities that a row lives and that it dies."""

    lives: Array
    dies: Array


def odds_of(urn: Evolving, series: Series) -> Odds:
    # Floors keep 0 times a log finite, at probabilities that could never be told from 0.
    lives = jnp.maximum(urn._log_survival(series.gaps), _FLOOR)
    return Odds(lives, jnp.maximum(jnp.log(-jnp.expm1(lives)), _FLOOR))


def draw_log_tilts(key: Array, urn: Evolving, series: Series, survivors: Array) -> Array:
    old, new = log_gamma(key, jnp.stack([survivors.sum(1) + urn.concentration, real(series.batch)]))
    return jax.nn.log_sigmoid(old - new)


def reassign(
    key: Array,
    urn: Evolving,
    components: Conjugate,
    series: Series,
    path: UrnPath,
    sizes: Array,
    atoms: Any,
) -> tuple[Array, Array]:
    """New components and cell sizes. Given atoms and survivors, all times can assign a row at once.

    The empty cells share a new cluster's weight (Favaro and Teh 2013).
    """
    uniforms = open_uniform(key, (len(series.turns) + 1, len(series.times)))
    offsets = (uniforms[-1] * series.batch).astype(jnp.int32)
    indices = series.first + (offsets + series.turns[:, None]) % series.batch
    active = series.turns[:, None] < series.batch
    leaving, cells = real(following(path.survivors)).T, jnp.arange(sizes.shape[1])[:, None]
    atoms = jax.tree.map(lambda leaf: jnp.swapaxes(leaf, 0, 1), atoms)
    log_fits = jax.vmap(jax.vmap(lambda atom, y: components.log_prob(atom, y, None)), (0, None))

    def turn(counts: Array, row: Any) -> tuple[Array, Array]:
        y, old, free, uniform = row
        others = counts - (cells == old)
        opening = urn.concentration / jnp.sum(others == 0, 0)
        spare = jnp.maximum(others + 1 - leaving, 1)
        weights = jnp.where(others > 0, others * (others + 1) / spare, opening)
        new = choose(uniform, jnp.log(weights) + log_fits(atoms, y))
        # A row stays if its cell could not supply its survivors without it.
        new = jnp.where(free & (new >= 0) & jnp.all(others >= leaving, 0), new, old)
        return others + (cells == new), new

    inputs = series.rows.at(indices)[0], path.labels[indices], active, uniforms[:-1]
    counts, chosen = lax.scan(turn, real(path.survivors + sizes).T, inputs)
    labels = path.labels.at[jnp.where(active, indices, len(path.labels))].set(chosen, mode="drop")
    return labels, counts.T.astype(jnp.int32) - path.survivors


def shift(
    key: Array, series: Series, odds: Odds, log_tilts: Array, sizes: Array, survivors: Array
) -> Array:
    """Metropolis steps that add to a component's survivors over a window of times, keeping links.

    Times between the windows stay fixed, so all windows and components move at once. Windows of
    up to a row's lifetime let a long memory move as a whole.
    """
    count, (window_key, step_key) = len(sizes), jax.random.split(key)
    length, phase = open_uniform(window_key, (2,))
    lifetime = jnp.minimum(-1 / odds.lives.mean(), count)
    stride = 1 + ((2 + 2 * lifetime) ** length**2).astype(jnp.int32)
    window, place = jnp.divmod(jnp.arange(count) + (phase * stride).astype(jnp.int32), stride)

    direction, chance = open_uniform(step_key, (2, *sizes.shape))
    signed = 2 * direction - 1
    reach = 1.5 + 2 * jnp.sqrt(sizes * jnp.exp(following(odds.lives))[:, None])
    steps = (jnp.sign(signed) + signed**3 * reach).astype(jnp.int32)
    # A window takes the step that suits the time before it.
    steps = steps[jnp.maximum(jnp.arange(count) - place, 0)]
    steps = jnp.where((survivors > 0) & (place > 0)[:, None], steps, 0)

    ratio, new, counts = series.log_ratio, survivors + steps, survivors + sizes
    deaths, extra = counts - following(survivors), steps - following(steps)
    # A cell's own terms: (m - 1)! m! / ((s - 1)! s! deaths!), where m = s + n.
    changes = ratio(counts + steps, counts) + ratio(counts + steps - 1, counts - 1)
    changes -= ratio(new, survivors) + ratio(new - 1, survivors - 1) + ratio(deaths + extra, deaths)
    changes += steps * (odds.lives + log_tilts)[:, None] + extra * following(odds.dies)[:, None]
    possible = (deaths + extra >= 0) & ((new > 0) | (steps == 0))
    totals = jax.ops.segment_sum(jnp.where(possible, changes, -jnp.inf), window, count, True)
    return jnp.where((jnp.log(chance) < totals)[window], new, survivors)


def relink(
    key: Array,
    urn: Evolving,
    components: Conjugate,
    series: Series,
    path: UrnPath,
    sizes: Array,
    log_tilts: Array,
) -> UrnPath:
    """Across each gap in turn, let one cluster end or go on as any that starts there.

    This splits and merges clusters in time, with their atoms integrated out. It is a Gibbs step
    over a lattice of numbers of survivors, whose offset is auxiliary for a cluster that ends.
    """
    (own, ahead), odds = futures(components, series, path), odds_of(urn, series)
    capacity, ratio = sizes.shape[1], series.log_ratio
    labels = jnp.arange(capacity, dtype=jnp.int32)
    alone = jax.vmap(log_marginals, (None, 0))(components, ahead)

    def cross(carry: Any, time: Any) -> tuple[Any, Any]:
        (order, counts, past), (cells, gap, log_odds, uniforms) = carry, time
        survivors, arrivals, leaving, future, log_future = (each[order] for each in cells[:-1])
        past = drifted(components, past, gap)
        label = jnp.argmin(jnp.where(counts > 0, uniforms[3:] / jnp.sqrt(counts), jnp.inf))
        size, old = counts[label], survivors[label]
        spacing = jnp.maximum(-(-size // _LEVELS), 1)
        least = jnp.where(old > 0, old - 1, (uniforms[0] * spacing).astype(jnp.int32)) % spacing
        kept = 1 + least + spacing * jnp.arange(_LEVELS, dtype=jnp.int32)[:, None]

        joined = log_marginals(components, past[label] + jnp.pad(future, ((0, 1), (0, 0))))
        scores = joined[:-1] - joined[-1] - log_future + kept * log_odds
        scores += ratio(size, size - kept) - ratio(kept, 0) + ratio(arrivals + kept, arrivals)
        scores -= ratio(arrivals + kept - leaving, arrivals - leaving)
        assigned = ratio(arrivals + kept - 1, arrivals - 1) - ratio(kept - 1, 0)
        scores += jnp.where(arrivals > 0, assigned - jnp.log(urn.concentration), 0)
        free = (survivors == 0) | (labels == label)
        # The empty cells are all the same choice.
        vacant = jnp.where(free & (arrivals == 0), labels, capacity).min()
        allowed = free & ((arrivals > 0) | (labels == vacant)) & (kept <= size)
        scores = jnp.where(allowed, scores + jnp.log(real(spacing)), -jnp.inf)
        top = jnp.maximum(scores.max(), 0)
        chances = jnp.exp(scores - top)
        other = _pick(uniforms[1], chances.sum(0), jnp.exp(-top))
        level = kept[_pick(uniforms[2], chances[:, other], 0), 0]
        # A cell that passes on more rows than arrive in it cannot lose its link.
        stays = (arrivals[label] < leaving[label]) | jnp.isnan(top) | (size == 0)
        survivors = survivors.at[label].set(jnp.where(stays, old, level * (other < capacity)))
        other = jnp.where(stays | (other == capacity), label, other)

        order = order[jnp.where(labels == label, other, jnp.where(labels == other, label, labels))]
        past = jnp.where(survivors[:, None] > 0, past, 0) + cells[-1][order]
        return (order, survivors + cells[1][order], past), (order, survivors)

    cells = path.survivors, sizes, following(path.survivors), ahead, alone, own
    log_odds = odds.lives + log_tilts - odds.dies + following(odds.dies)
    uniforms = open_uniform(key, (len(sizes), 3 + capacity))
    # The least of these exponentials over its weight picks the cluster.
    inputs = cells, series.gaps, log_odds, uniforms.at[:, 3:].set(-jnp.log(uniforms[:, 3:]))
    start = labels, jnp.zeros_like(labels), jnp.zeros_like(own[0])
    orders, survivors = lax.scan(cross, start, inputs)[1]
    places = orders.at[jnp.arange(len(sizes))[:, None], orders].set(labels)
    return path.replace(labels=places[series.period, path.labels], survivors=survivors)


def _pick(uniform: Array, chances: Array, rest: Any) -> Array:
    """An index by `chances` [K], or K by the chance `rest`."""
    through = jnp.cumsum(chances)
    return jnp.sum(through < uniform * (through[-1] + rest), dtype=jnp.int32)
