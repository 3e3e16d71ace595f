"""The hierarchical Dirichlet process, with the groups' weights summed out (Teh et al. 2008).

A cell is one group's part of one component. Arrays of cells have the shape [K, G + 1], where the
last column holds the rows of no known group, each of which is a group by itself.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import when
from dpjax.core.numerics import epsilon
from dpjax.core.special import log_rising
from dpjax.distributions.learnable import Values
from dpjax.inference.mixtures.factors import beta_sticks
from dpjax.inference.mixtures.factors.base import (
    Factor,
    Statistics,
    Step,
    factor_for,
    over_parts,
    pooled,
)
from dpjax.weights.dependent import LOG_FLOOR
from dpjax.weights.hierarchical.base import HierarchyState
from dpjax.weights.hierarchical.dirichlet import HierarchicalDirichlet

_LEARN_EVERY, _NORMALIZINGS = 4, 4


class HierarchyFactor(Factor):
    """The top weights have Beta sticks, whose rows are the groups' tables.

    Its statistics are each cell's expected `counts`, its `log_empty` chance of having no row, and
    each component's expected `tables` [K].
    """

    def start(self, shares: Array) -> Statistics:
        cells = self._cells(shares)
        return cells | {"tables": _occupancy(cells)[0].sum(1)}

    def shares(self, log_likelihoods: Array) -> Array:
        """In proportion to the likelihood times the prior and the cell's other rows.

        That is the zero-order update (Asuncion et al. 2009); the expected log weight would shut a
        small group out of every component that it has not yet used. A row's earlier shares are
        not kept, so the equation is solved with its new ones taken out of the counts.
        """
        counts = self.statistics["counts"].at[:, -1].set(0)[:, self._groups]
        priors = jnp.exp(jnp.maximum(self._log_priors(self.statistics["tables"]), LOG_FLOOR))
        whole = priors[:, None] + counts
        odds = jax.nn.softmax(log_likelihoods + jnp.log(whole), axis=0) / whole

        def normalize(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            scaled = carry[0] * odds
            counted, alone = scaled * whole / (1 + scaled), scaled * priors[:, None]
            shares = jnp.maximum(counted, alone)
            total, slope = shares.sum(0), jnp.where(counted > alone, counted / (1 + scaled), alone)
            # Newton's method on the reciprocals, in which one component's share is linear.
            change = jnp.clip(1 - total * (1 - total) / slope.sum(0), 0.1, 10)
            return carry[0] / change, shares / total

        return lax.fori_loop(0, _NORMALIZINGS, normalize, (jnp.ones_like(odds[0]), odds))[1]

    def bound(self, shares: Array) -> Array:
        cells, tables, given = self._cells(shares), self.statistics["tables"], self.given
        log_top = beta_sticks.expected_log_weights(given._top(), tables)
        divergence = jnp.sum(tables * log_top) - beta_sticks.log_label_prior(given._top(), tables)
        seatings = _log_seatings(self._log_priors(tables), cells)[0].sum()
        return seatings - _log_arrivals(given.concentration, cells["counts"].sum(0)) - divergence

    def merge_gains(self, shares: Array, first: Array, second: Array) -> Array:
        own = self._log_priors(self.statistics["tables"])
        log_priors = jnp.where(first == second, own[first], jnp.logaddexp(own[first], own[second]))
        seatings, tables = _log_seatings(log_priors, self._cells(pooled(shares, first, second)))
        terms = seatings - tables * (log_priors - jnp.log(self.given.concentration))
        sticks = beta_sticks.stick_gains(self.given._top(), tables, first, second, len(shares))
        return over_parts(terms, first, second) + sticks

    def updated(self, step: Step) -> tuple[Values, Statistics]:
        # A small group must not take the few rows that it has in one batch for all of its rows.
        rate = jnp.minimum(step.rate, 1 / step.scale)
        cells = {
            name: (1 - rate) * self.statistics[name][step.order] + rate * step.scale * new
            for name, new in self._cells(step.shares).items()
        }

        def learn(old: tuple[Values, Array]) -> tuple[Values, Array]:
            tables = _log_seatings(self._log_priors(old[1]), cells)[1]
            return self._learned(tables, cells["counts"].sum(0)), tables

        tables = jnp.matmul(step.moves, self.statistics["tables"], precision="highest")
        due = step.may_merge | (step.number % _LEARN_EVERY == 0)
        values, tables = when(due, learn, (self.values, tables))
        return values, cells | {"tables": tables}

    def draws(self, keys: Array) -> HierarchyState:
        shapes = beta_sticks.posterior_shapes(self.given._top(), self.statistics["tables"])
        counts = self.statistics["counts"][:, :-1].T

        def draw(key: Array) -> HierarchyState:
            top_key, group_key = jax.random.split(key)
            log_top = beta_sticks.draw_log_weights(top_key, shapes)
            return self.weights._draw(group_key, self.values, log_top, None, None, counts)

        return lax.map(draw, keys)

    @property
    def _groups(self) -> Array:
        return jax.vmap(self.weights._group)(self.x)

    def _cells(self, shares: Array) -> Statistics:
        each = jnp.stack([shares.T, jnp.log1p(-jnp.minimum(shares.T, 1 - epsilon()))], axis=-1)
        counts, log_empty = jax.ops.segment_sum(each, self._groups, self.weights.num_groups + 1).T
        return {"counts": counts, "log_empty": log_empty}

    def _log_priors(self, tables: Array) -> Array:
        """The expected log of each component's weight [K] for opening a table."""
        log_top = beta_sticks.expected_log_weights(self.given._top(), tables)
        return jnp.log(self.given.concentration) + log_top

    def _learned(self, tables: Array, group_sizes: Array) -> Values:
        top = self.weights._top()
        values = {name: self.values[f"top_{name}"] for name in top.priors}
        shared = {
            f"top_{name}": new for name, new in beta_sticks.learned(top, values, tables).items()
        }

        def log_likelihood(part: HierarchicalDirichlet) -> Array:
            # Each group's change is small, where its whole term would swamp the sum in float32.
            old, change = self.given.concentration, part.concentration - self.given.concentration
            known = log_rising(old + group_sizes[:-1], change) - log_rising(old, change)
            return (tables.sum() - group_sizes[-1]) * jnp.log(
                part.concentration / old
            ) - known.sum()

        own = {name: value for name, value in self.values.items() if name not in shared}
        return shared | self.weights.given(shared).update_values(None, own, log_likelihood)


factor_for.register(HierarchicalDirichlet, lambda _: HierarchyFactor)


def _occupancy(cells: Statistics) -> tuple[Array, Array]:
    """Each cell's chance of having a row, and how many more it then has on average."""
    counts = cells["counts"]
    chances = jnp.minimum(-jnp.expm1(cells["log_empty"]), counts).at[:, -1].set(counts[:, -1])
    return chances, jnp.maximum(counts / jnp.maximum(chances, epsilon()) - 1, 0)


def _log_seatings(log_priors: Array, cells: Statistics) -> tuple[Array, Array]:
    """Each component's sum over its cells of E log a (a + 1) ... (a + n - 1), and its tables.

    The logarithm is convex in n from 1 on, so an occupied cell's mean gives a lower bound. Its
    slope in log a is the expected number of tables.
    """
    chances, others = _occupancy(cells)

    def total(log_priors: Array) -> Array:
        each = log_priors[:, None] + log_rising(jnp.exp(log_priors)[:, None] + 1, others)
        return jnp.sum(chances * each, axis=1)

    return jax.jvp(total, (log_priors,), (jnp.ones_like(log_priors),))


def _log_arrivals(concentration: Array, group_sizes: Array) -> Array:
    known = log_rising(concentration, group_sizes[:-1]).sum()
    return known + group_sizes[-1] * jnp.log(concentration)
