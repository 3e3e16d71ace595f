"""Mixtures for rows that come in groups."""

from typing import Any

import numpy as np

from dpjax.components import Components
from dpjax.core.pytree import as_real, is_concrete
from dpjax.distributions import Gamma, LogNormal, Uniform
from dpjax.models.codes import GroupCodes
from dpjax.models.mixture import Mixture
from dpjax.presets.exchangeable import dirichlet_mixture
from dpjax.weights.hierarchical.base import MOST_GROUPS, Hierarchical
from dpjax.weights.hierarchical.dirichlet import HierarchicalDirichlet
from dpjax.weights.hierarchical.pitman_yor import HierarchicalPitmanYor


def hierarchical(
    y: Any,
    x: Any,
    *,
    pitman_yor: bool = False,
    extra_groups: Any = (),
    covariance: str | None = None,
    components: Components | None = None,
    mask: Any = None,
) -> Mixture:
    """A mixture of normals for each group, with clusters that the groups share (Teh et al. 2006).

    It learns how many clusters there are, and how alike the groups' weights are.

    Args:
        y: shape [rows] or [rows, D], in any units.
        x: each row's group, as any number. In predictions, any other number is a new group.
        pitman_yor: whether both levels are Pitman-Yor, with learned discounts. The groups' is
            up to 1/2; the top's only up to 1/4, since a larger one needs hundreds of slots.
        extra_groups: codes of groups that have no rows, but should get weights of their own.
        covariance: as for `dirichlet_mixture`.
        components: in place of the normals; they describe y as it stands.
        mask: as for `infer`.
    """
    codes = GroupCodes(
        np.union1d(_present_codes(y, x, mask), as_real(extra_groups, "extra_groups"))
    )
    if (count := len(codes.codes)) > MOST_GROUPS:
        raise ValueError(
            f"x may name at most {MOST_GROUPS:,} groups; got {count:,}. "
            "If it is a measurement, bin it or use a preset such as probit_sticks"
        )
    # The long tail lets groups that are alike be pooled almost completely.
    concentrations = LogNormal(1.0, 1.5), Gamma(2.0, 2.0)
    prior: Hierarchical = HierarchicalDirichlet(count, *concentrations)
    if pitman_yor:
        prior = HierarchicalPitmanYor(count, *concentrations, Uniform(0.0, 0.5), Uniform(0.0, 0.25))
    if components is None:
        pooled = dirichlet_mixture(y, covariance=covariance, mask=mask)
        return Mixture(prior, pooled.components, pooled.units, codes)
    if covariance is not None:
        raise ValueError("covariance describes the preset's own normals; drop it or components")
    model = Mixture(prior, components, None, codes)
    if any(not met for met, _ in components.covariate_requirements(None) or ()):
        raise ValueError(
            "these components need covariates, but the preset's x is only the group; "
            "build a Mixture with weights.HierarchicalDirichlet(..., column=)"
        )
    return model


def _present_codes(y: Any, x: Any, mask: Any) -> np.ndarray:
    """The groups of the rows that are present."""
    if x is None:
        raise ValueError("this model needs each row's group; pass x")
    if not is_concrete(y, x, mask):
        raise TypeError("a preset reads the data's values, so build it outside jit and vmap")
    try:
        codes = np.asarray(as_real(x, "x"), np.float64)
    except TypeError:
        raise TypeError(
            "x must give each row's group as a number; for names or dates, use "
            "names, x = np.unique(x, return_inverse=True)"
        ) from None
    if not codes.size or codes.shape[1:] not in ((), (1,)) or not codes.ndim:
        raise ValueError(f"x must hold one group a row, shape [rows]; got {list(codes.shape)}")
    if not isinstance(y, dict | tuple) and np.shape(y)[:1] != codes.shape[:1]:
        raise ValueError(
            f"y and x need as many rows; their shapes are {np.shape(y)} and {codes.shape}"
        )
    present = np.ones(len(codes), bool) if mask is None else np.asarray(mask)
    if present.dtype != bool or present.shape[:1] != codes.shape[:1] or not present.any():
        raise ValueError("mask must be Boolean, with an entry for each row, and not all False")
    kept, codes = present.reshape(len(codes), -1).any(1), codes.ravel()
    if (bad := kept & ~np.isfinite(codes)).any():
        raise ValueError(f"row {np.argmax(bad)} of x is NaN or infinite; drop it, or pass mask=")
    return codes[kept]
