"""A mixture's joint density with the labels summed out, for gradient methods."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logsumexp

from dpjax.core.numerics import real
from dpjax.core.promotion import promoting
from dpjax.core.pytree import Pytree, require_size, static
from dpjax.core.status import flag_invalid
from dpjax.core.sticks import log_logit_beta
from dpjax.core.variates import open_uniform
from dpjax.data.reading import read_rows
from dpjax.data.rows import Rows, cluster_sizes
from dpjax.inference.mixtures.method import Method
from dpjax.interop.charts import chart_of, constrain_all, unconstrain_all
from dpjax.interop.sticks import log_weights_of, require_sticks
from dpjax.mixture import Mixture, named_values
from dpjax.moves.seeding import seed_labels
from dpjax.weights.base import UrnState

Position = dict[str, Any]

_MOST_TERMS = 2**27
_MOST_SEEDS = 10


@promoting
def log_density(
    model: Mixture, y: Any, x: Any = None, *, capacity: int, mask: Any = None
) -> "LogDensity":
    """The model cut to `capacity` atoms, the last of which takes all the remaining weight.

    Args:
        model: a mixture with `Dirichlet` or `PitmanYor` weights.
        y: as for `infer`, shape [rows, ...].
        x: likewise, if the components take covariates.
        capacity: the truncation level K.
        mask: as for `infer`.

    Returns:
        A `LogDensity`, which takes a position and gives one number.
    """
    Method()._require_support(model)
    require_sticks(model.weights)
    chart_of(model.components)
    capacity = require_size("capacity", capacity, low=2)
    rows, status = read_rows(model, y, x, mask)
    if len(rows) * capacity > _MOST_TERMS:
        raise ValueError(
            f"a gradient holds rows times capacity terms, which may be at most {_MOST_TERMS:,}; "
            'lower the capacity, or use infer with method="variational"'
        )
    volumes = 0.0 if model.units is None else model.units._log_volume(rows.y)
    model, log_volume = model._for_compiling(), jnp.where(rows.mask, volumes, 0).sum()
    return LogDensity(model, rows, log_volume, status | jax.jit(flag_invalid)(model), capacity)


class LogDensity(Pytree):
    """A function from a position to log p(y, position), with every constant and Jacobian.

    A position is a dict of unconstrained arrays: "sticks" [K - 1], their logits; "atoms", each
    with a leading axis of K; and the learned "weight_settings" and "component_settings".

    Attributes:
        log_volume: what the change of units takes off the density of all rows.
        status: failure flags for traced data or hyperparameters; see `dpjax.check`.
    """

    model: Mixture
    rows: Rows
    log_volume: Array
    status: Array
    capacity: int = static()

    def __call__(self, position: Position) -> Array:
        return _log_joint(self, position)

    def start(self, key: Array) -> Position:
        """A position near the data: atoms for scattered groups of rows, and weights to match."""
        return _start(self, key)

    def constrain(self, position: Position) -> dict[str, Any]:
        """A position's "log_weights" [K], "atoms" in the model's units, and learned "values".

        For many positions, `vmap` this.
        """
        return _constrained(self, position)[0]


@jax.jit
def _constrained(density: LogDensity, position: Position) -> tuple[dict[str, Any], Any, Array]:
    """What `constrain` returns, the components given their hyperparameters, and the log prior."""
    weights: Any = density.model.weights
    components, logits = density.model.components, position["sticks"]
    if jnp.shape(logits) != (density.capacity - 1,):
        raise ValueError(
            f"a position has sticks of shape [{density.capacity - 1}], as from start; "
            f"got {list(jnp.shape(logits))}. For several, use vmap"
        )
    weight_values, log_weight_values = constrain_all(weights.priors, position["weight_settings"])
    values, log_values = constrain_all(components.priors, position["component_settings"])
    shapes = weights.given(weight_values).stick_parameters(density.capacity - 1)
    given, chart = components.given(values), chart_of(components)
    atoms, log_atoms = jax.vmap(lambda free: chart.from_free(given, free))(position["atoms"])
    log_sticks, log_weights = log_logit_beta(logits, *shapes), log_weights_of(logits)
    named = named_values(UrnState(weight_values, real(0), log_weights), values)
    log_prior = log_weight_values + log_values + log_sticks.sum() + log_atoms.sum()
    return {"log_weights": log_weights, "atoms": atoms, "values": named}, given, log_prior


@jax.jit
def _log_joint(density: LogDensity, position: Position) -> Array:
    found, components, log_prior = _constrained(density, position)
    rows = density.rows

    def log_mixture(y: Any, x: Any) -> Array:
        fits = jax.vmap(lambda atom: components.log_prob(atom, y, x))(found["atoms"])
        return logsumexp(found["log_weights"] + fits)

    by_row = jax.vmap(log_mixture)(rows.y, rows.x)
    total = log_prior + jnp.where(rows.mask, by_row, 0).sum() - density.log_volume
    # A parameter that overflows gives NaN; to a sampler that is a point of no density.
    return jnp.where(density.status == 0, jnp.where(total < jnp.inf, total, -jnp.inf), jnp.nan)


@jax.jit
def _start(density: LogDensity, key: Array) -> Position:
    weights: Any = density.model.weights
    components, rows, capacity = density.model.components, density.rows, density.capacity
    seed_key, prior_key, atom_key = jax.random.split(key, 3)
    labels = seed_labels(open_uniform(seed_key, (min(capacity, _MOST_SEEDS),)), rows)
    sizes = cluster_sizes(labels, capacity)

    weight_values, values = weights.central_values(), components.central_values()
    given, chart = components.given(values), chart_of(components)
    atoms = jax.vmap(given.sample_atom)(jax.random.split(prior_key, capacity))
    atoms = given.update(atom_key, atoms, rows, labels, sizes)
    # Empty components copy occupied ones, since a vague prior's draws can overflow a gradient.
    order = jnp.argsort(-sizes)
    sources, sizes = order[jnp.arange(capacity) % jnp.sum(sizes > 0)], real(sizes[order])
    atoms = jax.tree.map(lambda leaf: leaf[sources], atoms)

    taken, left = weights.given(weight_values).stick_parameters(capacity - 1)
    later = jnp.cumsum(sizes[::-1])[::-1][1:]
    return {
        "sticks": jnp.log(taken + sizes[:-1]) - jnp.log(left + later),
        "atoms": jax.vmap(lambda atom: chart.to_free(given, atom))(atoms),
        "weight_settings": unconstrain_all(weights.priors, weight_values),
        "component_settings": unconstrain_all(components.priors, values),
    }
