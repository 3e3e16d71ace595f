"""Components that a user writes as one function."""
