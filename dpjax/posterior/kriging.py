"""A spatial fit's predictions at any sites."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from dpjax.components.base import Atom, Components, observed
from dpjax.components.normal import log_normal
from dpjax.components.spatial import SpatialField, partial_root
from dpjax.core.fields import Basis, Profile, closeness, needs_points
from dpjax.core.promotion import promoting
from dpjax.core.pytree import Requirement, require_size, static
from dpjax.core.special import times
from dpjax.core.triangles import invert_lower
from dpjax.data.rows import Rows
from dpjax.posterior.diagnostics import require_one_known
from dpjax.posterior.draws import Draws
from dpjax.posterior.fit import Fit
from dpjax.posterior.predicting import Predicting

_MOST_ENTRIES = 2**25


@promoting
def krige(fit: Fit, replicate: int | None = None, *, num_draws: int = 1000) -> Predicting:
    """A fit of `SpatialField` components, as the distribution of one value at any site.

    The result has a fit's `log_prob`, `mean`, `quantile`, `exceedance`, `sample` and intervals. A
    row of their `x` is a site's coordinates followed by its covariates; each site stands alone.

    Args:
        replicate: the index of a fitted row, which keeps its cluster and its own residual field.
            By default, a new replicate.
        num_draws: the most draws to use, evenly spaced. They are fewer if their [sites, sites]
            matrices would pass 2 ** 25 entries.
    """
    if not isinstance(fit, Fit) or not isinstance(fit.model.components, SpatialField):
        raise TypeError("krige takes a fit of SpatialField components, as from single_p(sites=)")
    require_one_known(fit)
    if fit.rows.x is not None:
        raise ValueError("krige needs weights that ignore x, such as weights.Dirichlet")
    part = fit.model.components
    most = min(require_size("num_draws", num_draws), _MOST_ENTRIES // len(part.sites) ** 2)
    draws, row = fit.draws if replicate is None else fit._labelled_draws(), None
    total = draws.overflow.size
    kept = np.linspace(0, total - 1, min(most, total)).astype(int)
    draws = jax.tree.map(lambda leaf: leaf[kept], jax.device_get(draws).pooled())
    if replicate is not None:
        index = require_size("replicate", replicate, 0, len(fit.rows) - 1)
        if not np.asarray(fit.rows.mask)[index]:
            raise ValueError(f"replicate {index} was masked; leave it out to predict a new one")
        labels = np.asarray(fit.labels)[..., index].ravel()
        own = np.arange(len(kept))[:, None], np.broadcast_to(labels, total)[kept, None]
        row, sizes = np.asarray(fit.rows.y)[index], draws.sizes[own]
        weights = draws.weights.replace(log_weights=np.zeros(sizes.shape))
        draws = draws.replace(
            sizes=sizes, atoms={"field": draws.atoms["field"][own]}, weights=weights
        )

    # Evenly spread levels, shuffled within each component, add far less noise than random ones.
    levels = np.broadcast_to((np.arange(len(kept))[:, None] + 0.5) / len(kept), draws.sizes.shape)
    levels = np.random.default_rng(0).permuted(levels, axis=0)
    width = part.sites.shape[1] + part.covariates.shape[1]
    at_site, named = AtSite(part.sites, width, part.covariance), ((), fit.model._labels[1])
    model = fit.model.replace(components=at_site, _labels=named)
    x = np.zeros((1, width) if width > 1 else 1)
    example = Rows(*jax.device_put((np.zeros(1), x, np.ones(1, bool), np.zeros(1, np.int32))))
    return Kriged(model, example, _conditioned(part, draws, levels, row), fit.status)


class Kriged(Predicting):
    """The result of `krige`."""

    status: Array

    def __repr__(self) -> str:
        return f"<Kriged from {self.draws.overflow.size:,} draws>"


class AtSite(Components):
    """One value at the site x, given the fields at the fitted sites.

    Atoms hold their "whitened" field, and a standard normal "remainder" for what it leaves open.
    """

    sites: Any
    width: int = static()
    covariance: Profile = static()
    draw: Any = None

    @property
    def row_shape(self) -> tuple[int, ...]:
        return ()

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        return needs_points(self, x, self.width)

    def log_prob(self, atom: Atom, y: Array, x: Array) -> Array:
        return log_normal(y - self.expectation(atom, x), self.moments(atom, x)[2])

    def sample(self, key: Array, atom: Atom, x: Array) -> Array:
        mean, unknown, noise = self.moments(atom, x)
        return mean + jnp.sqrt(unknown + noise) * jax.random.normal(key)

    def cdf(self, atom: Atom, y: Array, x: Array) -> Array:
        noise = self.moments(atom, x)[2]
        return special.ndtr((y - self.expectation(atom, x)) * jax.lax.rsqrt(noise))

    def expectation(self, atom: Atom, x: Array) -> Array:
        mean, unknown, _ = self.moments(atom, x)
        return mean + jnp.sqrt(unknown) * atom["remainder"]

    def moments(self, atom: Atom, x: Array) -> tuple[Array, Array, Array]:
        """The surface's kriged mean and variance, and the variance of a value about it."""
        draw, (site, covariates) = self.draw, jnp.split(jnp.atleast_1d(x), [self.sites.shape[1]])
        basis = Basis(self.sites, draw["length_scale"], draw["whitener"], self.covariance)
        features = basis.features(site)
        trend = jnp.sum(draw["coefficients"] * jnp.append(1.0, covariates))
        mean = trend + jnp.sum(features * atom["whitened"])
        unknown = draw["amplitude"] ** 2 * jnp.maximum(1 - jnp.sum(features**2), 0)
        own = draw["residual"] ** 2
        if "own_whitener" not in draw:
            return mean, unknown, draw["noise_variance"] + own
        near = closeness(self.covariance, self.sites, site, draw["residual_length_scale"])
        features = times(draw["own_whitener"], own * near)
        unknown += jnp.maximum(own - jnp.sum(features**2), 0)
        return mean + jnp.sum(features * draw["own_whitened"]), unknown, draw["noise_variance"]


class KrigedDraws(Draws):
    """Draws whose posterior mean density has the remainders integrated out."""

    def log_terms(self, model: Any, y: Any, x: Any, *, smooth: bool) -> Array:
        if not smooth:
            return super().log_terms(model, y, x, smooth=False)
        part = model.components.given(self.component_values)
        mean, unknown, noise = jax.vmap(lambda atom: part.moments(atom, x))(self.atoms)
        return model.weights.log_weights(self.weights, x) + log_normal(y - mean, unknown + noise)


@jax.jit
def _conditioned(field: SpatialField, draws: Draws, levels: Array, row: Array | None) -> Draws:
    """Pooled draws as one chain of `AtSite` atoms, given a replicate's `row` if there is one."""
    names = "coefficients", "amplitude", "length_scale", "residual", "residual_length_scale"

    def condition(pair: tuple[Draws, Array]) -> Draws:
        draw, levels = pair
        part, fields = field.replace(**draw.component_values), draw.atoms["field"]
        whitener = Basis.of(part.sites, part.length_scale, part.covariance).whitener
        kept = {name: jnp.asarray(getattr(part, name)) for name in names}
        kept["noise_variance"] = jnp.asarray(part._noise_variance)
        kept["whitener"] = whitener
        if row is not None:
            present, offsets = observed(row - part._trend - fields[0])
            kept["own_whitener"] = invert_lower(partial_root(part._within, present)) * present
            kept["own_whitened"] = times(kept["own_whitener"], offsets)
        whitened = jnp.matmul(fields, whitener.T, precision="highest")
        atoms = {"whitened": whitened, "remainder": special.ndtri(levels)}
        values: Any = {"draw": kept}
        return KrigedDraws(draw.sizes, atoms, draw.weights, values, draw.overflow)

    return jax.tree.map(lambda leaf: leaf[None], jax.lax.map(condition, (draws, levels)))
