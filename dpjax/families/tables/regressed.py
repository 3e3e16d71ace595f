"""Predictions from a fitted regression."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax import components
from dpjax.families.tables.digest import Digest, gathered
from dpjax.families.tables.intervals import normal_quantile
from dpjax.families.tables.normals import Normals, batches, generator
from dpjax.families.tables.roles import Observed
from dpjax.mixture import Mixture
from dpjax.posterior.fit import Fit

_MOST_DRAWS, _MOST_TERMS, _BATCH = 400, 2**26, 128


class RegressionPredictor:
    """Predictions from a fit of a `RegressionLayout`, a batch of rows at a time."""

    def __init__(self, layout: Any, fit: Fit, num_rows: int) -> None:
        self.layout, self.model = layout, fit._bare
        self.digest = Digest.of(fit, _MOST_DRAWS, _MOST_TERMS / max(num_rows, 1))
        self._on_device = jax.device_put(self.digest[:3])

    def forecasts(self, rows: Observed, *, per_draw: bool = False) -> Iterator[Any]:
        """Each batch's indices, and a function from a name and some of its rows to `Normals`."""
        is_spare = self.digest.draws.sizes == 0
        scores = normal_quantile((np.arange(len(is_spare)) + 0.5) / len(is_spare))
        scores = np.random.default_rng(0).permutation(scores)[:, None]
        for number, indices in enumerate(batches(rows.length, _BATCH)):
            x, left = self.layout.x(rows.at(indices))
            moments = jax.device_get(_moments(self.model, *self._on_device, x))
            count = min(_BATCH, rows.length - number * _BATCH)
            log_weights, means, spreads = (each[:count] for each in moments)
            if per_draw:
                # Away from the data the process is unknown, which is doubt and not scatter.
                left = left[:count, None, None]
                means = means + np.sqrt(left) * scores
                spreads = np.sqrt(np.maximum(spreads**2 - left, 1e-6 * spreads**2))
            found = Normals(log_weights, means, spreads, is_spare)
            yield indices[:count], lambda name, some, found=found: found.at(some)

    def log_prob(self, rows: Observed, given: Sequence[str]) -> np.ndarray:
        """Shape [R, S], of the outcome given the covariates."""
        name, scale = self.layout.name, self.layout.scale
        values = rows.values[name]
        values = np.where((values == -1) & bool(self.layout.roles[name].levels), np.nan, values)
        bounds, found = rows.bounds.get(name), []
        for some, of in self.forecasts(rows):
            ends = None if bounds is None else bounds[:, some]
            found.append(of(name, slice(None)).log_density(scale, values[some], ends))
        return np.concatenate(found)

    def responsibilities(self, rows: Observed) -> Iterator[np.ndarray]:
        """Each batch's chances [R, S, K] of the components."""
        name = self.layout.name
        cells = self.layout.scale.possible_cells(rows.values[name], rows.bounds.get(name))
        for some, of in self.forecasts(rows):
            yield of(name, slice(None)).responsibilities(cells[:, some])

    def sample(self, key: Array, rows: Observed, draws: np.ndarray) -> dict[str, np.ndarray]:
        """The outcome's values, each row's from its own one of the `draws`."""
        name, random = self.layout.name, generator(key)
        pairs = self.forecasts(rows)
        latent = [of(name, slice(None)).sample(random, draws[some]) for some, of in pairs]
        return {name: self.layout.scale.outward(np.concatenate(latent))}


@jax.jit
def _moments(model: Mixture, draws: Any, order: Array, is_spare: Array, x: Array) -> Any:
    def in_draw(item: Any) -> Any:
        draw, order, is_spare = item
        part: Any = model.components.given(draw.component_values)
        part = part.inner if isinstance(part, components.Censored) else part

        def at(x: Array) -> Any:
            log_weights = gathered(model.weights.log_weights(draw.weights, x), order, is_spare)
            means, variances = jax.vmap(lambda atom: part._normal(atom, x))(draw.atoms)
            return jax.nn.log_softmax(log_weights), means, jnp.sqrt(variances)

        return jax.vmap(at)(x)

    return jax.tree.map(
        lambda leaf: leaf.swapaxes(0, 1), jax.lax.map(in_draw, (draws, order, is_spare))
    )
