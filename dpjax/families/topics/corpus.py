"""Documents as one flat list of tokens, read from sparse counts, dense counts or triples."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.pytree import Pytree, as_real, is_concrete, static

MOST_TOKENS = 2**24


class Corpus(Pytree):
    """N tokens in D documents. Unlike counts, it can be passed through `jit` and `vmap`.

    Attributes:
        documents, words: of each token, shape [N], in no promised order.
        lengths: the tokens in each document, shape [D].
        longest, commonest: bounds on a document's length and on a word's total count.
    """

    documents: Array
    words: Array
    lengths: Array
    vocabulary_size: int = static()
    longest: int = static()
    commonest: int = static()

    @classmethod
    def of(cls, y: Any, vocabulary_size: int, num_documents: int | None = None) -> "Corpus":
        """From counts [D, V], dense or sparse, or from a tuple (documents, words, counts).

        Repeated pairs of a document and a word add up. Triples end at the last document that they
        name, unless `num_documents` says that empty ones follow.
        """
        if isinstance(y, Corpus):
            if y.vocabulary_size != vocabulary_size:
                raise ValueError(
                    f"the corpus has {y.vocabulary_size:,} words in its vocabulary and the model "
                    f"{vocabulary_size:,}; they must agree"
                )
            return y
        if not is_concrete(y):
            raise TypeError(
                "the number of tokens sets the program's shapes, so counts cannot be traced; "
                "pass Corpus.of(counts, vocabulary_size), made outside jit and vmap"
            )
        documents, words, counts, num_documents = _triples(y, vocabulary_size, num_documents)
        if not 1 <= num_documents <= MOST_TOKENS or counts.sum() > MOST_TOKENS:
            raise ValueError(
                f"a corpus takes from 1 to {MOST_TOKENS:,} documents and at most as many tokens; "
                f"got {num_documents:,} and {counts.sum():,.0f}"
            )
        # A sweep then reads the larger of its two tables in order, and the smaller from the cache.
        by_word = vocabulary_size > num_documents
        order = np.lexsort((documents, words) if by_word else (words, documents))
        documents, words = (
            np.repeat(column[order].astype(np.int32), counts[order].astype(np.intp))
            for column in (documents, words)
        )
        lengths = np.bincount(documents, minlength=num_documents).astype(np.int32)
        bounds = lengths.max(), np.bincount(words, minlength=1).max()
        arrays: tuple[Any, Any, Any] = documents, words, lengths
        return cls(*arrays, vocabulary_size, *(max(int(b), 1) for b in bounds))

    @property
    def num_documents(self) -> int:
        """D, with any empty documents."""
        return self.lengths.shape[-1]

    @property
    def num_tokens(self) -> int:
        """N."""
        return self.words.shape[-1]

    def counts(self) -> Array:
        """The dense counts [D, V]."""
        empty = jnp.zeros((self.num_documents, self.vocabulary_size), jnp.int32)
        return empty.at[self.documents, self.words].add(1)

    def _by_document(self, labels: Array, capacity: int) -> Array:
        """How many of the tokens' `labels` [N] each document has in each topic, shape [D, K]."""
        return _counted(self.documents, labels, self.num_documents, capacity)

    def _by_word(self, labels: Array, capacity: int) -> Array:
        """Likewise for each word, shape [V, K]. Label -1 counts nowhere."""
        return _counted(self.words, labels, self.vocabulary_size, capacity)


def _counted(rows: Array, labels: Array, num_rows: int, capacity: int) -> Array:
    cells = jnp.where(labels < 0, -1, rows * capacity + labels)
    flat = jax.ops.segment_sum(jnp.ones_like(cells), cells, num_rows * capacity)
    return flat.reshape(num_rows, capacity)


def _triples(
    y: Any, size: int, num_documents: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Checked columns of documents, words and counts, and the number of documents."""
    if isinstance(y, tuple):
        columns = [as_real(column, "each of y's columns") for column in y]
        if len(y) != 3 or any(np.ndim(c) != 1 or len(c) != len(columns[0]) for c in columns):
            raise ValueError(
                "a tuple y must be (documents, words, counts), three vectors of one length; "
                f"got the shapes {[np.shape(column) for column in columns[:4]]}"
            )
    else:
        sparse = hasattr(y, "tocoo")
        table: Any = y.tocoo() if sparse else np.asarray(as_real(y, "y"))
        if len(table.shape) != 2 or table.shape[1] != size:
            raise ValueError(
                f"y must be counts of shape [documents, {size}], with a column for each word of "
                f"the vocabulary, or a tuple (documents, words, counts); got {list(table.shape)}"
            )
        places = (table.row, table.col) if sparse else np.nonzero(table)
        columns = [*places, as_real(table.data, "y") if sparse else table[places]]
        num_documents = table.shape[0]
    documents, words, counts = (np.asarray(column, float) for column in columns)
    for name, column in ("document", documents), ("word", words), ("count", counts):
        whole = np.isfinite(column) & (column >= 0) & (np.floor(column) == column)
        if not whole.all():
            bad = np.argmin(whole)
            raise ValueError(
                f"every {name} must be a whole number of at least 0; got the count {counts[bad]:g} "
                f"for word {words[bad]:.10g} in document {documents[bad]:.10g}"
            )
    if words.max(initial=0) >= size:
        raise ValueError(
            f"word {words.max():.0f} is outside the vocabulary of {size:,}; drop it, or build the "
            "model with a vocabulary that includes words unseen in training"
        )
    named = int(documents.max(initial=-1)) + 1
    if num_documents is not None and named > num_documents:
        raise ValueError(f"y names document {named - 1:,}, but only {num_documents:,} are expected")
    return documents, words, counts, named if num_documents is None else num_documents
