"""The weights' factor of a variational posterior, with a file for each kind of weights."""

from dpjax.inference.mixtures.factors import beta_sticks, hierarchy, probit

__all__ = ["beta_sticks", "hierarchy", "probit"]
