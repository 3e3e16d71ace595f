"""Normalized measures whose jumps each exist at only some x (Rao and Teh 2009)."""
