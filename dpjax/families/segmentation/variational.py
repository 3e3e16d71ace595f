"""Variational Bayes for layers of thresholded fields (Sudderth and Jordan 2008).

Fields' values and thresholds have independent normal factors. Those of the atoms and of the
categories' weights are conjugate, so at their optimum they leave marginal likelihoods of expected
counts. In units of each point's noise, a field's covariance is I + A'A for the design's rows A.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.scipy.special import betaln

from dpjax.core.compiling import tuned_jit
from dpjax.core.normal import normal_cdf
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, Requirement, is_concrete, require_size, static
from dpjax.core.special import matmul
from dpjax.core.triangles import cholesky, solve_lower
from dpjax.core.variates import open_uniform
from dpjax.families.segmentation.categories import grouped, log_stick_evidence
from dpjax.families.segmentation.model import Layered, Segmentation
from dpjax.weights.probit_layers import layer_signs, log_threshold_tilt

_NODES, _SHARES = np.polynomial.hermite_e.hermegauss(24)
_SURE = 7.0
_LLOYD_ROUNDS, _IMITATING_STEPS = 8, 30


class Factors(NamedTuple):
    """For J scenes of K layers and N points.

    Attributes:
        sticks: the threshold's mean and then normals e, shape [J, K - 1, S].
        offsets: c, shape [J, K - 1, N]. The field's mean is A'e + c, which conditions the problem
            far better than free means do.
        log_variances, log_spreads: the fields' [J, K - 1, N] and the thresholds' [J, K - 1].
        logits: of each layer's category, shape [J, K, J K]; None if none are shared.
    """

    sticks: Array
    offsets: Array
    log_variances: Array
    log_spreads: Array
    logits: Array | None


class LayerState(NamedTuple):
    """The factors, the optimizer's state, and what the bound needs of the fields' covariance."""

    factors: Factors
    optimizer: Any
    precisions: Array
    log_determinants: Array


class LayerVariational(Pytree):
    """Adam on the evidence bound of a `Segmentation`, from several starts at once.

    Args:
        capacity: the layers of a scene. The last takes every point that reaches it.
        num_restarts: the starts, of which the best is kept.
        num_steps, learning_rate: Adam's, for each start.
    """

    capacity: int = static(default=16)
    num_restarts: int = static(default=4)
    num_steps: int = static(default=250)
    learning_rate: Any = 0.1

    def __post_init__(self) -> None:
        require_size("capacity", self.capacity, 2, 256)
        require_size("num_restarts", self.num_restarts, high=256)
        require_size("num_steps", self.num_steps)
        self._make_real("learning_rate")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield (
            (self.learning_rate > 0) & (self.learning_rate <= 1),
            "learning_rate must be in (0, 1]",
        )

    def init(self, key: Array, model: Segmentation, data: Layered) -> LayerState:
        """One start, for `data = model._read(y, x)`."""
        return tuned_jit(_init, is_concrete(self, key, model, data))(self, key, model, data)

    def step(
        self, state: LayerState, model: Segmentation, data: Layered
    ) -> tuple[LayerState, Array]:
        """The state after one step, and the bound before it."""
        return tuned_jit(_step, is_concrete(self, state, model, data))(self, state, model, data)


def responsibilities(factors: Factors, data: Layered) -> Array:
    """Shape [J, K, N]."""
    means = matmul(factors.sticks, data.design) + factors.offsets
    by_threshold = jnp.exp(factors.log_spreads)[..., None] * data.design[:, :1] ** 2
    scores = means * lax.rsqrt(jnp.exp(factors.log_variances) + by_threshold)
    passed = normal_cdf(-jnp.clip(scores, -_SURE, _SURE))
    earlier = jnp.tri(means.shape[1] + 1, means.shape[1], -1, dtype=means.dtype)
    reached = jnp.exp(jnp.matmul(earlier, jnp.log(passed), precision="highest"))
    return reached * (1 - jnp.pad(passed, ((0, 0), (0, 1), (0, 0)))) * data.present[:, None]


def divergences(state: LayerState, model: Segmentation, data: Layered) -> Array:
    """Of each scene's fields and thresholds from their prior [J], or a little more.

    |e|^2 + |c|^2 is at least the mean's quadratic form, and equals it at any optimum.
    """
    sticks, offsets, log_variances, log_spreads, _ = state.factors
    by_point = state.precisions[:, None] * jnp.exp(log_variances) + offsets**2 - log_variances - 1
    fields = jnp.sum(by_point * data.present[:, None], -1) + state.log_determinants[:, None]
    normals = jnp.sum(sticks**2, -1) + jnp.exp(log_spreads) - log_spreads - 1
    taken, passed = model.weights.stick_parameters(sticks.shape[1])
    nodes = sticks[..., 0] + real(_NODES)[:, None, None] * jnp.exp(log_spreads / 2)
    tilts = jnp.tensordot(
        real(_SHARES / _SHARES.sum()),
        log_threshold_tilt(nodes, taken, passed),
        1,
        precision="highest",
    )
    return jnp.sum((fields + normals) / 2 - tilts + betaln(taken, passed), 1)


def bounds(state: LayerState, model: Segmentation, data: Layered) -> Array:
    """Terms [J] that add up to the bound. Without shared categories they are the scenes' own."""
    totals = jnp.matmul(responsibilities(state.factors, data), data.statistics, precision="highest")
    log_marginals, shared = jax.vmap(jax.vmap(model._log_marginal)), real(0)
    if state.factors.logits is not None:
        assert model.categories is not None
        logs = jax.nn.log_softmax(state.factors.logits)
        shares = jnp.exp(logs)
        totals = jnp.einsum("jkc,jkt->ct", shares, totals, precision="highest").reshape(
            totals.shape
        )
        shared = log_stick_evidence(model.categories, shares.sum((0, 1))) - jnp.sum(shares * logs)
    return log_marginals(totals).sum(1) - divergences(state, model, data) + shared / len(totals)


def fitted(
    method: LayerVariational, key: Array, model: Segmentation, data: Layered
) -> tuple[Array, Array, Array]:
    """Responsibilities [J, K, N], categories [J, K] and the bound, from each scene's best start."""

    def optimized(state: LayerState, model: Segmentation, data: Layered) -> tuple[Factors, Array]:
        def step(index: Array, state: LayerState) -> LayerState:
            rate = method.learning_rate * jnp.minimum(3 - 3 * index / method.num_steps, 1)
            return _step(method.replace(learning_rate=rate), state, model, data)[0]

        state = lax.fori_loop(0, method.num_steps, step, state)
        return state.factors, bounds(state, model, data)

    def of_scene(inputs: Any) -> Any:
        key, *parts = inputs
        one, apart = (
            Layered._make([*(part[None] for part in parts), data.status]),
            model.replace(categories=None),
        )
        found, scores = jax.vmap(lambda key: optimized(_init(method, key, apart, one), apart, one))(
            jax.random.split(key, method.num_restarts)
        )
        best = jnp.nanargmax(scores[:, 0])
        return jax.tree.map(lambda leaf: leaf[best, 0], (found, scores))

    factors, scores = lax.map(of_scene, (jax.random.split(key, len(data.design)), *data[:3]))
    categories = jnp.arange(len(scores) * method.capacity).reshape(len(scores), -1)
    if model.categories is not None:
        factors, scores = optimized(_state(factors, model, data), model, data)
        assert factors.logits is not None
        categories = factors.logits.argmax(-1)
    return responsibilities(factors, data), categories, scores.sum()


def _step(
    method: LayerVariational, state: LayerState, model: Segmentation, data: Layered
) -> tuple[LayerState, Array]:
    def loss(factors: Factors) -> Array:
        return -bounds(state._replace(factors=factors), model, data).sum()

    value, gradient = jax.value_and_grad(loss)(state.factors)
    updates, optimizer = _adam(method.learning_rate).update(gradient, state.optimizer)
    factors = optax.apply_updates(state.factors, updates)
    return state._replace(factors=factors, optimizer=optimizer), -value


def _adam(rate: Any) -> Any:
    # Gradients shrink a hundredfold as boundaries settle, so their scale must soon be forgotten.
    return optax.adam(rate, b1=0.8, b2=0.95)


def _init(method: LayerVariational, key: Array, model: Segmentation, data: Layered) -> LayerState:
    keys = jax.random.split(key, len(data.design))
    sticks = jax.vmap(_first_sticks, (None, 0, 0, 0))(jnp.arange(method.capacity), keys, *data[1:3])
    zeros = jnp.zeros((*sticks.shape[:2], data.present.shape[1]), float)
    return _state(Factors(sticks, zeros, zeros, zeros[..., 0] - 4, None), model, data)


def _state(factors: Factors, model: Segmentation, data: Layered) -> LayerState:
    if model.categories is not None:
        factors = factors._replace(logits=_first_logits(factors, model, data))
    rows = data.design[:, 1:]
    root = cholesky(jnp.eye(rows.shape[1]) + jnp.matmul(rows, rows.mT, precision="highest"))
    precisions = jnp.maximum(1 - jnp.sum(solve_lower(root, rows) ** 2, 1), 1e-6)
    log_determinants = 2 * jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum(1)
    return LayerState(factors, _adam(0.0).init(factors), precisions, log_determinants)


def _first_sticks(layers: Array, key: Array, design: Array, present: Array) -> Array:
    """Sticks that cut a scene into compact cells, by k-means on the loadings; largest first."""
    uniforms = open_uniform(key, (len(present) + 1,))
    points = (design[1:] * lax.rsqrt(jnp.sum(design[1:] ** 2, 0) + 1e-12)).T
    seeds = jnp.argsort(jnp.where(present, uniforms[1:], 2))[layers % present.sum()]
    wanted = layers < len(layers) * (1 + uniforms[0]) / 2

    def assigned(centres: Array) -> Array:
        distances = jnp.sum(centres**2, 1) - 2 * matmul(points, centres.T)
        return (jnp.where(wanted, distances, jnp.inf).argmin(1) == layers[:, None]) * real(present)

    def recentred(_: int, members: Array) -> Array:
        return assigned(matmul(members, points) / jnp.maximum(members.sum(1, keepdims=True), 1))

    members = lax.fori_loop(0, _LLOYD_ROUNDS, recentred, assigned(points[seeds]))
    labels = jnp.where(present, members[jnp.argsort(-members.sum(1))].argmax(0), -1)
    signs, adam = layer_signs(labels, len(layers) - 1), _adam(0.15)

    def imitate(_: int, carry: Any) -> Any:
        # The gradient of a logistic regression on the signs, with a unit normal prior.
        pulls = signs * jax.nn.sigmoid(-signs * matmul(carry[0], design))
        updates, optimizer = adam.update(carry[0] - matmul(pulls, design.T), carry[1])
        return carry[0] + updates, optimizer

    start = jnp.zeros((len(signs), len(design)), float)
    return lax.fori_loop(0, _IMITATING_STEPS, imitate, (start, adam.init(start)))[0]


def _first_logits(factors: Factors, model: Segmentation, data: Layered) -> Array:
    """Greedy categories, commonest first. Layers that hold next to nothing stay undecided."""
    shares = responsibilities(factors, data)
    used = shares.sum(-1).ravel() > 0.5
    categories = grouped(model, matmul(shares, data.statistics).reshape(len(used), -1), used)
    counts = jnp.zeros(len(used), float).at[categories].add(used)
    ranks = jnp.argsort(jnp.argsort(-counts))[categories]
    logits = jnp.where(
        used[:, None], 20 * jax.nn.one_hot(ranks, len(used)), -real(jnp.arange(len(used)))
    )
    return logits.reshape(*shares.shape[:2], -1)
