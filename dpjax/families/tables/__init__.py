"""Whole tables: from a frame to a `Mixture` of public parts, and from its fit to answers."""

from dpjax.families.tables import fitting, plot

# Importing it registers the family with `extend` and `plot.density`, and its classes with `load`.
__all__ = ["fitting", "plot"]
