"""The tree of a text's contexts, built and searched on the host a level at a time."""

from typing import NamedTuple

import numpy as np

from dpjax.core.pytree import Pytree, register
from dpjax.families.language.texts import Text

MOST_VISITS = 2**26
"""The limit on the nodes from the root to a token's context, summed over the tokens."""


@register
class Nodes(NamedTuple):
    """Contexts, by level and then in sorted order. The root is 0, and its parent is -1.

    Attributes:
        levels: the number of nodes above each.
        depths: the context's length, which jumps where a chain that does not branch is collapsed.
        positions: a place in the text with this context.
        symbols: the first symbol by which the context extends its parent's.
        sizes: the tokens that follow it.
        child_starts, pair_starts: where each node's children and pairs begin, and the last's end.
    """

    parents: np.ndarray
    levels: np.ndarray
    depths: np.ndarray
    positions: np.ndarray
    symbols: np.ndarray
    sizes: np.ndarray
    child_starts: np.ndarray
    pair_starts: np.ndarray


@register
class Pairs(NamedTuple):
    """Each context with each word seen after it, sorted by both.

    Attributes:
        parents: the same word's pair in the parent context, or -1.
        firsts, sizes: the range of the pair's tokens. Tokens are numbered by word and then by
            context, so that every pair has a range.
    """

    nodes: np.ndarray
    words: np.ndarray
    parents: np.ndarray
    firsts: np.ndarray
    sizes: np.ndarray


@register
class Choices(NamedTuple):
    """For each token, from the root down, the pairs in which it is not the first.

    Only there can it join a table. `starts` gives each token's range, and the last's end.
    """

    tokens: np.ndarray
    pairs: np.ndarray
    starts: np.ndarray


class ContextTree(Pytree):
    """Every context of a text, and the words that follow it. A parent drops the oldest words."""

    text: Text
    nodes: Nodes
    pairs: Pairs
    choices: Choices

    @classmethod
    def of(cls, text: Text, max_depth: int, full_levels: int) -> "ContextTree":
        """Contexts of up to `max_depth` symbols; none is collapsed in the first `full_levels`."""
        contexts = text.contexts
        if not len(contexts):
            raise ValueError("there are no tokens to fit; pass at least one")
        order = np.argsort(text.ranks(max_depth)[contexts], kind="stable")
        places, before = contexts[order], np.empty_like(contexts)
        before[order] = np.roll(places, 1)
        shared = text.shared_lengths(contexts, text, before, max_depth)[order]
        shared[0] = -1
        levels = _levels(shared, text.reaches(max_depth)[places], full_levels)
        pairs, choices = _pairs(levels, text.symbols[places + 1])
        parents, depths, firsts, sizes = map(np.concatenate, zip(*levels, strict=True))
        ends = np.arange(len(parents) + 1)
        nodes = Nodes(
            parents,
            np.repeat(np.arange(len(levels)), [len(level.sizes) for level in levels]),
            depths,
            places[firsts],
            text.symbols[places[firsts] - np.where(parents < 0, 0, depths[parents])],
            sizes,
            np.searchsorted(parents, ends),
            np.searchsorted(pairs.nodes, ends),
        )
        return cls(text, Nodes(*(each.astype(np.int32) for each in nodes)), pairs, choices)

    @property
    def num_tokens(self) -> int:
        return len(self.choices.starts) - 1

    def locate(
        self, text: Text, contexts: np.ndarray, max_depth: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The longest known part of each of another text's contexts: a node, and a length.

        A length short of the node's depth lies inside the edge above it.
        """
        nodes, reaches = self.nodes, text.reaches(max_depth)[contexts]
        found, active, visits = np.zeros(len(contexts), int), np.arange(len(contexts)), 0
        # Going down by each edge's first symbol alone leads to a context that shares the most.
        while len(active := active[reaches[active] > nodes.depths[found[active]]]):
            visits = count_visits(visits, len(active))
            wanted = text.symbols[contexts[active] - nodes.depths[found[active]]]
            children = _find(nodes.symbols, nodes.child_starts, found[active], wanted)
            active = active[children >= 0]
            found[active] = children[children >= 0]
        lengths = text.shared_lengths(contexts, self.text, nodes.positions[found], max_depth)
        active = np.arange(len(contexts))
        while len(active := active[found[active] > 0]):
            active = active[nodes.depths[nodes.parents[found[active]]] >= lengths[active]]
            found[active] = nodes.parents[found[active]]
        return found, lengths

    def deepest_pairs(self, nodes: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Each word's pair at its node or else the nearest above; -1 for a word never seen."""
        found, active = np.full(len(words), -1), np.arange(len(words))
        while len(active):
            found[active] = _find(self.pairs.words, self.nodes.pair_starts, nodes, words[active])
            missing = (found[active] < 0) & (nodes > 0)
            active, nodes = active[missing], self.nodes.parents[nodes[missing]]
        return found


def ranges(firsts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`arange(first, first + size)` for each, end to end."""
    return np.repeat(firsts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())


class _Level(NamedTuple):
    """Some nodes, each with its range of the sorted contexts."""

    parents: np.ndarray
    depths: np.ndarray
    firsts: np.ndarray
    sizes: np.ndarray


def _levels(shared: np.ndarray, reaches: np.ndarray, full_levels: int) -> list[_Level]:
    """From sorted contexts' lengths, and how much each shares with the one before."""
    levels = [_Level(*np.array([[-1], [0], [0], [len(shared)]]))]
    num_nodes, visits = 1, count_visits(0, len(shared))
    while len(inner := np.flatnonzero(reaches[levels[-1].firsts] > levels[-1].depths)):
        _, depths, firsts, sizes = levels[-1]
        visits = count_visits(visits, sizes[inner].sum())
        active, owners = ranges(firsts[inner], sizes[inner]), np.repeat(inner, sizes[inner])
        common = shared[active]
        starts = np.flatnonzero(common <= depths[owners])
        common[starts] = reaches[active[starts]]
        deepest = np.minimum.reduceat(common, starts)
        levels.append(
            _Level(
                num_nodes - len(sizes) + owners[starts],
                np.minimum(deepest, len(levels)) if len(levels) < full_levels else deepest,
                active[starts],
                np.diff(starts, append=len(active)),
            )
        )
        num_nodes += len(starts)
    return levels


def _pairs(levels: list[_Level], words: np.ndarray) -> tuple[Pairs, Choices]:
    """From the word after each of the sorted contexts."""
    contexts = np.argsort(words, kind="stable")
    words, tokens = words[contexts], np.arange(len(words))
    node_of, above = np.full(len(words), -1), np.full(len(words), -1)
    parts, later, num_nodes, num_pairs = [], [], 0, 0
    for _, _, firsts, sizes in levels:
        node_of[ranges(firsts, sizes)] = np.repeat(num_nodes + np.arange(len(sizes)), sizes)
        nodes = node_of[contexts[tokens]]
        tokens, above, nodes = (each[nodes >= num_nodes] for each in (tokens, above, nodes))
        first = (np.diff(nodes, prepend=-1) != 0) | (np.diff(words[tokens], prepend=-1) != 0)
        starts = np.flatnonzero(first)
        counts, order = np.diff(starts, append=len(tokens)), np.argsort(nodes[starts], stable=True)
        lead, numbers = starts[order], np.empty_like(order)
        numbers[order] = num_pairs + np.arange(len(order))
        part = nodes[lead], words[tokens[lead]], above[lead], tokens[lead], counts[order]
        parts.append(np.array(part, np.int32))
        above = np.repeat(numbers, counts)
        later.append(np.array([tokens[~first], above[~first]], np.int32))
        num_nodes, num_pairs = num_nodes + len(sizes), num_pairs + len(starts)
    owners, pairs = np.concatenate(later, axis=1)
    order = np.argsort(owners, stable=True)
    ends = np.pad(np.bincount(owners, minlength=len(words)).cumsum(), (1, 0)).astype(np.int32)
    return Pairs(*np.concatenate(parts, axis=1)), Choices(owners[order], pairs[order], ends)


def _find(
    values: np.ndarray, starts: np.ndarray, groups: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """The place of each wanted value within its group's sorted range of `values`, or -1."""
    low, end = starts[groups], starts[groups + 1]
    for bit in reversed(range(int((end - low).max(initial=0)).bit_length())):
        ahead = low + (1 << bit)
        low = np.where((ahead < end) & (values.take(ahead, mode="clip") <= wanted), ahead, low)
    return np.where((low < end) & (values.take(low, mode="clip") == wanted), low, -1)


def count_visits(visits: int, more: int) -> int:
    """The sum, if it is within `MOST_VISITS`."""
    if visits + more > MOST_VISITS:
        raise ValueError(
            f"the tokens pass through more than {MOST_VISITS:,} contexts in all; a run or cycle "
            "of n tokens takes about n ** 2 / 2. Shorten the contexts, as with "
            "SequenceMemoizer(max_depth=16) or a lower order, or pass fewer tokens"
        )
    return visits + more
