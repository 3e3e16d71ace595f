"""New documents under a topic model's draws: their proportions, and their words' probabilities.

Each draw contributes its topics' conditional means, which new documents do not change.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.numerics import real
from dpjax.core.sparse_gamma import sparse_log_gamma
from dpjax.core.threefry import unrolled
from dpjax.data.rows import in_chunks
from dpjax.families.topics.corpus import Corpus
from dpjax.families.topics.model import TopicModel, TopicState
from dpjax.families.topics.tokens import cell, draw_labels

_ROUGH_SWEEPS, _AVERAGED_SWEEPS = 15, 20


def mean_proportions(
    key: Array, model: TopicModel, fitted: Corpus, draws: TopicState, new: Corpus, x: Any
) -> Array:
    """The proportions [D, K] of new documents, averaged over draws [S] of one chain."""

    def of_draw(key: Array, draw: TopicState) -> Array:
        return fold_in(key, *parameters(model, fitted, draw, x, new.num_documents), new)

    return _average(of_draw, key, draws)


def log_probs(
    key: Array,
    model: TopicModel,
    fitted: Corpus,
    draws: TopicState,
    new: Corpus,
    x: Any,
    given: Corpus | None,
) -> Array:
    """Each new document's sum [D] of the logs of its tokens' probabilities, averaged over draws."""
    if given is None:
        # Counts list a word's repeats together, which no real document does.
        shuffled = jax.random.permutation(key, new.num_tokens)
        order = shuffled[jnp.argsort(new.documents[shuffled], stable=True)]
        new = new.replace(documents=new.documents[order], words=new.words[order])

    def of_draw(key: Array, draw: TopicState) -> Array:
        priors, topics = parameters(model, fitted, draw, x, new.num_documents)
        if given is None:
            return left_to_right(priors, topics, new)
        shares = fold_in(key, priors, topics, given)
        chunks = in_chunks((new.documents, new.words), 512)
        fits = lax.map(lambda chunk: (shares[chunk[0]] * topics[chunk[1]]).sum(1), chunks)
        return fits.ravel()[: new.num_tokens]

    logs = jnp.log(_average(of_draw, key, draws))
    return jax.ops.segment_sum(logs, new.documents, new.num_documents)


def parameters(
    model: TopicModel, fitted: Corpus, draw: TopicState, x: Any, num_rows: int
) -> tuple[Array, Array]:
    """The Dirichlet parameters [rows, K] of documents at x, and the topics' means [V, K]."""
    given = model.given(draw.own_values)
    counts = fitted._by_word(draw.labels.astype(jnp.int32), draw.capacity) + real(given.smoothing)
    priors = given.concentration * draw.top_level.at(model.weights, x, num_rows)
    return priors, counts / counts.sum(0)


def fold_in(key: Array, priors: Array, topics: Array, corpus: Corpus) -> Array:
    """The posterior mean of proportions [D, K] given the topics, by a short Gibbs chain."""
    if not corpus.num_tokens:
        return priors / priors.sum(1, keepdims=True)

    def sweep(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        labels, shapes, total = carry
        share_key, label_key = jax.random.split(jax.random.fold_in(key, index))

        def rough() -> tuple[Array, Array]:
            return shapes, labels

        def exact() -> tuple[Array, Array]:
            logs = sparse_log_gamma(share_key, shapes.ravel()).reshape(shapes.shape)
            return jax.nn.softmax(logs, 1), jnp.full_like(labels, -1)

        shares, held = lax.cond(index < _ROUGH_SWEEPS, rough, exact)
        own = (cell(shapes, corpus.documents, labels) - 1) * cell(topics, corpus.words, labels)
        drawn = draw_labels(label_key, corpus, shares, topics, held, own)[0]
        new = priors + corpus._by_document(drawn, priors.shape[1])
        return drawn, new, total + jnp.where(index < _ROUGH_SWEEPS, 0, new)

    start = jnp.full(corpus.num_tokens, -1, jnp.int32), priors, jnp.zeros_like(priors)
    total = lax.fori_loop(0, _ROUGH_SWEEPS + _AVERAGED_SWEEPS, sweep, start)[2]
    return total / total.sum(1, keepdims=True)


def left_to_right(priors: Array, topics: Array, corpus: Corpus) -> Array:
    """Each token's probability [N] given its document's earlier ones, which must be adjacent.

    An earlier token counts toward each topic by its chance of having come from it, as judged when
    it was read. That is exact for the first two tokens, and sums to 1 over the words for all.
    """

    def read(carry: tuple[Array, Array], token: tuple[Array, Array]) -> tuple[Any, Array]:
        (previous, counts), (document, word) = carry, token
        counts = jnp.where(document == previous, counts, priors[document])
        joint = counts * topics[word]
        return (document, counts + joint / joint.sum()), joint.sum() / counts.sum()

    return lax.scan(read, (jnp.int32(-1), priors[0]), (corpus.documents, corpus.words))[1]


def _average(function: Any, key: Array, draws: TopicState) -> Array:
    """The mean of `function(key, draw)` over the draws' leading axis, one at a time."""
    keys = jax.random.split(unrolled(key), len(draws.status))
    shape = jax.eval_shape(function, keys[0], jax.tree.map(lambda leaf: leaf[0], draws))
    start = jnp.zeros(shape.shape, shape.dtype)
    total, _ = lax.scan(lambda total, each: (total + function(*each), None), start, (keys, draws))
    return total / len(keys)
