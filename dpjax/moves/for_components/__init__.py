"""A file for each kind of components, which registers how the moves treat it."""

from dpjax.moves.for_components import (  # noqa: F401
    categories,
    fields,
    functions,
    linked,
    linked_vectors,
    multivariate,
    normal,
    product,
    random_walk,
    regression,
    shared,
)
