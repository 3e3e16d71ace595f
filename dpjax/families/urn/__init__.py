"""The generalized Polya urn: a mixture over time, with a particle filter and Markov chains."""

from dpjax.families.urn import fitting

# Importing it registers the family with `infer`, and its classes with `load`.
__all__ = ["fitting"]
