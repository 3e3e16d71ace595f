"""A user's files and pipes as numbers, labels and dates. Nothing in this package imports JAX."""
