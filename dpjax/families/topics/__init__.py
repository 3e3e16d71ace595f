"""The hierarchical Dirichlet process topic model, with blocked Gibbs sampling."""

from dpjax.families.topics import fitting

# Importing it registers the family with `infer`, and its classes with `load`.
__all__ = ["fitting"]
