"""The Gibbs sampler over an urn's whole history."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import when
from dpjax.core.numerics import real
from dpjax.core.special import log_rising
from dpjax.distributions.learnable import Values, constrain, lattice_update, unconstrain
from dpjax.families.urn import moves, paths
from dpjax.families.urn.chains import UrnChain
from dpjax.families.urn.model import PolyaUrn
from dpjax.families.urn.paths import UrnPath
from dpjax.families.urn.series import Series
from dpjax.moves.walking import walk

_AGES, _SHIFTS, _COMPONENTS_EVERY = 3, 2, 3


class UrnGibbs(UrnChain):
    """A Markov chain on the rows' clusters and the survivors at every time, for uniform deletion.

    A sweep reassigns the rows given the atoms, moves the survivors, splits and merges clusters in
    time with the atoms integrated out, and draws the hyperparameters. It costs about K (N + T).

    Args:
        capacity: the components for clusters alive at once; `overflow` is the share of times with
            none vacant, or of the rows at those times if that is more.
    """

    _default_sizes: ClassVar = 4, 500, 250, 10

    def _require_support(self, model: PolyaUrn) -> None:
        if model.weights.size_biased is not None:
            raise ValueError("size-biased deletion needs inference.ParticleMetropolis or Particle")

    def _step(
        self, key: Array, path: UrnPath, model: PolyaUrn, series: Series
    ) -> tuple[UrnPath, Array]:
        keys, capacity = jax.random.split(key, 6), path.survivors.shape[1]
        urn = model.weights.given(path.values)
        components = model.components.given(path.component_values)
        atoms = paths.sample_atoms(keys[0], components, series, path)
        sizes = paths.cell_sizes(series, path.labels, capacity)
        labels, sizes = moves.reassign(keys[1], urn, components, series, path, sizes, atoms)

        path, log_tilts = lax.scan(
            lambda path, key: _age(key, path, model, series, sizes),
            path.replace(labels=labels),
            jax.random.split(keys[2], _AGES),
        )
        urn = model.weights.given(path.values)
        path = moves.relink(keys[3], urn, components, series, path, sizes, log_tilts[-1])

        alive = path.survivors + paths.cell_sizes(series, path.labels, capacity) > 0
        born = alive & (path.survivors == 0)

        def log_partition(concentration: Array) -> Array:
            totals = log_rising(path.survivors.sum(1) + concentration, series.batch)
            return born.sum() * jnp.log(concentration) - totals.sum()

        spread = 1 / jnp.sqrt(born.sum())
        path = _redrawn(keys[4], path, model, "concentration", log_partition, spread)
        if model.components.priors:
            values = when(
                path.sweep % _COMPONENTS_EVERY == 0,
                lambda _: _component_values(keys[5], path, model, series, born),
                path.component_values,
            )
            path = path.replace(component_values=values)
        full = real(alive.all(1))
        return path, jnp.maximum(full.mean(), jnp.sum(full * series.batch) / series.batch.sum())


def _age(
    key: Array, path: UrnPath, model: PolyaUrn, series: Series, sizes: Array
) -> tuple[UrnPath, Array]:
    """New tilts, survivors and survival. The last two hold each other back, so this is repeated."""
    tilt_key, shift_key, value_key = jax.random.split(key, 3)
    urn = model.weights.given(path.values)
    log_tilts = moves.draw_log_tilts(tilt_key, urn, series, path.survivors)
    odds = moves.odds_of(urn, series)
    survivors, _ = lax.scan(
        lambda old, key: (moves.shift(key, series, odds, log_tilts, sizes, old), None),
        path.survivors,
        jax.random.split(shift_key, _SHIFTS),
    )
    totals = survivors.sum(1)
    lived, died = real(totals[1:]), real((totals + series.batch)[:-1] - totals[1:])

    def log_deleting(survival: Array) -> Array:
        new = moves.odds_of(urn.replace(survival=survival), series)
        # Differences keep their digits in float32 over millions of rows.
        return jnp.sum(lived * (new.lives - odds.lives)[1:] + died * (new.dies - odds.dies)[1:])

    spread = jnp.sqrt(1 / (1 + lived.sum()) + 1 / (1 + died.sum()))
    path = path.replace(survivors=survivors)
    return _redrawn(value_key, path, model, "survival", log_deleting, spread), log_tilts


def _redrawn(
    key: Array,
    path: UrnPath,
    model: PolyaUrn,
    name: str,
    log_likelihood: Callable[[Array], Array],
    spread: Array,
) -> UrnPath:
    """With one of the urn's hyperparameters redrawn, given its rough `spread` on a log scale."""
    if (prior := model.weights.priors.get(name)) is None:
        return path

    def log_target(free: Array) -> Array:
        value, log_prior = constrain(prior, free)
        return log_prior + log_likelihood(value)

    spacings: Any = (0.7 * spread,)
    free = lattice_update(key, unconstrain(prior, path.values[name]), log_target, spacings)
    return path.replace(values=path.values | {name: constrain(prior, free)[0]})


def _component_values(
    key: Array, path: UrnPath, model: PolyaUrn, series: Series, born: Array
) -> Values:
    def evaluate(values: Values) -> tuple[Array, None]:
        components = model.components.given(values)
        _, ahead = paths.futures(components, series, path)
        each = jax.vmap(paths.log_marginals, (None, 0))(components, ahead)
        return jnp.where(born, each, 0).sum(), None

    priors = model.components.priors
    return walk(key, priors, path.component_values, evaluate, (), 0.05, 2 * len(priors))[0]
