"""A user's files and pipes as numbers, labels, dates and pixels. Nothing here imports JAX."""
