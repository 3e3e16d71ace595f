"""A fitted language model."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.keys import read_key
from dpjax.core.pytree import is_concrete, require_size, static
from dpjax.core.variates import choose, open_uniform
from dpjax.distributions.learnable import Values
from dpjax.families.language import backoff
from dpjax.families.language.contexts import ContextTree
from dpjax.families.language.model import LanguageModel
from dpjax.families.language.texts import Text, holds_several
from dpjax.posterior.diagnostics import require_one_known
from dpjax.posterior.fitted import Fitted


class LanguageFit(Fitted):
    """What `infer` returns for an `NGram` or a `SequenceMemoizer`.

    Predictions average over the kept seatings. They condition on the fitted text alone: new tokens
    serve as context, and are not added to the counts.

    Attributes:
        values: the draws [chains, draws, ...] of each learned hyperparameter, by name.
        num_tables: the tables in all the tree's nodes, shape [chains, draws].
        levels: the seatings [chains, kept, tokens] of the last of every `stride` draws.
        state, keys, num_sweeps: what `extend` continues from.
        status: failure flags; see `dpjax.check`.
    """

    model: LanguageModel
    tree: ContextTree
    values: Values
    num_tables: Array
    levels: Array
    method: Any
    state: Any
    keys: Array
    status: Array
    num_sweeps: int = static()
    thin: int = static()
    stride: int = static()

    def log_prob(self, y: Any) -> Array:
        """Each token's log probability given those before it.

        Args:
            y: one sequence of tokens, or several.

        Returns:
            Shape [tokens]; several sequences run end to end.
        """
        tree, text = self._host_tree(), Text.read(y, self.model.vocabulary_size)
        if not len(contexts := text.contexts):
            return jnp.zeros(0)
        nodes, depths = tree.locate(text, contexts, self.model.max_depth)
        questions = backoff.ask(tree, nodes, depths, text.symbols[contexts + 1])
        return jnp.asarray(self._averaged(questions)[: len(contexts)], float)

    def perplexity(self, y: Any) -> float:
        """The exponential of minus the mean of `log_prob(y)`; lower is better."""
        scores = np.asarray(self.log_prob(y), float)
        if not len(scores):
            raise ValueError("perplexity needs at least one token")
        return float(np.exp(-scores.mean()))

    def predict(self, prompt: Any = ()) -> Array:
        """The probability [vocabulary] of each word after a sequence that begins with `prompt`."""
        questions = self._ask_next(self._host_tree(), self._read_prompt(prompt))
        return jnp.asarray(np.exp(self._averaged(questions)[: self.model.vocabulary_size]), float)

    def generate(self, key: Array, num_tokens: int, prompt: Any = ()) -> np.ndarray:
        """Tokens [`num_tokens`] that continue `prompt`, from one seating picked at random."""
        if not is_concrete(key):
            raise TypeError("contexts are indexed on the host, so generate outside jit and vmap")
        key = read_key(key)
        tree, symbols = self._host_tree(), self._read_prompt(prompt).symbols
        uniforms = np.asarray(open_uniform(key, (require_size("num_tokens", num_tokens, 0) + 1,)))
        seating = next(self._seatings([int(float(uniforms[0]) * self._num_seatings)]))
        for uniform in uniforms[1:]:
            scores = backoff.log_predictive(*seating, *self._ask_next(tree, Text(symbols)))
            symbols = np.append(symbols, _pick(uniform, scores, self.model.vocabulary_size))
        return symbols[len(symbols) - num_tokens :]

    def _own_traces(self) -> dict[str, Any]:
        return {"num_tables": self.num_tables}

    def _heading(self) -> list[str]:
        chains, draws = self.num_tables.shape
        return [
            f"{type(self.model).__name__} over {self.model.vocabulary_size:,} words; "
            f"{self.tree.num_tokens:,} tokens in {len(self.tree.nodes.sizes):,} contexts",
            f"{chains} x {draws:,} draws; {self._num_seatings:,} seatings kept",
        ]

    @property
    def _num_seatings(self) -> int:
        return math.prod(self.levels.shape[:2])

    def _host_tree(self) -> ContextTree:
        require_one_known(self)
        return jax.tree.map(np.asarray, self.tree)

    def _read_prompt(self, prompt: Any) -> Text:
        if holds_several(prompt):
            raise ValueError("the prompt must be one sequence of tokens")
        return Text.read(prompt, self.model.vocabulary_size)

    def _ask_next(self, tree: ContextTree, text: Text) -> tuple[backoff.Queries, backoff.Cuts]:
        node, depth = tree.locate(text, np.array([len(text.symbols) - 1]), self.model.max_depth)
        words = np.arange(self.model.vocabulary_size)
        return backoff.ask(tree, node.repeat(len(words)), depth.repeat(len(words)), words)

    def _seatings(self, indices: Any) -> Iterator[tuple[Any, ...]]:
        """The first arguments of `log_predictive` for some of the kept seatings."""
        tree, (values, levels) = (
            jax.device_put(self.tree),
            jax.device_get((self.values, self.levels)),
        )
        for index in indices:
            chain, kept = divmod(index, levels.shape[1])
            draw = (kept + 1) * self.stride - 1
            model = self.model.given({name: each[chain, draw] for name, each in values.items()})
            key = _fragment_key(self.keys, chain, draw)
            yield key, model, tree, backoff.count(tree, levels[chain, kept])

    def _averaged(self, questions: tuple[backoff.Queries, backoff.Cuts]) -> np.ndarray:
        total, questions = np.array(-np.inf), jax.device_put(questions)
        for seating in self._seatings(range(self._num_seatings)):
            total = np.logaddexp(total, np.asarray(backoff.log_predictive(*seating, *questions)))
        return total - math.log(self._num_seatings)


@jax.jit
def _fragment_key(keys: Array, chain: int, draw: int) -> Array:
    # Sweeps count their keys up from 0, so these count down from the other end.
    return jax.random.fold_in(keys[chain], ~jnp.uint32(draw))


@jax.jit(static_argnums=2)
def _pick(uniform: Array, log_weights: Array, size: int) -> Array:
    return choose(uniform, log_weights[:size])
