"""Draw every token's topic at once, from weights by document and by word."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.sparse_gamma import sparse_log_gamma
from dpjax.core.variates import open_uniform
from dpjax.data.rows import in_chunks
from dpjax.families.topics.corpus import Corpus

_LANES = 16
_CHUNK = 2048


def draw_labels(
    key: Array, corpus: Corpus, by_document: Array, by_word: Array, labels: Array, own: Array
) -> tuple[Array, Array]:
    """For each token, a component k in proportion to `by_document[d, k] * by_word[w, k]`.

    Args:
        labels, own: for each token, a topic or -1, and a weight to replace that topic's product.

    Returns:
        The new labels [N], and each token's total weight.
    """
    padding = (0, 0), (0, -by_word.shape[1] % _LANES)
    by_document, by_word = jnp.pad(by_document, padding), jnp.pad(by_word, padding)
    starts = range(0, by_word.shape[1], _LANES)

    # First one of 16 lanes, each the total of every 16th topic, then a topic in that lane. XLA
    # fuses these gathers and sums into one kernel; reducing gathered rows takes thrice as long.
    def chunk(tokens: tuple[Array, ...]) -> tuple[Array, Array]:
        documents, words, labels, own, first_uniforms, second_uniforms = tokens

        def block(start: int) -> Array:
            indices = slice(start, start + _LANES)
            products = _at(by_document[:, indices], documents) * _at(by_word[:, indices], words)
            return jnp.where(labels[:, None] == start + jnp.arange(_LANES), own[:, None], products)

        def weight(indices: Array) -> Array:
            products = cell(by_document, documents, indices) * cell(by_word, words, indices)
            return jnp.where(indices == labels, own, products)

        lane, total = _pick(first_uniforms, list(jnp.asarray(sum(map(block, starts))).T))
        group, _ = _pick(second_uniforms, [weight(start + lane) for start in starts])
        return group * _LANES + lane, total

    count = corpus.num_tokens
    tokens = corpus.documents, corpus.words, labels, own, *open_uniform(key, (2, count))
    labels, totals = lax.map(chunk, in_chunks(tokens, _CHUNK))
    return labels.ravel()[:count], totals.ravel()[:count]


def draw_parameters(key: Array, by_document: Array, by_word: Array) -> tuple[Array, Array]:
    """Dirichlet proportions [D, K] and topics [V, K], from parameters of those shapes."""
    shapes = jnp.concatenate([by_document, by_word])
    logs = sparse_log_gamma(key, shapes.ravel()).reshape(shapes.shape)
    return jax.nn.softmax(logs[: len(by_document)], 1), jax.nn.softmax(logs[len(by_document) :], 0)


def cell(table: Array, rows: Array, indices: Array) -> Array:
    """`table[rows, indices]`, unspecified for component -1."""
    return _at(table.ravel(), rows * table.shape[1] + jnp.maximum(indices, 0))


def _at(table: Array, rows: Array) -> Array:
    return table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _pick(uniforms: Array, weights: Sequence[Array]) -> tuple[Array, Array]:
    """An index into `weights` for each uniform, and their total.

    Among billions of draws some round past the last positive weight, so zeros are ruled out.
    """
    through = list(itertools.accumulate(weights))
    index = jnp.zeros(len(uniforms), jnp.int32)
    for place in range(1, len(weights)):
        reached = (through[place - 1] <= uniforms * through[-1]) & (weights[place] > 0)
        index = jnp.where(reached, place, index)
    return index, through[-1]
