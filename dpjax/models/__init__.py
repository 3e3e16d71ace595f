"""Models are values: they simulate data, and `infer` fits them."""
