"""Inference for `Segmentation`: variational Bayes, and expectation propagation with a search."""

from dpjax.inference.layered import fits
from dpjax.inference.layered.search import ExpectationPropagation
from dpjax.inference.layered.variational import LayerVariational

__all__ = ["ExpectationPropagation", "LayerVariational", "fits"]
