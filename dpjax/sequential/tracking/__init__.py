"""Following a distribution that drifts, by forgetting between intervals."""
