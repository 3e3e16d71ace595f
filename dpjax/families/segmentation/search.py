"""A greedy search over ordered partitions, scored by expectation propagation.

The method is Ghosh and Sudderth's (2012).
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dpjax.core.pytree import Pytree, Requirement, require_size, static
from dpjax.families.segmentation.scene import Scene
from dpjax.families.segmentation.scoring import Layering, Scorer
from dpjax.families.segmentation.variational import LayerVariational

_SEEDS, _SPLITS, _MERGES, _SMOOTHING_ROUNDS = 36, 6, 4, 3
_DIVIDING_STRENGTH, _LEAST_SHARE = 0.5, 0.01
_NATS_A_CONFUSION = 3.0
"""Roughly what a boundary costs for each point that its layers' fields might confuse."""


class ExpectationPropagation(Pytree):
    """Merge, split, relabel and reorder a `Segmentation`'s layers while its probability rises.

    Args:
        start: gives the first partition, unless a scene's edges divide it into regions. Then the
            search starts from the largest of those, of which it takes at most `start.capacity`.
        num_rounds: the most passes over the four kinds of move.
        tolerance: the change in a layer's log evidence at which its updates stop.
    """

    start: LayerVariational = LayerVariational(num_restarts=2, num_steps=150)
    num_rounds: int = static(default=4)
    tolerance: Any = 0.05

    def __post_init__(self) -> None:
        if not isinstance(self.start, LayerVariational):
            raise TypeError("start must be an inference.LayerVariational")
        require_size("num_rounds", self.num_rounds, 0)
        self._make_real("tolerance")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield (self.tolerance > 0) & (self.tolerance < np.inf), "tolerance must be above 0"


def from_edges(scene: Scene, scorer: Scorer, capacity: int) -> np.ndarray | None:
    """Labels [N] by the regions that strong edges enclose, largest first; None if there is one.

    A point of a tiny region joins the region with which it is most correlated.
    """
    regions = scene._regions(_DIVIDING_STRENGTH)
    sizes = np.bincount(regions)
    count = min(int(np.sum(sizes >= _LEAST_SHARE * len(scene))), capacity)
    if count < 2:
        return None
    members = regions == np.argsort(-sizes, kind="stable")[:count, None]
    loadings = scorer.loadings[:, : len(scene)]
    likeness = np.einsum("kr,rn->kn", [loadings[:, each].mean(1) for each in members], loadings)
    labels = np.where(members.any(0), members.argmax(0), likeness.argmax(0))
    return np.pad(labels, (0, len(scorer.present) - len(scene)), constant_values=-1)


def improved(random: np.random.Generator, scorer: Scorer, current: Layering) -> Layering:
    """One round. Each kind of move is repeated for as long as one of its proposals is accepted."""
    for moves in _relabelings, _merges, _reorderings, _splits, _relabelings:
        least = 2 * float(scorer.tolerance)
        while better := next(
            (new for new in moves(random, scorer, current) if new.score > current.score + least),
            None,
        ):
            current = better
    return current


def _relabelings(_: Any, scorer: Scorer, current: Layering) -> Iterator[Layering]:
    """Every point to its likeliest layer at once; failing that, the surest quarter, and so on."""
    logs = np.add(*scorer.conditionals(current))
    gains = (logs.max(0) - logs[current.labels, np.arange(logs.shape[1])]) * scorer.present
    count = np.sum(gains > 0.1)
    while count:
        moving = gains >= np.sort(gains)[-count]
        yield scorer.scored(
            np.where(moving, logs.argmax(0), current.labels), range(len(current)), current
        )
        count //= 4


def _merges(_: Any, scorer: Scorer, current: Layering) -> Iterator[Layering]:
    """The likeliest few pairs, judged by their features and by the boundary between them."""
    first, second = np.triu_indices(len(current), 1)
    if not len(first):
        return
    names, own = np.arange(len(current)), scorer.log_marginals(current.totals)
    chances = np.exp(scorer.conditionals(current)[0])
    confusions = np.array([chances[:, current.labels == name].sum(1) for name in names])
    gains = (
        scorer.log_marginals(current.totals[first] + current.totals[second])
        - own[first]
        - own[second]
    )
    gains += _NATS_A_CONFUSION * (confusions + confusions.T)[first, second]
    for pair in np.argsort(-gains)[:_MERGES]:
        for kept, gone in itertools.permutations((second[pair], first[pair])):
            yield scorer.scored(
                np.where(current.labels == gone, kept, current.labels), names, current
            )


def _reorderings(_: Any, scorer: Scorer, current: Layering) -> Iterator[Layering]:
    """All the swaps of neighbouring layers that help, in one pass."""
    best = current
    for place in range(len(current) - 1):
        order = list(range(len(current)))
        order[place : place + 2] = place + 1, place
        best = max(best, scorer.scored(best.labels, order, best), key=lambda each: each.score)
    yield best


def _splits(random: np.random.Generator, scorer: Scorer, current: Layering) -> Iterator[Layering]:
    """Pieces grown from random points, as layers in front of their segments.

    Smoothed pieces are cheap under the prior; a few that follow the features alone come after them.
    """
    seeds = random.permutation(np.flatnonzero(scorer.present))[:_SEEDS]
    for smooth, count in (True, _SPLITS), (False, _SPLITS // 3):
        grown = [_grown(random, scorer, current, seed, smooth) for seed in seeds[: 6 * count]]
        distinct = {piece.tobytes(): piece for piece in grown if piece is not None}
        if not distinct:
            continue
        members = np.array(list(distinct.values()))
        parents = current.labels[members.argmax(1)]
        inside, whole = scorer.totals(members), current.totals[parents]
        gains = sum(map(scorer.log_marginals, (inside, whole - inside))) - scorer.log_marginals(
            whole
        )
        for index in np.argsort(-gains)[: min(count, np.sum(gains > 0))]:
            order = np.insert(np.arange(len(current)), parents[index], len(current))
            labels = np.where(members[index], len(current), current.labels)
            yield scorer.scored(labels, order, current)


def _grown(
    random: np.random.Generator, scorer: Scorer, current: Layering, seed: int, smooth: bool
) -> np.ndarray | None:
    """Points of the seed's segment that resemble those around it; `smooth` by the covariance."""
    loadings, within = scorer.loadings, current.labels == current.labels[seed]
    likeness = np.where(within, np.einsum("r,rn->n", loadings[:, seed], loadings), -np.inf)
    likeness[seed] = np.inf
    size = max(int(within.sum() * 0.05 ** random.random() / 2), 1)
    piece = np.isin(np.arange(len(within)), np.argsort(likeness)[-size:])
    for _ in range(_SMOOTHING_ROUNDS):
        sides = np.array([piece, within & ~piece])
        if not sides.any(1).all():
            return None
        votes = np.tanh(np.subtract(*scorer.log_fits(scorer.totals(sides)))) * within
        if smooth:
            votes = np.einsum("r,rn->n", np.einsum("rn,n->r", loadings, votes), loadings)
        piece = within & (votes > 0)
    return piece if 0 < piece.sum() < within.sum() else None
