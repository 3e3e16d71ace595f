"""Hierarchical Pitman-Yor language models: the n-gram model and the sequence memoizer."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.keys import read_key
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, require_size, static
from dpjax.core.status import checked, flag_invalid
from dpjax.core.threefry import unrolled
from dpjax.core.variates import open_uniform
from dpjax.distributions import LogNormal, Uniform
from dpjax.distributions.learnable import POSITIVE, Learnable, Values
from dpjax.families.language.contexts import ContextTree
from dpjax.families.language.texts import Text

_UNBOUNDED = 2**30
_MOST_SIMULATED = 2**15
_MOST_LENGTHS = 32
_DEFAULT_DISCOUNTS, _DEFAULT_CONCENTRATIONS = 8, 3


class TextLatent(Pytree):
    """The truth behind simulated tokens.

    Attributes:
        depths: for each token, the length of the context in which it joined a table, having opened
            one in every longer context; -1 if it was drawn from the vocabulary.
        values: the learned hyperparameters.
    """

    depths: Array
    values: Values
    status: Array


class Edges(NamedTuple):
    """The Pitman-Yor processes that lead from some contexts to longer ones."""

    log_concentration: Array
    log_discount: Array


class LanguageModel(Learnable):
    """What the n-gram model and the sequence memoizer share.

    The distribution of the word after a context u is G_u ~ PY(d, a, G_v), where v is u without its
    oldest word, and the empty context's parent is uniform. The length of u sets d and a.
    """

    vocabulary_size: int = static()
    concentration: Any
    discount: Any
    max_depth: int = static()
    full_levels: int = static()

    domains: ClassVar = {"concentration": POSITIVE, "discount": (0.0, 1.0)}
    may_be_zero: ClassVar = ("concentration",)

    def __post_init__(self) -> None:
        self._assign(vocabulary_size=require_size("vocabulary_size", self.vocabulary_size))
        super().__post_init__()

    def index(self, y: Any) -> ContextTree:
        """The contexts of one sequence of tokens, or of several, as a sampler takes them."""
        return ContextTree.of(Text.read(y, self.vocabulary_size), self.max_depth, self.full_levels)

    def simulate(self, key: Array, num_tokens: int | Sequence[int]) -> tuple[Any, TextLatent]:
        """Tokens from the prior, and the truth behind them, in quadratic time.

        Several lengths give a list of sequences, whose latent depths run end to end.

        Returns:
            Tokens [`num_tokens`], and a truth with as many `depths`.
        """
        lengths = [require_size("num_tokens", each) for each in np.atleast_1d(num_tokens).tolist()]
        total = require_size("the number of tokens", sum(lengths), high=_MOST_SIMULATED)
        ends = np.cumsum(lengths)
        begins = np.isin(np.arange(total), ends - lengths)
        tokens, latent = checked(_simulate(self, read_key(key), begins))
        return (jnp.split(tokens, ends[:-1]) if np.ndim(num_tokens) else tokens), latent

    def _edges(self, above: Any, depths: Any) -> Edges:
        """The processes from contexts of length `above` (-1 for the vocabulary) to `depths`.

        Beyond `full_levels`, a is the parent's a times d. A chain of such processes is then one
        process whose discount is the product of theirs (Pitman 1999; Gasthaus and Teh 2010).
        """
        logs = jnp.log(jnp.atleast_1d(real(self.discount)))
        totals, last = jnp.pad(jnp.cumsum(logs), (1, 0)), len(logs) - 1

        def log_product(low: Array, high: Array) -> Array:
            listed = totals[jnp.minimum(high, last) + 1] - totals[jnp.minimum(low, last) + 1]
            return listed + (jnp.maximum(high, last) - jnp.maximum(low, last)) * logs[-1]

        own = jnp.minimum(depths, self.full_levels - 1)
        concentration = jnp.broadcast_to(real(self.concentration), self.full_levels)[own]
        return Edges(jnp.log(concentration) + log_product(own, depths), log_product(above, depths))

    def _require_lengths(self, low: int, high: int) -> None:
        for name in self.domains:
            shape = self._shape_of(name)
            if shape and not (len(shape) == 1 and low <= shape[0] <= high):
                count = high if low == high else f"{low} to {high}"
                raise ValueError(
                    f"{name} must be one number, or a vector of {count} for the context lengths "
                    f"from 0 up; got the shape {list(shape)}"
                )


class NGram(LanguageModel):
    """The hierarchical Pitman-Yor n-gram model (Teh 2006): contexts of `order - 1` words.

    Args:
        vocabulary_size: tokens are the integers below it.
        concentration, discount: a vector with an entry for each context length from 0, or one
            number for all. A distribution is a prior. By default each length learns its own, from
            LogNormal(0, 2) and Uniform(0, 1).

    Example:
        >>> import dpjax as dp
        >>> text = [0, 1, 2] * 20
        >>> fit = dp.infer(0, dp.NGram(3, order=2, concentration=1.0, discount=0.5), text)
        >>> int(fit.predict([0, 1]).argmax())
        2
    """

    def __init__(
        self, vocabulary_size: int, order: int = 3, concentration: Any = None, discount: Any = None
    ) -> None:
        order = require_size("order", order, high=_MOST_LENGTHS)
        self._assign(vocabulary_size=vocabulary_size, max_depth=order - 1, full_levels=order)
        self._assign(**_with_defaults(concentration, discount, order, order))
        self.__post_init__()
        self._require_lengths(order, order)


class SequenceMemoizer(LanguageModel):
    """The same hierarchy with contexts of any length (Wood et al. 2009).

    Args:
        vocabulary_size: tokens are the integers below it.
        concentration: the empty context's, or a vector for the context lengths from 0. A longer
            context has its parent's times its own discount. 0 gives the original memoizer.
        discount: a vector for the context lengths from 0, whose last entry serves all longer ones;
            or one number for all.
        max_depth: the longest context, which bounds the cost of a very repetitive text.

    A distribution is a prior. By default, 3 concentrations are learned from LogNormal(0, 2) and 8
    discounts from Uniform(0, 1).

    Example:
        >>> import dpjax as dp
        >>> tokens, truth = dp.SequenceMemoizer(10).simulate(0, 30)
        >>> tokens.shape, truth.values["discount"].shape
        ((30,), (8,))
    """

    def __init__(
        self,
        vocabulary_size: int,
        concentration: Any = None,
        discount: Any = None,
        max_depth: int | None = None,
    ) -> None:
        depth = _UNBOUNDED if max_depth is None else require_size("max_depth", max_depth, 0)
        lengths = (min(each, depth + 1) for each in (_DEFAULT_CONCENTRATIONS, _DEFAULT_DISCOUNTS))
        self._assign(vocabulary_size=vocabulary_size, max_depth=depth)
        self._assign(**_with_defaults(concentration, discount, *lengths))
        self.__post_init__()
        self._require_lengths(1, min(_MOST_LENGTHS, depth + 1))
        self._assign(full_levels=math.prod(self._shape_of("concentration")))


def _with_defaults(concentration: Any, discount: Any, *lengths: int) -> dict[str, Any]:
    if concentration is None:
        concentration = LogNormal(np.zeros(lengths[0]), 2.0)
    if discount is None:
        discount = Uniform(np.zeros(lengths[1]), 1.0)
    return {"concentration": concentration, "discount": discount}


@jax.jit
def _simulate(model: LanguageModel, key: Array, begins: Array) -> tuple[Array, TextLatent]:
    """The Chinese restaurant franchise, with a new sequence wherever `begins` is true.

    There is no tree: an earlier token shares a context as far back as the two match.
    """
    value_key, word_key, seat_key = jax.random.split(unrolled(key), 3)
    values, places = model.draw_values(value_key), jnp.arange(len(begins), dtype=jnp.int32)
    concentrations, discounts = map(jnp.exp, model.given(values)._edges(places - 1, places))

    def add(place: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        tokens, depths, matches = carry
        longer = jnp.roll(jnp.where(tokens == tokens[place - 1], matches + 1, 0), 1)
        matches = jnp.where(begins | begins[place], begins & begins[place], longer)
        matches = jnp.where(places < place, jnp.minimum(matches, model.max_depth), -1)

        def offer(found: tuple[Array, Array]) -> tuple[Array, Array]:
            depth = found[0] - 1
            present = (matches >= depth) & (depths <= depth)
            through = jnp.cumsum(present * (1 - discounts[depth] * (depths < depth)))
            share = open_uniform(jax.random.fold_in(jax.random.fold_in(seat_key, place), depth), ())
            target = share * (concentrations[depth] + present.sum())
            return depth, jnp.argmax(jnp.append(through >= target, True)).astype(jnp.int32)

        nobody = jnp.int32(len(begins))
        depth, mate = lax.while_loop(
            lambda found: (found[0] > 0) & (found[1] == nobody), offer, (matches.max() + 1, nobody)
        )
        tokens = tokens.at[place].set(tokens[jnp.where(mate < nobody, mate, place)])
        return tokens, depths.at[place].set(jnp.where(mate < nobody, depth, -1)), matches

    fresh = jax.random.randint(word_key, begins.shape, 0, model.vocabulary_size, jnp.int32)
    tokens, depths, _ = lax.fori_loop(
        jnp.int32(0), jnp.int32(len(begins)), add, (fresh, places, places)
    )
    return tokens, TextLatent(depths, values, flag_invalid(model))
