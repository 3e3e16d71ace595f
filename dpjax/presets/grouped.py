"""Mixtures for rows that come in groups."""

from typing import Any

import numpy as np

from dpjax.components import Components
from dpjax.core.pytree import as_real
from dpjax.data.codes import GroupCodes, GroupNames, is_text
from dpjax.distributions import Gamma, LogNormal, Uniform
from dpjax.mixture import Mixture
from dpjax.presets.exchangeable import dirichlet_mixture
from dpjax.presets.labelling import labelled
from dpjax.presets.scaling import present_values, require_known
from dpjax.weights.hierarchical.base import MOST_GROUPS, Hierarchical
from dpjax.weights.hierarchical.dirichlet import HierarchicalDirichlet
from dpjax.weights.hierarchical.pitman_yor import HierarchicalPitmanYor


@labelled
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
        x: each row's group, as a number or text. In predictions, any other is a new group.
        pitman_yor: whether both levels are Pitman-Yor, with learned discounts. The groups' is
            up to 1/2; the top's only up to 1/4, since a larger one needs hundreds of atoms.
        extra_groups: groups that have no rows, but should get weights of their own.
        covariance: as for `dirichlet_mixture`.
        components: in place of the normals; they describe y as it stands.
        mask: as for `infer`.

    Returns:
        A `Mixture` for `infer`, which takes the data in their own units.
    """
    codes = _codes(y, x, extra_groups, mask)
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


def _codes(y: Any, x: Any, extra: Any, mask: Any) -> GroupCodes:
    require_known("the set of groups", extra_groups=extra)
    if not is_text(x):
        present = present_values(y, x, mask, "group")
        return GroupCodes(np.union1d(present, as_real(extra, "extra_groups")))
    every = GroupNames.of(x)
    places = present_values(y, every._numbers(x), mask, "group").astype(int)
    return GroupNames(
        [*np.take(every.names, places), *([extra] if isinstance(extra, str) else extra)]
    )
