"""How the classes in an older file become today's.

`MIGRATIONS[n]` takes a file from format n to n + 1. It lists, under their names in format n, the
classes that changed. A change sees one object's fields, whose own parts are already up to date.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

Fields = dict[str, Any]
Change = Callable[[str, Fields], tuple[str, Fields]]
"""From a class's name and fields in one format, those in the next."""


def added(**values: Any) -> Change:
    """New fields, with the values at which the class behaves as it did without them."""
    return lambda name, fields: (name, values | fields)


def renamed(**names: str) -> Change:
    """Fields that keep their values, from their old names to their new."""
    return lambda name, fields: (name, {names.get(old, old): v for old, v in fields.items()})


def _with_variation(name: str, fields: Fields) -> tuple[str, Fields]:
    """`MeanPrecision`'s state gains its sums over steps and its skewness, which start afresh."""
    state = fields["rule_state"]
    if type(state) is not tuple or len(state) != 2 or type(state[0]).__name__ != "Moments":
        return name, fields
    zeros, stack = jnp.zeros_like(state[0].scatter), jnp.shape(state[1])
    variation = zeros, jnp.zeros(stack, bool), jnp.stack([zeros] * 3, axis=len(stack)), zeros
    return name, fields | {"rule_state": (*state, variation, zeros)}


def _with_sizes(name: str, fields: Fields) -> tuple[str, Fields]:
    """Every sample counted in full, and none was tested for autocorrelation or for changes."""
    count = jnp.asarray(fields["num_samples"])
    none, size = jnp.zeros_like(count), count.astype(float)
    new: Fields = {"effective_size": size, "num_discarded": none, "autocorrelated": none != 0}
    if name == "Run":
        unmet = jnp.where(fields["stopped"], none, 1)
        new |= {"pareto_shape": None, "best": None, "_obstacle": unmet}
    else:
        new |= {"change_probability": None, "change_location": None}
    return name, {"interval": None} | new | fields


_plain_precision = added(relative=None, joint=False, correlated=False, _weighted=False)


MIGRATIONS: dict[int, dict[str, Change]] = {
    1: {
        "components.LinearRegression": added(slope_count=None, shared_spread=None, _shared=None),
        "components.MultivariateNormal": added(shared_spread=None, least_scale=0.0, _shared=None),
        "ChainState": added(_acceptances=None, _tuning=None),
        "VariationalState": added(component_values={}, weight_statistics={}),
        "KernelSticks": added(everywhere=None),
        "LocalDirichlet": added(everywhere=None),
        "ProbitSticks": added(leading=False),
        "Mixture": added(_labels=((), ())),
        "PolyaUrn": added(_labels=((), ())),
        "TopicFit": added(_words=()),
        "TopicState": renamed(popularity="top_level"),
        "TopicLatent": renamed(popularity="top_level"),
        "FranchiseState": renamed(census="node_kinds"),
        "ParticleState": renamed(tallies="statistics"),
        "UrnPath": renamed(slots="labels"),
        "Progress": _with_variation,
        "DirichletProcess": added(names=(), _importance=None, _thinning=None),
        "LearnerState": added(_rule=None, _simulated=None),
        "MeanPrecision": _plain_precision,
        "QuantilePrecision": _plain_precision,
        "Run": _with_sizes,
        "Summary": _with_sizes,
        "Path": _with_sizes,
    },
}

FORMAT_VERSION = max(MIGRATIONS) + 1


def migrated(name: str, fields: Fields, version: int) -> tuple[str, Fields]:
    """Today's name and fields for an object that was saved in format `version`."""
    for step in range(version, FORMAT_VERSION):
        if change := MIGRATIONS[step].get(name):
            name, fields = change(name, fields)
    return name, fields
