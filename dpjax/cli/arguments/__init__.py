"""The options, a module for each command. Nothing in this package may import JAX or DuckDB."""
