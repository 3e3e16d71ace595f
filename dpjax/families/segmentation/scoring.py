"""Ordered partitions of one scene, scored on the host for the search.

Products here and in the search avoid `@`. Its BLAS threads would fight XLA's for the cores, which
takes several times as long as such small products do.
"""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from dpjax.core.compiling import hasty_jit, tuned_jit
from dpjax.core.normal import log_normal_tails
from dpjax.families.segmentation.model import Layered, Segmentation
from dpjax.families.segmentation.propagation import Layer, propagate

_BLOCK, _MOST_CACHED = 16, 2**23


@dataclasses.dataclass
class Layering:
    """Labels [N] from 0 to K - 1, or -1 for padding; and each layer's totals, category and fit."""

    labels: np.ndarray
    totals: np.ndarray
    categories: np.ndarray
    layers: list[Layer]
    log_appearance: float

    def __len__(self) -> int:
        return len(self.totals)

    @property
    def log_prior(self) -> float:
        return sum(layer.log_evidence for layer in self.layers)

    @property
    def score(self) -> float:
        return self.log_prior + self.log_appearance


class Scorer:
    """The joint probability of a scene's partition and features, given the other scenes'.

    Attributes:
        others, counts: each category's sufficient statistics and layers in the other scenes.
    """

    def __init__(self, model: Segmentation, data: Layered, index: int, tolerance: float) -> None:
        self.model, self.tolerance = jax.device_put((model, np.float64(tolerance)))
        self.statistics, self.design, self.present = (np.asarray(part)[index] for part in data[:3])
        self._precise = self.statistics.astype(float)
        self._design = jax.device_put(self.design)
        self.others, self.counts = np.zeros((0, self.statistics.shape[1])), np.zeros(0)
        self._cache: dict[tuple[int, bytes], Layer] = {}
        self._urn = float(model.weights.concentration), float(model.weights.discount)

    @functools.cached_property
    def loadings(self) -> np.ndarray:
        """F [rank, N], up to its sign, for which F'F is near the fields' covariance."""
        return self.design[1:] / np.where(self.present, self.design[0], 1)

    def scored(self, labels: np.ndarray, order: Any, old: Layering | None = None) -> Layering:
        """The segments of `labels` in this `order`. Each starts from its namesake in `old`."""
        order = np.array([name for name in order if np.any(labels == name)])
        members = labels == order[:, None]
        labels = np.where(self.present, members.argmax(0), -1)
        inherited = [*(old.categories if old else ()), *[-1] * (order.max() + 1)]
        categories = np.array(inherited)[order]
        taken = np.concatenate([categories, np.flatnonzero(self.counts)])
        categories[categories < 0] = np.setdiff1d(np.arange(len(taken)), taken)[
            : np.sum(categories < 0)
        ]
        layers = []
        for place, name in enumerate(order):
            start = old.layers[name].sites if old and name < len(old) else None
            layers.append(self._layer(place, (labels == place) * 2 - (labels >= place), start))
        totals = self.totals(members)
        return Layering(labels, totals, categories, layers, self.log_appearance(totals, categories))

    def totals(self, members: np.ndarray) -> np.ndarray:
        """The sufficient statistics [K, T] of the sets of points that `members` [K, N] marks."""
        return np.array([self.statistics[each].sum(0) for each in members])

    def log_appearance(self, totals: np.ndarray, categories: np.ndarray) -> float:
        """The terms of the joint probability that these layers' features and categories change."""
        names, places = np.unique(categories, return_inverse=True)
        others = self._others(names)
        pooled = others + (places == np.arange(len(names))[:, None]) @ totals
        gain = self.log_marginals(pooled).sum()
        if self.model.categories is None:
            return gain
        counts = np.bincount(categories, minlength=len(self.counts)).astype(float)
        counts[: len(self.counts)] += self.counts
        log_grouping = self.model.categories.log_partition_probability(_padded(counts, 256))
        return gain - self.log_marginals(others).sum() + float(log_grouping)

    def log_marginals(self, totals: np.ndarray) -> np.ndarray:
        return self._in_blocks(_log_marginals, totals)

    def log_fits(self, totals: np.ndarray) -> np.ndarray:
        """Each point's expected log likelihood [K, N] given K layers' sufficient statistics."""
        slopes = self._in_blocks(_slopes, totals)
        return np.einsum("kt,nt->kn", slopes, self._precise)

    def conditionals(self, current: Layering) -> tuple[np.ndarray, np.ndarray]:
        """The log prior and log likelihood [K, N] of each point's layer, given all other labels."""
        tails = tuned_jit(log_normal_tails, True)
        taken, passed = np.array([tails(layer.scores) for layer in current.layers]).swapaxes(0, 1)
        alike = current.categories == current.categories[:, None]
        pooled = self._others(current.categories) + alike @ current.totals
        return taken + passed.cumsum(0) - passed, self.log_fits(pooled)

    def _in_blocks(self, function: Any, totals: np.ndarray) -> np.ndarray:
        blocks = (
            _padded(totals, _BLOCK)
            .reshape(-1, _BLOCK, totals.shape[1])
            .astype(self.statistics.dtype)
        )
        found = [hasty_jit(function, True)(self.model, block) for block in blocks]
        return np.concatenate(found, dtype=float)[: len(totals)]

    def _others(self, categories: np.ndarray) -> np.ndarray:
        return np.pad(self.others, ((0, 1), (0, 0)))[np.minimum(categories, len(self.others))]

    def _layer(self, place: int, signs: np.ndarray, start: np.ndarray | None) -> Layer:
        signs, (concentration, discount) = signs.astype(np.int8), self._urn
        if (name := (place, signs.tobytes())) not in self._cache:
            if len(self._cache) * len(signs) > _MOST_CACHED:
                self._cache.clear()
            sites = np.zeros((2, len(signs) + 1), self.design.dtype) if start is None else start
            shapes = 1 - discount, concentration + (place + 1) * discount
            found = tuned_jit(propagate, True)(self._design, signs, sites, *shapes, self.tolerance)
            sites, scores, log_evidence = map(np.asarray, found)
            self._cache[name] = Layer(sites, scores, float(log_evidence))
        return self._cache[name]


def _padded(table: np.ndarray, multiple: int) -> np.ndarray:
    """Few shapes mean few compilations."""
    return np.pad(table, [(0, -len(table) % multiple)] + [(0, 0)] * (table.ndim - 1))


def _log_marginals(model: Segmentation, totals: Array) -> Array:
    return jax.vmap(model._log_marginal)(totals)


def _slopes(model: Segmentation, totals: Array) -> Array:
    return jax.vmap(jax.grad(model._log_marginal))(totals)
