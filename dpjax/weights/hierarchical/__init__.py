"""Weights for groups that share their clusters."""
