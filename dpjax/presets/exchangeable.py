"""Mixtures of normals for rows with no covariates."""

from typing import Any

from dpjax import components, weights
from dpjax.core.pytree import as_real
from dpjax.distributions import Gamma, Uniform
from dpjax.mixture import Mixture
from dpjax.presets.base_measures import diagonal_normal, full_normal
from dpjax.presets.labelling import labelled
from dpjax.presets.scaling import has_gaps, present_rows, robust_scaling


@labelled
def dirichlet_mixture(y: Any, *, covariance: str | None = None, mask: Any = None) -> Mixture:
    """A Dirichlet process mixture of normals, with a learned concentration.

    Args:
        y: shape [rows] or [rows, D], in any units.
        covariance: for vectors, "full" or "diagonal". By default full, unless some row is
            partly masked: full then rules out the variational method.
        mask: as for `infer`.

    Returns:
        A `Mixture` for `infer`, which takes the data in their own units.

    Example:
        >>> import numpy as np
        >>> import dpjax as dp
        >>> y = np.random.default_rng(0).normal(np.repeat([-10.0, 10.0], [40, 20]))
        >>> fit = dp.infer(0, dp.presets.dirichlet_mixture(y), y)
        >>> round(float(fit.cdf(0.0)), 1)
        0.7
    """
    return _normal_mixture(weights.Dirichlet(Gamma(2.0, 2.0)), y, covariance, mask)


@labelled
def pitman_yor_mixture(y: Any, *, covariance: str | None = None, mask: Any = None) -> Mixture:
    """A Pitman-Yor mixture of normals, with a learned concentration and a discount up to 1/2.

    The discount allows many small clusters, whose number grows as a power of the rows.

    Args:
        y: shape [rows] or [rows, D], in any units.
        covariance, mask: as for `dirichlet_mixture`.

    Returns:
        A `Mixture` for `infer`, which takes the data in their own units.
    """
    urn = weights.PitmanYor(Gamma(2.0, 2.0), Uniform(0.0, 0.5))
    return _normal_mixture(urn, y, covariance, mask)


@labelled
def normalized_mixture(y: Any, *, covariance: str | None = None, mask: Any = None) -> Mixture:
    """A normalized generalized gamma mixture of normals, with a learned mass and discount.

    Args:
        y: shape [rows] or [rows, D], in any units.
        covariance, mask: as for `dirichlet_mixture`.

    Returns:
        A `Mixture` for `infer`, which takes the data in their own units.
    """
    urn = weights.Normalized(Gamma(2.0, 2.0), Uniform(0.0, 0.5))
    return _normal_mixture(urn, y, covariance, mask)


def _normal_mixture(urn: weights.Urn, y: Any, covariance: str | None, mask: Any) -> Mixture:
    """Normals whose base measure is learned."""
    if covariance not in (None, "full", "diagonal"):
        raise ValueError(f'covariance must be "full" or "diagonal"; got {covariance!r}')
    units = robust_scaling(y, mask)
    table = present_rows(units.inward(as_real(y, "y")), mask)
    if covariance == "full" and has_gaps(mask):
        return Mixture(urn, components.Incomplete(full_normal(table)), units)
    is_diagonal = table.ndim == 1 or has_gaps(mask) or covariance == "diagonal"
    return Mixture(urn, diagonal_normal(table) if is_diagonal else full_normal(table), units)
