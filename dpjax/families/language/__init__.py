"""Hierarchical Pitman-Yor language models, with Gibbs sampling in their franchise."""

from dpjax.families.language import fitting

# Importing it registers the family with `infer`, and its classes with `load`.
__all__ = ["fitting"]
