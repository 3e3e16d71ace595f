"""Mixtures of normals for rows with no covariates."""

from typing import Any

import numpy as np

from dpjax import components, weights
from dpjax.distributions import Gamma, Uniform
from dpjax.models.mixture import Mixture
from dpjax.presets.scaling import LEAST_RATE, robust_scaling


def dirichlet_mixture(y: Any, *, covariance: str | None = None, mask: Any = None) -> Mixture:
    """A Dirichlet process mixture of normals, with a learned concentration.

    Args:
        y: shape [rows] or [rows, D], in any units.
        covariance: for vectors, "full" or "diagonal". By default full, unless entries are masked.
        mask: as for `infer`.
    """
    return _normal_mixture(weights.Dirichlet(Gamma(2.0, 2.0)), y, covariance, mask)


def pitman_yor_mixture(y: Any, *, covariance: str | None = None, mask: Any = None) -> Mixture:
    """As `dirichlet_mixture`, with a discount too, learned between 0 and 1/2."""
    urn = weights.PitmanYor(Gamma(2.0, 2.0), Uniform(0.0, 0.5))
    return _normal_mixture(urn, y, covariance, mask)


def normalized_mixture(y: Any, *, covariance: str | None = None, mask: Any = None) -> Mixture:
    """As `pitman_yor_mixture`, with normalized generalized gamma weights."""
    urn = weights.Normalized(Gamma(2.0, 2.0), Uniform(0.0, 0.5))
    return _normal_mixture(urn, y, covariance, mask)


def _normal_mixture(urn: weights.Urn, y: Any, covariance: str | None, mask: Any) -> Mixture:
    """Normals whose variances have a heavy-tailed prior, so they may be small or large."""
    if covariance not in (None, "full", "diagonal"):
        raise ValueError(f'covariance must be "full" or "diagonal"; got {covariance!r}')
    if covariance == "full" and np.ndim(mask) > 1:
        raise ValueError('where single entries are masked, covariance must be "diagonal"')
    units, least_rate = robust_scaling(y, mask)
    origin, rate = np.zeros(np.shape(least_rate)), np.maximum(LEAST_RATE, least_rate)
    if not origin.ndim or covariance == "diagonal" or (covariance is None and np.ndim(mask) > 1):
        return Mixture(urn, components.Normal(origin, 0.01, 1.0, rate), units)
    # These settings give each coordinate the same prior as the scalar one.
    normal = components.MultivariateNormal(origin, 0.01, len(origin) + 1.0, 2 * rate)
    return Mixture(urn, normal, units)
