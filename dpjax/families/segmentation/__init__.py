"""Segmentation by layers of Gaussian fields, with variational Bayes and a search."""

from dpjax.families.segmentation import fitting

# Importing it registers the family with `infer`, and its classes with `load`.
__all__ = ["fitting"]
