"""Mixtures that learn from a stream in fixed memory, forget, and say when they have settled."""

from dpjax.families.online import tuning

# Importing it registers the family with `tune`, and its classes with `load`.
__all__ = ["tuning"]
