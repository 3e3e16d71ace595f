"""Language models, and the trees of contexts that they are built on."""
