"""A program with subjects' own parameters: integrated out for a new subject, or given."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp, ndtri

from dpjax.components.base import Atom, Components
from dpjax.components.program.planned import Planned
from dpjax.components.subjects import BySubject, by_subject
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement
from dpjax.core.special import times
from dpjax.core.triangles import forced_cholesky, invert_lower
from dpjax.data.rows import Rows
from dpjax.data.subjects import Panel
from dpjax.distributions.charts import Chart
from dpjax.distributions.learnable import Values

_NEWTON_STEPS, _LONGEST_STEP = 8, 4.0
_NODES = {1: 9, 2: 5, 3: 3}
"""Gauss-Hermite nodes along each axis, by the number of a subject's entries."""

_POINTS = 32


class Marginal(Planned):
    """A program's rows for a new subject."""

    _is_saved: ClassVar = False

    def log_prob(self, atom: Atom, y: Any, x: Any) -> Array:
        def log_joint(scores: Array) -> Array:
            own, _, log_prior = self.from_scores("subject", scores[0], self.values | atom, x)
            return (log_prior + self.row(self.values | atom | own, x).log_prob(y))[None]

        return log_integrals(log_joint, 1, self.plan.size("subject"))[0]

    def sample(self, key: Array, atom: Atom, x: Any) -> Any:
        own_key, row_key = jax.random.split(key)
        return super().sample(
            row_key, atom | self.drawn("subject", own_key, self.values | atom, x), x
        )

    def cdf(self, atom: Atom, y: Array, x: Any) -> Array:
        return self._averaged(atom, x, lambda known: self.row(known, x).cdf(y))

    def expectation(self, atom: Atom, x: Any) -> Array:
        return self._averaged(atom, x, lambda known: self.row(known, x).mean)

    def _requirements_without_subjects(self) -> Iterable[Requirement]:
        name = self.plan.at("subject")[0].name
        remedy = "pass subjects= with each row's id, or range(len(y)) for one subject a row"
        yield False, f"the program draws {name!r} for each subject; {remedy}"

    def of_subject(self, subject: Array) -> Planned:
        """For a fitted subject, if the values hold every subject's parameters [S, ...]."""
        own = {
            site.name: jnp.asarray(self.values[site.name])[subject]
            for site in self.plan.at("subject")
        }
        return Planned(self.function, self.plan, self.values | own)

    def _averaged(self, atom: Atom, x: Any, function: Callable[[Values], Array]) -> Array:
        """The mean over a subject's prior, by randomized quasi-Monte Carlo.

        Fixed nodes would make a sharp likelihood's CDF a staircase, and lose its tails. The points
        are shifted by a hash of the atom, so the errors average out over the posterior draws.
        """
        known, size = self.values | atom, self.plan.size("subject")
        seed = lax.stop_gradient(sum(jnp.sum(leaf) for leaf in atom.values()))
        key = jax.random.key(lax.bitcast_convert_type(jnp.float32(seed), jnp.uint32))
        uniforms = (real(_lattice(_POINTS // 2, size)) + jax.random.uniform(key, (size,))) % 1
        uniforms = jnp.clip(jnp.concatenate([uniforms, 1 - uniforms]), 1e-7, 1 - 1e-7)
        normal = self.visit(
            "subject", known, x, lambda site, prior: (site.placeholder(), Chart(prior).is_normal)
        )[1]

        def at(uniforms: Array, key: Array) -> tuple[Values, Array]:
            if all(normal.values()):
                return self.from_scores("subject", ndtri(uniforms), known, x)[0], real(0)
            if size > 1:
                return self.drawn("subject", key, known, x), real(0)
            # Weights against Cauchy scores are bounded, however heavy the prior's tails are.
            scores = jnp.tan(jnp.pi * (uniforms - 0.5))
            own, _, log_prior = self.from_scores("subject", scores, known, x)
            return own, jnp.nan_to_num(log_prior, nan=-jnp.inf) + jnp.log1p(scores**2).sum()

        points, log_weights = jax.vmap(at)(uniforms, jax.random.split(key, _POINTS))
        values, weights = (
            jax.vmap(lambda own: function(known | own))(points),
            jax.nn.softmax(log_weights),
        )
        return jnp.where(weights > 0, values.T * weights, 0).sum(-1).T


class ProgramBySubject(BySubject):
    """Subjects given their own parameters, whose prior is then part of a cluster's likelihood."""

    _is_saved: ClassVar = False

    def of_subject(self, subject: Array) -> Components:
        return self.inner.of_subject(subject)

    def log_own_prior(self, atom: Atom, subject: Array, x: Any) -> Array:
        return self.inner.log_density("subject", self.inner.of_subject(subject).values | atom, x)

    def draw_own_values(self, key: Array, atoms: Atom, x: Any) -> Values:
        def one(key: Array, atom: Atom, x: Any) -> Values:
            return self.inner.drawn("subject", key, self.inner.values | atom, x)

        return jax.vmap(one)(jax.random.split(key, len(self.panel.subjects)), atoms, x)

    def log_marginals(self, atom: Atom, units: Rows) -> Array:
        program, known = self.inner, self.inner.values | atom

        def log_joint(scores: Array) -> Array:
            own, _, log_prior = jax.vmap(lambda z, x: program.from_scores("subject", z, known, x))(
                scores, units.x
            )
            fits = self.panel.each(lambda own, y, x: program.row(known | own, x).log_prob(y), own)
            return log_prior + self.panel.totals(fits)

        return log_integrals(log_joint, len(units), program.plan.size("subject"))


@by_subject.register(Marginal)
def _by_subject(components: Marginal, panel: Panel) -> BySubject:
    return ProgramBySubject(components, panel)


def log_integrals(log_joint: Callable[[Array], Array], count: int, size: int) -> Array:
    """Integrals [S] over scores [S, U], by adaptive quadrature (Pinheiro and Bates 1995).

    They are exact if the integrands are normal. Entry s of `log_joint` may read row s alone.
    """

    def local(scores: Array) -> tuple[Array, Array, Array]:
        def slopes(shift: Array) -> tuple[Array, tuple[Array, Array]]:
            values, pull = jax.vjp(log_joint, scores + shift)
            (gradient,) = pull(jnp.ones_like(values))
            return gradient, (values, gradient)

        hessians, (values, gradient) = jax.jacfwd(slopes, has_aux=True)(jnp.zeros(size))
        # The prior alone has about unit curvature, so far less means a point of inflection.
        roots = jax.vmap(lambda each: invert_lower(forced_cholesky(-each, 0.25)).T)(hessians)
        steps = jax.vmap(lambda root, slope: times(root, times(root.T, slope)))(roots, gradient)
        return values, steps, roots

    def improve(_: int, carry: Any) -> Any:
        (best, value, step, root), length = carry
        point = best + length[:, None] * step
        new = point, *local(point)
        is_better = (new[1] >= value) & jnp.isfinite(new[2]).all(1)
        pairs = zip(new, (best, value, step, root), strict=True)
        kept = tuple(jnp.where(is_better, first.T, second.T).T for first, second in pairs)
        longest = _LONGEST_STEP / jnp.maximum(jnp.abs(kept[2]).max(1), _LONGEST_STEP)
        return kept, jnp.where(is_better, longest, length / 3)

    zeros, unit = jnp.zeros((count, size)), jnp.broadcast_to(jnp.eye(size), (count, size, size))
    start = (zeros, jnp.full(count, -jnp.inf, float), zeros, unit), jnp.ones(count)
    (best, _, step, root), length = lax.stop_gradient(
        lax.fori_loop(0, _NEWTON_STEPS, improve, start)
    )
    mode, (nodes, log_weights) = best + length[:, None] * step, map(real, _rule(size))
    terms = lax.map(lambda node: log_joint(mode + times(root, node)), nodes)
    log_volume = jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum(1)
    terms = jnp.where(jnp.isnan(terms), -jnp.inf, terms)
    return logsumexp(terms + log_weights[:, None], axis=0) + log_volume


def _rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes [Q, U] and log weights [Q] for integrands that resemble the standard normal."""
    if size in _NODES:
        points, weights = np.polynomial.hermite_e.hermegauss(_NODES[size])
        grid = np.indices([len(points)] * size).reshape(size, -1).T
        nodes, log_weights = points[grid], np.log(weights[grid]).sum(1)
    else:
        half = np.random.default_rng(0).normal(size=(max(_POINTS, 2 * size), size))
        half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
        nodes = np.concatenate([half, -half])
        log_weights = np.full(len(nodes), size * np.log(2 * np.pi) / 2 - np.log(len(nodes)))
    return nodes, log_weights + np.sum(nodes**2, 1) / 2


def _lattice(count: int, size: int) -> np.ndarray:
    """Points that spread evenly over the unit cube: in strata, then by irrational steps."""
    steps = np.append(1 / count, np.sqrt(np.arange(2, size + 1) * np.pi) % 1)
    return np.arange(count)[:, None] * steps % 1
