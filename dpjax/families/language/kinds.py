"""A franchise's probability under any hyperparameters, in far fewer terms than nodes."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from dpjax.core.numerics import real
from dpjax.core.pytree import register
from dpjax.core.special import log_rising
from dpjax.families.language.contexts import Nodes, ranges
from dpjax.families.language.model import Edges
from dpjax.families.language.reseating import TokenSeating

_MOST_POOLED = 512


@register
class NodeKinds(NamedTuple):
    """Nodes by kind, which is the pair of depths that sets their discount and concentration.

    Each kind has a bin for every total that its small nodes can have. Large nodes stand alone.

    Attributes:
        above, depths: for each kind, the parent's context length and the node's.
        offsets: a node's bin is this plus its total; beyond the last for a large node.
        totals, kinds, lasts: each bin's total and kind, and the last bin of that kind.
    """

    above: Array
    depths: Array
    offsets: Array
    totals: Array
    kinds: Array
    lasts: Array
    large_nodes: Array
    large_kinds: Array

    _saved_as = "Census"  # type: ignore[misc]


def sort_into_kinds(nodes: Nodes) -> tuple[NodeKinds, np.ndarray]:
    """The kinds, on the host, and each node's kind."""
    # A node with one token adds nothing to the likelihood, so all those pass for the root's kind.
    shared = np.flatnonzero(np.append(True, nodes.sizes[1:] > 1))
    above = np.where(shared > 0, nodes.depths[nodes.parents[shared]], -1)
    codes = above.astype(np.int64) * (nodes.depths.max() + 1) + nodes.depths[shared]
    kinds = np.zeros_like(nodes.sizes)
    _, examples, kinds[shared] = np.unique(codes, return_index=True, return_inverse=True)
    large, widths = nodes.sizes > _MOST_POOLED, np.zeros(len(examples), np.int32)
    np.maximum.at(widths, kinds[~large], nodes.sizes[~large])
    lasts, bin_kinds = widths.cumsum() - 1, np.repeat(np.arange(len(widths)), widths)
    offsets = np.where(large, len(bin_kinds), (lasts - widths)[kinds])
    bins = ranges(np.ones_like(widths), widths), bin_kinds, lasts[bin_kinds]
    depths = above[examples], nodes.depths[shared[examples]]
    return NodeKinds._make((*depths, offsets, *bins, np.flatnonzero(large), kinds[large])), kinds


def log_factors(
    node_kinds: NodeKinds, seating: TokenSeating, followers: Array
) -> Callable[[Edges], Array]:
    """From each kind's process, terms that sum to the seating's log probability, less a constant.

    Args:
        followers: by kind, the tokens that follow an opener.
    """

    def beyond(totals: Array) -> Array:
        """For each bin, the nodes of its kind with a greater total."""
        through = (
            jnp.zeros_like(node_kinds.totals)
            .at[node_kinds.offsets + totals]
            .add(1, mode="drop")
            .cumsum()
        )
        return real(through[node_kinds.lasts] - through)

    more_tables, more_customers = beyond(seating.tables), beyond(seating.customers)
    tables, customers = (
        real(each[node_kinds.large_nodes]) for each in (seating.tables, seating.customers)
    )

    def terms(edges: Edges) -> Array:
        concentration, log_discount = jnp.exp(edges.log_concentration), edges.log_discount
        ratio, kinds = jnp.exp(edges.log_concentration - log_discount), node_kinds.kinds
        small = more_tables * (
            log_discount[kinds] + jnp.log1p(ratio[kinds] / real(node_kinds.totals))
        )
        small -= more_customers * jnp.log1p(concentration[kinds] / real(node_kinds.totals))
        kinds = node_kinds.large_kinds
        rising = _log_choose(
            jnp.stack([ratio, concentration])[:, kinds], jnp.stack([tables, customers])
        )
        large = (tables - 1) * log_discount[kinds] + rising[0] - rising[1]
        return jnp.concatenate([small, large, followers * jnp.log(-jnp.expm1(log_discount))])

    return terms


def _log_choose(offset: Array, count: Array) -> Array:
    """The log of (offset + 1) ... (offset + count - 1) / (count - 1)!."""
    # Rising from the larger of the two keeps float32's digits.
    small, large = jnp.minimum(offset + 1, count), jnp.maximum(offset + 1, count)
    return log_rising(large, small - 1) - gammaln(small)
