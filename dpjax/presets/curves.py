"""The single-p dependent Dirichlet process: one set of weights, and atoms that change with x."""

import math
from typing import Any

import numpy as np

from dpjax import weights
from dpjax.components.functions import Anova, GaussianProcess
from dpjax.components.spatial import SpatialField
from dpjax.core.fields import read_points, spread_points
from dpjax.core.pytree import as_real
from dpjax.data.codes import GroupNames, is_text
from dpjax.data.units import Units
from dpjax.distributions import Gamma, LogNormal, Normal
from dpjax.distributions.power_law import PowerLaw
from dpjax.mixture import Mixture
from dpjax.presets.conditional import Scaled
from dpjax.presets.labelling import labelled, site_tables
from dpjax.presets.scaling import robust_scaling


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


def _centres(x: np.ndarray, most: int) -> np.ndarray:
    """Points that cover x [N, D]. A few steps of k-means draw them in from its outer corners."""
    centres = spread_points(x, most)
    for _ in range(5):
        nearest = np.argmin([((x - centre) ** 2).sum(1) for centre in centres], axis=0)
        for index in np.unique(nearest):
            centres[index] = x[nearest == index].mean(0)
    return centres


def _spatial(
    urn: weights.Urn, y: Any, sites: Any, covariates: Any, residual: bool, mask: Any
) -> Mixture:
    y, sites = np.asarray(as_real(y, "y")), np.asarray(read_points(sites, "sites"), np.float64)
    if y.shape[1:] != sites.shape[:1]:
        raise ValueError(f"y must have shape [replicates, {len(sites)}]; got {list(y.shape)}")
    present = np.ones(y.shape, bool) if mask is None else np.asarray(mask)
    if present.dtype != bool or present.shape not in (y.shape, y.shape[:1]) or not present.any():
        raise ValueError("mask must be Boolean, for each row or value of y, and not all False")
    present = np.broadcast_to(present.reshape(len(y), -1), y.shape)
    if (bad := present & ~np.isfinite(y)).any():
        row, site = np.argwhere(bad)[0]
        raise ValueError(f"row {row} of y is NaN or infinite at site {site}; pass mask=")
    units = robust_scaling(y[present], None)
    gaps = np.diff(np.unique(y[present])) / units.scale
    rounding = np.median(gaps) / math.sqrt(12) if len(gaps) else 0.0

    # One scale for all the coordinates keeps distances the same in every direction.
    origin = sites.mean(0)
    scale = np.full(len(origin), math.sqrt(sites.var(0).sum()) or 1.0)
    sites = (sites - origin) / scale
    if covariates is not None:
        table = read_points(covariates, "site_covariates")
        each = robust_scaling(table, None, "site_covariates")
        covariates = each.inward(table)
        origin, scale = np.append(origin, each.origin), np.append(scale, each.scale)
    field = SpatialField(
        sites,
        covariates,
        coefficients=Normal(np.zeros(1 + len(origin) - sites.shape[1]), 2.0),
        amplitude=LogNormal(math.log(0.5), 1.0),
        length_scale=LogNormal(0.0, 1.0),
        noise=LogNormal(math.log(0.2), 1.0),
        residual=LogNormal(math.log(0.3), 1.0) if residual else 0.0,
        residual_length_scale=LogNormal(0.0, 1.0) if residual else 1.0,
        least_noise=max(rounding, 0.005),
    )
    return Mixture(urn, field, units, Units(origin, scale))
