"""Moves for components that are not conjugate but have gradients: `Program` and `Custom`."""
