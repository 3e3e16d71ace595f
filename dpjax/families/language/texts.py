"""Token sequences on the host: reading them, and sorting and comparing their contexts."""

from typing import Any

import numpy as np

from dpjax.core.pytree import Pytree, is_concrete

START = -1
"""The mark before each sequence. It is the oldest symbol of a context, and is never predicted."""

_MOST_COMPARED = 2**22


class Text(Pytree):
    """Sequences end to end, each after a `START`.

    The context at a position is the symbol there and those before it, newest first, back to the
    `START`. A token's context is the one at the position before its own.
    """

    symbols: np.ndarray

    @classmethod
    def read(cls, y: Any, vocabulary_size: int) -> "Text":
        """From one sequence of tokens, or from a list or matrix of them."""
        sequences = [_as_tokens(each) for each in (y if holds_several(y) else [y])]
        for index, tokens in enumerate(sequences):
            outside = np.flatnonzero((tokens < 0) | (tokens >= vocabulary_size))
            if len(outside):
                raise ValueError(
                    f"token {outside[0]} of sequence {index} is {tokens[outside[0]]}, outside the "
                    f"vocabulary of 0 to {vocabulary_size - 1}; give unknown words a number in "
                    "that range, or raise vocabulary_size"
                )
        parts = [part for tokens in sequences for part in ([START], tokens.astype(np.int32))]
        return cls(np.concatenate(parts or [[START]], dtype=np.int32))

    @property
    def contexts(self) -> np.ndarray:
        """The position of each token's context."""
        return np.flatnonzero(self.symbols != START) - 1

    def reaches(self, max_depth: int) -> np.ndarray:
        """The length of the context at each position, counting the `START`, up to `max_depth`."""
        places = np.arange(len(self.symbols))
        starts = np.maximum.accumulate(np.where(self.symbols == START, places, 0))
        return np.minimum(places - starts + 1, max_depth)

    def ranks(self, max_depth: int) -> np.ndarray:
        """Numbers that sort the contexts by at least their newest `max_depth` symbols.

        This is prefix doubling (Manber and Myers 1993), with a `START` repeating for ever.
        """
        back = np.arange(len(self.symbols)) - (self.symbols != START)
        kinds, ranks = np.unique(self.symbols, return_inverse=True)
        width, known = 1, 0
        while width < max_depth and known < len(kinds):
            known = len(kinds)
            kinds, ranks = np.unique(ranks * known + ranks[back], return_inverse=True)
            width, back = 2 * width, back[back]
        return ranks

    def shared_lengths(
        self, ours: np.ndarray, other: "Text", theirs: np.ndarray, max_depth: int
    ) -> np.ndarray:
        """How many symbols our contexts at `ours` share with the other's at `theirs`.

        Where both advance by one matching symbol, so does the answer. With `ours` rising, that
        spares most of the work on a long repeated passage.
        """
        limits, newest = self.reaches(max_depth)[ours], self.symbols[ours]
        follows = (newest == other.symbols[theirs]) & (newest != START)
        follows &= (np.diff(ours, prepend=-2) == 1) & (np.diff(theirs, prepend=-2) == 1)
        lengths, pending, width = np.zeros(len(ours), int), np.flatnonzero(~follows), 1
        while len(pending):
            steps = lengths[pending, None] + np.arange(width)
            first = self.symbols.take(ours[pending, None] - steps, mode="clip")
            second = other.symbols.take(theirs[pending, None] - steps, mode="clip")
            agree = (first == second) & (steps < limits[pending, None])
            matched = np.logical_and.accumulate(agree, axis=1).sum(1)
            lengths[pending] += matched
            pending = pending[matched == width]
            width = min(2 * width, _MOST_COMPARED // (len(pending) + 1) + 1)
        places = np.arange(len(ours))
        compared = np.maximum.accumulate(np.where(follows, 0, places))
        return np.minimum(lengths[compared] + places - compared, limits)


def holds_several(y: Any) -> bool:
    """Whether `y` is a collection of sequences, and not one sequence."""
    if isinstance(y, list | tuple) or getattr(y, "dtype", None) == np.dtype(object):
        return hasattr(next(iter(y), None), "__len__")
    return getattr(y, "ndim", 1) > 1


def _as_tokens(sequence: Any) -> np.ndarray:
    # One entry of a list tells, where a look at all would be slow.
    if not is_concrete(sequence[:1] if isinstance(sequence, list) else sequence):
        raise TypeError("contexts are indexed on the host, so pass the tokens outside jit and vmap")
    if np.ma.is_masked(sequence):
        raise ValueError("the tokens have masked entries; pass a list of sequences of any lengths")
    tokens = np.asarray(sequence)
    if tokens.ndim != 1 or (tokens.size and tokens.dtype.kind not in "iu"):
        raise TypeError(
            f"a sequence must be a vector of integers; got {tokens.dtype.name} with the shape "
            f"{list(tokens.shape)}. Number the words first, as with "
            "np.unique(words, return_inverse=True)"
        )
    return tokens
