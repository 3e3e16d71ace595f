"""A fitted topic model."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import jax
import numpy as np
from jax import Array

from dpjax.core.compiling import tuned_jit
from dpjax.core.keys import read_key
from dpjax.core.pytree import is_concrete, require_size, static
from dpjax.data.labels import Columns, by_label, require_rows_in_step
from dpjax.distributions.learnable import Values
from dpjax.families.topics import completion
from dpjax.families.topics.corpus import Corpus
from dpjax.families.topics.gibbs import TopicGibbs
from dpjax.families.topics.model import TopicModel, TopicState
from dpjax.families.topics.top_level import read_times
from dpjax.posterior.diagnostics import require_one_known
from dpjax.posterior.fitted import Fitted


class TopicFit(Fitted):
    """The result of `infer` for a `TopicModel`.

    Chains number their topics differently, so `topics`, `top_words`, `proportions` and `prior`
    average the kept draws of the chain with the highest mean log likelihood. They list the J topics
    that most of those draws hold, largest first, and then one entry that pools all the others,
    seen or not. Scores use every chain.

    Attributes:
        draws: the numbers recorded for every draw, with the leading axes [chains, draws].
        kept: the whole state at every `stride`-th draw, at most 32 or two a chain.
        state, keys, num_sweeps: what `extend` continues from.
        status: failure flags; see `dpjax.check`.
    """

    model: TopicModel
    corpus: Corpus
    x: Any
    draws: dict[str, Any]
    kept: TopicState
    state: TopicState
    keys: Array
    num_sweeps: Array
    status: Array
    thin: int = static()
    stride: int = static()
    _words: Columns = static(default=())

    @property
    def method(self) -> TopicGibbs:
        """The sampler, with its final truncation level."""
        return TopicGibbs(self.state.capacity)

    @property
    def num_topics(self) -> Array:
        """The topics that hold a token, shape [chains, draws]. Many may hold only a few."""
        return self.draws["num_topics"]

    @property
    def values(self) -> Values:
        """The draws [chains, draws, ...] of each hyperparameter; the top level's begin `top_`."""
        return self.draws["values"]

    @property
    def topics(self) -> np.ndarray:
        """The topics' word probabilities, shape [J + 1, V]."""
        chain = self._best_chain()
        counts = self._listed(
            self._mean_counts(chain, self.corpus.words, self.model.vocabulary_size)
        )
        counts = counts.T + np.mean(self.model.given(chain.own_values).smoothing)
        return counts / counts.sum(1, keepdims=True)

    def top_words(
        self,
        vocabulary: Sequence[Any] | None = None,
        *,
        num_words: int = 10,
        distinctive: bool = False,
    ) -> list[list[Any]]:
        """The likeliest words of each of the J topics: their numbers, or entries of `vocabulary`.

        Args:
            num_words: how many of each topic.
            distinctive: rank instead by p log(p / the word's share of the corpus), which passes
                over the words that all topics use.
        """
        size, scores = self.model.vocabulary_size, self.topics[:-1]
        names = range(size) if vocabulary is None else list(vocabulary)
        if isinstance(vocabulary, Mapping | Set) or len(names) != size:
            raise ValueError(f"vocabulary must list the {size:,} words in the order of y's columns")
        if distinctive:
            overall = np.bincount(self.corpus.words, minlength=size) + 1
            scores = scores * np.log(scores * overall.sum() / overall)
        ranked = np.argsort(-scores, axis=1, kind="stable")[
            :, : require_size("num_words", num_words)
        ]
        return [[names[word] for word in row] for row in ranked]

    def prior(self, x: Any = None) -> np.ndarray:
        """Dirichlet parameters of a new document's proportions: [J + 1], or that for each x."""
        chain = self._best_chain()
        concentrations = np.reshape(self.model.given(chain.own_values).concentration, (-1, 1, 1))
        return self._at(x, lambda weights: np.mean(concentrations * weights, 0))

    def alive(self, x: Any) -> np.ndarray:
        """The share of draws in which each of the J topics can be used at each x, [rows, J]."""
        return self._at(x, lambda weights: np.mean(weights > 0, 0))[..., :-1]

    def proportions(self, y: Any = None, x: Any = None, *, key: Array | None = None) -> np.ndarray:
        """The share [documents, J + 1] of each topic in the fitted documents, or in new ones.

        An empty document gets the prior's shares. New documents need short chains, driven by `key`.
        """
        chain = self._best_chain()
        if y is None:
            if x is not None:
                raise ValueError("x needs documents y; for the topics at a time, use prior(x)")
            counts = self._mean_counts(chain, self.corpus.documents, self.corpus.num_documents)
            shares = self._listed(counts) + self.prior(self.x)
        else:
            new, x, _ = self._read_new(y, x, None)
            average = tuned_jit(completion.mean_proportions, True)
            shares = self._listed(
                np.asarray(average(_or_fixed(key), self.model, self.corpus, chain, new, x))
            )
        return shares / shares.sum(1, keepdims=True)

    def log_prob(
        self, y: Any, x: Any = None, *, given: Any = None, key: Array | None = None
    ) -> Array:
        """The log probability of each new document's tokens, as a sequence; 0 for an empty one.

        Each token is predicted from those before it in a random order, which approximates the
        marginal probability.

        Args:
            y, x: new documents, as for `infer`.
            given: other tokens of the same documents. With them, each token of y is predicted from
                these alone, which is document completion.
            key: for the order, or for the short chains on `given`; by default a fixed one.

        Returns:
            Shape [documents].
        """
        new, x, given = self._read_new(y, x, given)
        if np.ndim(self.status):
            raise TypeError("this takes one fit; vmap it over several")
        inputs = _or_fixed(key), self.model, self.corpus, self.kept, new, x, given
        return tuned_jit(_log_probs, is_concrete(inputs))(*inputs)

    def perplexity(
        self, y: Any, x: Any = None, *, given: Any = None, key: Array | None = None
    ) -> Array:
        """exp(-`log_prob` a token), with its arguments, over all new documents; lower is better."""
        new, x, given = self._read_new(y, x, given)
        if not new.num_tokens:
            raise ValueError("perplexity needs at least one token in y")
        return jax.numpy.exp(-self.log_prob(new, x, given=given, key=key).sum() / new.num_tokens)

    def summary(self, vocabulary: Sequence[Any] | None = None, *, num_topics: int = 10) -> str:
        """The sizes, the diagnostics, and the largest topics' shares and own words.

        Args:
            vocabulary: the V words, in the order of y's columns; by default their numbers.
            num_topics: how many to list.
        """
        lines = [super().summary()]
        shares = np.asarray(self.corpus.lengths) @ self.proportions() / self.corpus.num_tokens
        listed = self.top_words(vocabulary, num_words=8, distinctive=True)
        listed = listed[: require_size("num_topics", num_topics)]
        lines += [""] + [
            f"{index:3} {shares[index]:6.1%}  {' '.join(map(str, words))}"
            for index, words in enumerate(listed)
        ]
        return "\n".join(lines)

    def _own_traces(self) -> dict[str, Any]:
        return {name: self.draws[name] for name in ("num_topics", "log_likelihood")}

    def _heading(self) -> list[str]:
        chains, draws = self.num_topics.shape
        return [
            f"{self.corpus.num_documents:,} documents, {self.corpus.num_tokens:,} tokens; "
            f"{chains} x {draws:,} draws; {self.state.capacity} components, with "
            f"{np.mean(np.asarray(self.draws['overflow'])):.2g} tokens in the spare one"
        ]

    def _read_new(self, y: Any, x: Any, given: Any) -> tuple[Corpus, Any, Corpus | None]:
        y, given = by_label(y, self._words, "y"), by_label(given, self._words, "given")
        require_rows_in_step(y=y, x=x, given=given)
        new, x = self.model._read(y, x, fitted=False)
        if given is None:
            return new, x, None
        given = Corpus.of(given, self.model.vocabulary_size, new.num_documents)
        if given.num_documents != new.num_documents:
            raise ValueError(
                f"given has {given.num_documents:,} documents and y {new.num_documents:,}; "
                "they must be two parts of the same ones"
            )
        return new, x, given

    def _at(self, x: Any, average: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """An `average` of the top level's weights [draws, rows, K], listed for each x."""
        rows = x if x is None or np.ndim(x) else [x]
        rows = read_times(self.model.weights, rows, 1 if x is None else len(rows), fitted=False)
        rows, places = (None, 0) if x is None else np.unique(rows, return_inverse=True)
        weights = tuned_jit(_weights_at, True)(self.model, self._best_chain(), rows)
        return self._listed(average(np.asarray(weights)))[places if np.ndim(x) else 0]

    def _best_chain(self) -> TopicState:
        require_one_known(self)
        best = np.asarray(self.draws["log_likelihood"], float).mean(1).argmax()
        return jax.tree.map(lambda leaf: np.asarray(leaf)[best], self.kept)

    def _mean_counts(self, chain: TopicState, rows: Any, num_rows: int) -> np.ndarray:
        """The mean tokens [rows, K] that each document or word has in each component."""
        starts, size = np.asarray(rows, np.intp) * chain.capacity, num_rows * chain.capacity
        total = sum(np.bincount(starts + labels, minlength=size) for labels in chain.labels)
        return np.reshape(total, (num_rows, -1)) / len(chain.labels)

    def _listed(self, by_topic: np.ndarray) -> np.ndarray:
        """From [rows, K] to [rows, J + 1]."""
        chain = self._best_chain()
        sizes = np.array([np.bincount(each, minlength=chain.capacity) for each in chain.labels])
        order = np.argsort(-sizes.mean(0), kind="stable")
        lasting = (sizes > 0).mean(0)[order] > 0.5
        lasting[0] = True
        others = by_topic[:, order[~lasting]].sum(1, keepdims=True)
        return np.hstack([by_topic[:, order[lasting]], others]).astype(float)


def _or_fixed(key: Array | None) -> Array:
    return read_key(0 if key is None else key)


def _log_probs(key: Array, model: TopicModel, fitted: Corpus, kept: TopicState, *new: Any) -> Array:
    pooled = jax.tree.map(lambda leaf: leaf.reshape(kept.status.size, *leaf.shape[2:]), kept)
    return completion.log_probs(key, model, fitted, pooled, *new)


def _weights_at(model: TopicModel, chain: TopicState, x: Any) -> Array:
    count = 1 if x is None else len(x)
    return jax.lax.map(lambda each: each.at(model.weights, x, count), chain.top_level)
