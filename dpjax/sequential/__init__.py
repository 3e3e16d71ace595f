"""Exact online learning of an unknown distribution (Quinn and Kárný 2007)."""
