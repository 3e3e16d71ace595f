"""The single-p dependent Dirichlet process: one set of weights, and atoms that change with x."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpjax import weights
from dpjax.components.functions import Anova, GaussianProcess
from dpjax.components.spatial import SpatialField
from dpjax.core.fields import read_points, spread_points
from dpjax.core.pytree import as_real, is_concrete
from dpjax.data.codes import GroupNames, is_text
from dpjax.data.units import Units
from dpjax.distributions import Gamma, LogNormal, Normal
from dpjax.distributions.power_law import PowerLaw
from dpjax.mixture import Mixture
from dpjax.presets.conditional import Scaled
from dpjax.presets.labelling import labelled, site_tables
from dpjax.presets.scaling import read_mask, require_known, robust_scaling
from dpjax.presets.selections import as_floats, distinct, either, median, namespace, select, size_of


@labelled
def single_p(
    y: Any,
    x: Any = None,
    *,
    atoms: str = "gp",
    sites: Any = None,
    site_covariates: Any = None,
    residual: bool = True,
    mask: Any = None,
) -> Mixture:
    """A Dirichlet process mixture of curves (MacEachern 1999), or with `sites`, of spatial fields.

    Args:
        y: shape [rows]; with `sites`, [replicates, sites].
        x: shape [rows] or [rows, D]. The spatial form takes none.
        atoms: "gp" for lines plus Gaussian processes, "linear", or "anova" for codes or names.
        sites: coordinates [sites] or [sites, D], all in one unit of distance.
        site_covariates: shape [sites] or [sites, p], for a trend that all replicates share.
        residual: whether each replicate has a spatial field of its own, besides white noise.
        mask: as for `infer`; with `sites` it may have the shape of y.

    Returns:
        A `Mixture` for `infer`, which takes the data in their own units.

    Example:
        >>> import numpy as np
        >>> import dpjax as dp
        >>> x = np.linspace(0.0, 10.0, 50)
        >>> y = np.random.default_rng(0).normal(2 * x, 0.5)
        >>> fit = dp.infer(0, dp.presets.single_p(y, x, atoms="linear"), y, x)
        >>> fit.quantile(0.5, [2.0, 8.0]).round().tolist()
        [4.0, 16.0]
    """
    if atoms not in ("gp", "linear", "anova"):
        raise ValueError(f'atoms must be "gp", "linear" or "anova"; got {atoms!r}')
    urn = weights.Dirichlet(Gamma(2.0, 2.0))
    if sites is not None:
        if x is not None or atoms != "gp":
            raise ValueError(
                "with sites=, leave out x and atoms; covariates go in site_covariates="
            )
        sites, site_covariates, labels = site_tables(y, sites, site_covariates)
        return _spatial(urn, y, sites, site_covariates, residual, mask).replace(_labels=labels)
    if site_covariates is not None or not residual or np.shape(y)[1:] not in ((), (1,)):
        raise ValueError("a table y [replicates, sites], site_covariates and residual need sites=")
    names = GroupNames.of(x) if atoms == "anova" and is_text(x) else None
    x = x if names is None else names._numbers(x)
    scaled = Scaled.of(y, x, mask)
    if atoms == "linear":
        return scaled.mixture(urn, None)
    # Both are multiples of a cluster's noise, which may swamp them or be next to nothing.
    signal, trend = PowerLaw(1e-4, 1e8, 0.01), PowerLaw(1e-3, 1e10, -0.01)
    noise: dict[str, Any] = {"shape": 1.0, "rate": scaled.rate}
    size = scaled.dimension
    if atoms == "anova":
        require_known("the factors' levels", x=x, mask=mask)
        codes = np.reshape(as_real(x, "x"), (-1, size))[
            slice(None) if mask is None else np.asarray(mask)
        ]
        effects = Anova(list(map(np.unique, codes.T)), signal, trend, **noise)
        return Mixture(urn, effects, scaled.units, names)
    # Distances between standardized rows grow as the root of the dimension.
    length_scale = LogNormal(np.full(size, math.log(size) / 2), 1.0)
    points = _centres(scaled.points, min(20 * size, 48))
    curves = GaussianProcess(points, length_scale, signal, trend, **noise)
    return Mixture(urn, curves, scaled.units, scaled.covariate_units)


def _centres(x: Any, most: int) -> Any:
    """Points that cover x [N, D]. A few steps of k-means draw them in from its outer corners."""
    centres = spread_points(x, most)
    if not is_concrete(x):
        return jax.lax.fori_loop(0, 5, lambda _, centres: _recentred(centres, x), centres)
    for _ in range(5):
        nearest = np.argmin([((x - centre) ** 2).sum(1) for centre in centres], axis=0)
        for index in np.unique(nearest):
            centres[index] = x[nearest == index].mean(0)
    return centres


def _recentred(centres: jax.Array, x: jax.Array) -> jax.Array:
    """A step of k-means for traced x [N, D], whose rows of NaN count nowhere."""
    nearest = jnp.argmin(((x - centres[:, None]) ** 2).sum(-1), axis=0)
    members = (nearest == jnp.arange(len(centres))[:, None]) & ~jnp.isnan(x).any(1)
    sizes, totals = members.sum(1, keepdims=True), jnp.where(members[..., None], x, 0).sum(1)
    return jnp.where(sizes > 0, totals / jnp.maximum(sizes, 1), centres)


def _spatial(
    urn: weights.Urn, y: Any, sites: Any, covariates: Any, residual: bool, mask: Any
) -> Mixture:
    xp, sites = namespace(y, mask), as_floats(read_points(sites, "sites"))
    y = xp.asarray(as_real(y, "y"))
    if y.shape[1:] != sites.shape[:1]:
        raise ValueError(f"y must have shape [replicates, {len(sites)}]; got {list(y.shape)}")
    present = read_mask(mask, len(y))
    is_empty = is_concrete(present) and not present.any()
    if present.dtype != bool or present.shape not in (y.shape, y.shape[:1]) or is_empty:
        raise ValueError("mask must be Boolean, for each row or value of y, and not all False")
    present = namespace(mask).broadcast_to(present.reshape(len(y), -1), y.shape)
    if is_concrete(y, mask) and (bad := present & ~np.isfinite(y)).any():
        row, site = np.argwhere(bad)[0]
        raise ValueError(f"row {row} of y is NaN or infinite at site {site}; pass mask=")
    units = robust_scaling(y.ravel(), present.ravel())
    gaps = xp.diff(distinct(select(y.ravel(), present.ravel()))[0]) / units.scale
    rounding = either(size_of(gaps) > 0, lambda: median(gaps) / math.sqrt(12), lambda: 0.0)

    # One scale for all the coordinates keeps distances the same in every direction.
    sp = namespace(sites, covariates)
    origin, spread = sites.mean(0), sp.sqrt(sites.var(0).sum())
    scale = sp.full(len(origin), sp.where(spread > 0, spread, 1.0))
    sites = (sites - origin) / scale
    if covariates is not None:
        table = read_points(covariates, "site_covariates")
        each = robust_scaling(table, None, "site_covariates")
        covariates = each.inward(table)
        origin, scale = sp.append(origin, each.origin), sp.append(scale, each.scale)
    field = SpatialField(
        sites,
        covariates,
        coefficients=Normal(np.zeros(1 + len(origin) - sites.shape[1]), 2.0),
        amplitude=LogNormal(math.log(0.5), 1.0),
        length_scale=LogNormal(0.0, 1.0),
        noise=LogNormal(math.log(0.2), 1.0),
        residual=LogNormal(math.log(0.3), 1.0) if residual else 0.0,
        residual_length_scale=LogNormal(0.0, 1.0) if residual else 1.0,
        least_noise=xp.maximum(rounding, 0.005),
    )
    return Mixture(urn, field, units, Units(origin, scale))
