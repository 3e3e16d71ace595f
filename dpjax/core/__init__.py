"""What every other package builds on: pytrees, status flags and numerics."""
