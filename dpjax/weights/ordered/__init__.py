"""Sticks whose order changes with x (Griffin and Steel 2006)."""
