"""A file for each kind of components, which registers how the moves treat it."""

from dpjax.moves.for_components import (  # noqa: F401
    fields,
    functions,
    linked,
    multivariate,
    normal,
    random_walk,
    regression,
)
