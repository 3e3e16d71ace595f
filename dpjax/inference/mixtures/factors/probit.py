"""A normal factor for each probit stick, fitted by natural gradients (Khan and Lin 2017).

There is a layer for each of the K components, though the last takes whatever reaches it. A stick
has S numbers. A threshold's prior is a unit normal times powers of Phi(b) and Phi(-b), so it counts
as one more row, whose margin is the threshold; arrays of margins have the shape [K, N + 1].
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.scipy.special import gammaln

from dpjax.core.lanes import when
from dpjax.core.normal import log_normal_tails
from dpjax.core.numerics import epsilon, real
from dpjax.core.special import log_rising
from dpjax.core.triangles import cholesky, invert_lower, packing, solve_lower
from dpjax.distributions.learnable import Values, constrain, unconstrain
from dpjax.inference.mixtures.factors.base import (
    MERGE_EVERY,
    Factor,
    Statistics,
    Step,
    factor_for,
    over_parts,
    pooled,
)
from dpjax.weights.pitman_yor import PitmanYor
from dpjax.weights.probit import ProbitSticks
from dpjax.weights.probit_layers import mean_margins
from dpjax.weights.sticks import StickState

_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(4)
_FIRST_FITS, _SPACING, _TURNS_A_ROUND = 4, 0.3, 4

_MOST_RATE = 0.5
"""Whole steps swing to and fro where a stick takes all of its rows, or none."""


class Margins(NamedTuple):
    """The margins' means, and the means of log Phi(margin) and log Phi(-margin).

    Attributes:
        logs, slopes, bends: those two, their first derivatives and minus their second, each as a
            pair of arrays.
    """

    means: Array
    logs: tuple[Array, Array]
    slopes: tuple[Array, Array]
    bends: tuple[Array, Array]


class Sites(NamedTuple):
    """The log likelihood of each margin as a parabola about its present mean."""

    means: Array
    slopes: Array
    bends: Array


class ProbitFactor(Factor):
    """Its statistics are the sticks' `mean` [K, S] and `precision` [K, S, S]."""

    def start(self, shares: Array) -> Statistics:
        design = self._design(self.values)

        def refit(_: Array, statistics: Statistics) -> Statistics:
            sites = self._sites(_margins(statistics, design), shares)
            return _refitted(statistics, design, sites, real(1))[0]

        mean = jnp.zeros((len(shares), len(design)), float)
        precision = jnp.tile(len(self.x) * jnp.eye(len(design), dtype=float), (len(shares), 1, 1))
        return lax.fori_loop(0, _FIRST_FITS, refit, {"mean": mean, "precision": precision})

    def log_weights(self) -> Array:
        taken, passed = (each[:-1, :-1] for each in self._margins.logs)
        earlier = jnp.tri(len(taken) + 1, len(taken), -1, dtype=taken.dtype)
        return jnp.pad(taken, ((0, 1), (0, 0))) + jnp.matmul(earlier, passed, precision="highest")

    def bound(self, shares: Array) -> Array:
        mean, root = self.statistics["mean"][:-1], cholesky(self.statistics["precision"][:-1])
        divergence = (jnp.sum(invert_lower(root) ** 2) + jnp.sum(mean**2) - mean.size) / 2
        divergence += _log_determinants(root).sum()
        tilts = _log_tilts(self.given._urn, self._margins).sum()
        return jnp.sum(shares * self.log_weights()) + tilts - divergence

    def merge_gains(self, shares: Array, first: Array, second: Array) -> Array:
        """As if one stick could take just what the two did; to refit them all would be too dear."""
        own = self.log_weights()
        both = jnp.logaddexp(own[first], own[second])
        log_weights = jnp.where((first == second)[:, None], own[first], both)
        return over_parts(
            jnp.sum(pooled(shares, first, second) * log_weights, axis=1), first, second
        )

    def order(self, sizes: Array) -> Array:
        """A field is shaped by those before it, so only the empty components move, to the end."""
        return jnp.argsort(sizes < 0.5, stable=True)

    def updated(self, step: Step) -> tuple[Values, Statistics]:
        old, margins = jax.tree.map(lambda leaf: leaf[step.order], (self.statistics, self._margins))
        sites = self._sites(margins, step.scale * step.shares)

        def learn(values: Values) -> Values:
            urn, reached = self.weights._urn, step.sizes[:-1] >= 0.5
            own = urn.update_values(
                None,
                {name: values[name] for name in urn.priors},
                lambda urn: jnp.where(reached, _log_tilts(urn, margins), 0).sum(),
            )
            return values | own | self._field_values(old, sites, step)

        # Later batches add to the precision, which means nothing under another basis.
        values = when(step.may_merge, learn, self.values)
        rate = jnp.minimum(step.rate, _MOST_RATE)
        return values, _refitted(old, self._design(values), sites, rate)[0]

    def draws(self, keys: Array) -> StickState:
        mean, root = self.statistics["mean"][:-1], cholesky(self.statistics["precision"][:-1])
        noise = jax.vmap(lambda key: jax.random.normal(key, mean.shape))(keys)
        sticks = mean + jnp.einsum("dki,kij->dkj", noise, invert_lower(root), precision="highest")
        return jax.vmap(lambda each: self.weights._state_of(self.values, each))(sticks)

    def _design(self, values: Values) -> Array:
        """Shape [S, N + 1]."""
        given = self.weights.given(values)
        design = given._design(given.prepared(), self.x)
        return jnp.pad(design, ((0, 0), (0, 1))).at[0, -1].set(1)

    @functools.cached_property
    def _margins(self) -> Margins:
        return _margins(self.statistics, self._design(self.values))

    def _sites(self, margins: Margins, shares: Array) -> Sites:
        count = len(shares)
        later = jnp.matmul(jnp.tri(count, k=-1, dtype=shares.dtype).T, shares, precision="highest")
        is_stick = (jnp.arange(count) < count - 1)[:, None]
        taken, passed = (
            jnp.where(is_stick, jnp.column_stack([rows, prior - 1]), 0)
            for rows, prior in zip(
                (shares, later), self.given._urn.stick_parameters(count), strict=True
            )
        )
        slopes, bends = (
            taken * pair[0] + passed * pair[1] for pair in (margins.slopes, margins.bends)
        )
        # A prior with a pole bends the other way, and must not cancel the unit normal.
        return Sites(margins.means, slopes, jnp.maximum(bends, -0.9))

    def _field_values(self, old: Statistics, sites: Sites, step: Step) -> Values:
        """Some of the length scales and the nugget, each moved to the top of a parabola.

        The target is the sites' evidence, in which the sticks follow the basis as it changes.
        """
        priors = {
            name: prior
            for name, prior in self.weights.priors.items()
            if name not in self.weights._urn.priors
        }
        if not priors:
            return {}
        start, unravel = ravel_pytree(
            {name: unconstrain(prior, self.values[name]) for name, prior in priors.items()}
        )

        def constrained(free: Array) -> tuple[Values, Any]:
            pairs = {name: constrain(priors[name], z) for name, z in unravel(free).items()}
            log_prior = sum(density for _, density in pairs.values())
            return {name: value for name, (value, _) in pairs.items()}, log_prior

        def log_target(free: Array) -> Array:
            values, log_prior = constrained(free)
            design = self._design(self.values | values)
            return log_prior + _refitted(old, design, sites, real(1))[1]

        count = math.ceil(len(start) / _TURNS_A_ROUND)

        def move(index: Array, free: Array) -> Array:
            chosen = (step.number // MERGE_EVERY * count + index) % len(free)
            offset = _SPACING * (jnp.arange(len(free)) == chosen)
            below, here, above = lax.map(
                log_target, jnp.stack([free - offset, free, free + offset])
            )
            top = (above - below) / (2 * jnp.maximum(2 * here - above - below, epsilon()))
            return free + jnp.where(jnp.isfinite(top), jnp.clip(top, -1, 1), 0) * offset

        return constrained(lax.fori_loop(0, count, move, start))[0]


factor_for.register(ProbitSticks, lambda _: ProbitFactor)


def _products(design: Array) -> Array:
    """The distinct products of each row's S numbers, shape [S (S + 1) / 2, N + 1]."""
    first, second, _ = packing(len(design))
    return design[first] * design[second]


def _margins(statistics: Statistics, design: Array) -> Margins:
    """By Gauss-Hermite quadrature."""
    first, second, _ = packing(len(design))
    whitener = invert_lower(cholesky(statistics["precision"]))
    covariance = jnp.matmul(whitener.mT, whitener, precision="highest")[:, first, second]
    covariance = jnp.where(first == second, covariance, 2 * covariance)
    variances = jnp.matmul(covariance, _products(design), precision="highest")
    means, spreads = mean_margins(statistics["mean"], design), jnp.sqrt(jnp.maximum(variances, 0))

    def add(sums: Any, node: tuple[Array, Array]) -> tuple[Any, None]:
        margins = means + node[0] * spreads
        logs = log_normal_tails(margins)
        up, down = (jnp.exp(-(margins**2 + math.log(2 * math.pi)) / 2 - each) for each in logs)
        bends = jnp.clip(up * (up + margins), 0, 1), jnp.clip(down * (down - margins), 0, 1)
        return jax.tree.map(
            lambda old, new: old + node[1] * new, sums, (logs, (up, -down), bends)
        ), None

    zeros = ((jnp.zeros_like(means),) * 2,) * 3
    return Margins(means, *lax.scan(add, zeros, (real(_NODES), real(_MASSES / _MASSES.sum())))[0])


def _refitted(
    old: Statistics, design: Array, sites: Sites, rate: Array
) -> tuple[Statistics, Array]:
    """The sticks after a natural-gradient step; and, at a rate of 1, the sites' log evidence."""
    size, places = len(design), packing(len(design))[2]
    gram = jnp.matmul(sites.bends, _products(design).T, precision="highest")[:, places]
    # A smooth field is collinear with the threshold, and rounding must not outweigh the prior.
    fresh = gram + jnp.eye(size, dtype=float) * (1 + 4 * size * epsilon() * jnp.abs(gram))
    precision = (1 - rate) * old["precision"] + rate * fresh
    shifts = mean_margins(old["mean"], design) - sites.means
    # A new basis shifts the margins, and that is undone in full.
    score = jnp.matmul(rate * sites.slopes - sites.bends * shifts, design.T, precision="highest")
    root = cholesky(precision)
    whitened = solve_lower(root, score - rate * old["mean"])
    mean = old["mean"] + solve_lower(root, whitened, transposed=True)
    shifts = mean_margins(mean, design) - sites.means
    evidence = jnp.sum(shifts * (sites.slopes - sites.bends * shifts / 2)) - jnp.sum(mean**2) / 2
    return {"mean": mean, "precision": precision}, evidence - _log_determinants(root).sum()


def _log_determinants(roots: Array) -> Array:
    return jnp.log(jnp.diagonal(roots, axis1=1, axis2=2)).sum(1)


def _log_tilts(urn: PitmanYor, margins: Margins) -> Array:
    """The expected log of each threshold's prior [K - 1] over the unit normal."""
    below, above = (each[:-1, -1] for each in margins.logs)
    taken, passed = urn.stick_parameters(len(below))
    return (taken - 1) * below + (passed - 1) * above + log_rising(passed, taken) - gammaln(taken)
