"""The topic model, and its documents."""
