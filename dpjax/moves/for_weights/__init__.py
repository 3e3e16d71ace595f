"""A file for each kind of weights, which registers how the moves treat it."""

from dpjax.moves.for_weights import (  # noqa: F401
    beta_sticks,
    discounted_hierarchy,
    gated,
    grouped,
    hierarchy,
    nested,
    ordered,
    probit,
    spatial,
    sticks,
    urn,
)
