"""Inference for `Segmentation`: variational Bayes, and expectation propagation with a search."""

from dpjax.inference.segmentation import fits
from dpjax.inference.segmentation.search import ExpectationPropagation
from dpjax.inference.segmentation.variational import LayerVariational

__all__ = ["ExpectationPropagation", "LayerVariational", "fits"]
