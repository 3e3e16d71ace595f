"""What `infer` does with a `Segmentation`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.compiling import tuned_jit
from dpjax.core.problems import Problem
from dpjax.core.progress import progress_bar
from dpjax.core.pytree import is_concrete
from dpjax.core.status import Status, checked, flag, flag_invalid
from dpjax.core.warning import warn
from dpjax.families.segmentation import variational
from dpjax.families.segmentation.categories import grouped
from dpjax.families.segmentation.fit import SegmentationFit
from dpjax.families.segmentation.model import Layered, Segmentation
from dpjax.families.segmentation.scene import Scene
from dpjax.families.segmentation.scoring import Layering, Scorer
from dpjax.families.segmentation.search import ExpectationPropagation, from_edges, improved
from dpjax.families.segmentation.variational import LayerVariational
from dpjax.inference.fitting import Options, fit_model
from dpjax.posterior.diagnostics import ConvergenceWarning

_METHODS = {"variational": LayerVariational, "expectation_propagation": ExpectationPropagation}


@fit_model.register(Segmentation)
def _fit(model: Segmentation, key: Array, y: Any, x: Any, options: Options) -> SegmentationFit:
    if {options.num_chains, options.num_warmup, options.num_draws, options.thin} != {None}:
        raise ValueError(
            "a Segmentation has no chains or draws; its method's arguments set the effort"
        )
    data = model._read(y, x, options.mask)
    scenes, on_host = model._scenes(x), is_concrete(key, model, data, options.method)
    method, lengths = _choose(options.method, on_host), tuple(map(len, scenes))
    options.refuse_checkpoint(method)
    found: Any = (
        _searched(method, key, model, checked(data), scenes, options.progress)
        if isinstance(method, ExpectationPropagation)
        else tuned_jit(_approximate, on_host)(method, key, model, data)
    )
    fields: Any = *found, lengths
    fit = checked(SegmentationFit(model, method, *fields))
    if (
        isinstance(method, LayerVariational)
        and on_host
        and np.any(fit.num_clusters == method.capacity)
    ):
        message = Problem(
            f"all {method.capacity} layers are in use", "raise LayerVariational(capacity=)"
        )
        warn(message, ConvergenceWarning)
    return fit


def _choose(method: Any, on_host: bool) -> LayerVariational | ExpectationPropagation:
    if method is None:
        return ExpectationPropagation() if on_host else LayerVariational()
    chosen = _METHODS[method]() if isinstance(method, str) and method in _METHODS else method
    if not isinstance(chosen, LayerVariational | ExpectationPropagation):
        raise ValueError(
            f"for a Segmentation, method must be one of {list(_METHODS)}; got {method!r}"
        )
    if isinstance(chosen, ExpectationPropagation) and not on_host:
        raise TypeError('the search runs on the host; under jit and vmap use method="variational"')
    return chosen


def _approximate(method: LayerVariational, key: Array, model: Segmentation, data: Layered) -> Any:
    shares, categories, bound = variational.fitted(method, key, model, data)
    status = data.status | flag_invalid(method) | flag(~jnp.isfinite(bound), Status.NUMERICAL)
    labels = jnp.where(data.present, shares.argmax(1), -1)
    return labels, shares.mT, categories, bound, status


def _searched(
    method: ExpectationPropagation,
    key: Array,
    model: Segmentation,
    data: Layered,
    scenes: list[Scene],
    progress: bool | None,
) -> Any:
    """The fields of a fit, as from `_approximate`."""
    random, count = np.random.default_rng(np.asarray(jax.random.key_data(key))), len(scenes)
    scorers = [Scorer(model, data, index, method.tolerance) for index in range(count)]
    starts: Any = [
        from_edges(scene, scorer, method.start.capacity)
        for scene, scorer in zip(scenes, scorers, strict=True)
    ]
    if any(each is None for each in starts):
        rough = np.asarray(tuned_jit(_approximate, True)(method.start, key, model, data)[0])
        starts = [rough[index] if own is None else own for index, own in enumerate(starts)]
    found = [
        scorer.scored(labels, range(labels.max() + 1))
        for scorer, labels in zip(scorers, starts, strict=True)
    ]
    found = _regrouped(model, found)
    with progress_bar(method.num_rounds * count, "searches", progress) as bar:
        for _ in range(method.num_rounds):
            changed = False
            for index, scorer in enumerate(scorers):
                before = _given_the_others(scorer, found, index)
                found[index] = improved(random, scorer, before)
                changed |= found[index] is not before
                bar.update()
            regrouped = _regrouped(model, found)
            if _log_appearance(scorers[0], regrouped) > _log_appearance(scorers[0], found) - 1e-3:
                found = regrouped
            if not changed:
                break

    capacity = max(map(len, found))
    probabilities = np.zeros((*data.present.shape, capacity))
    categories = np.full((count, capacity), -1, np.int32)
    for index, scorer in enumerate(scorers):
        logs = np.add(*scorer.conditionals(own := _given_the_others(scorer, found, index)))
        shares = np.exp(logs - logs.max(0))
        probabilities[index, :, : len(own)] = (shares / shares.sum(0) * scorer.present).T
        categories[index, : len(own)] = own.categories
    score = sum(each.log_prior for each in found) + _log_appearance(scorers[0], found)
    labels = np.array([each.labels for each in found], np.int32)
    status = np.int32(0 if np.isfinite(score) else Status.NUMERICAL.value)
    return jax.device_put((labels, probabilities, categories, np.float64(score), status))


def _given_the_others(scorer: Scorer, found: list[Layering], index: int) -> Layering:
    """One scene's layering, rescored now that the scorer knows the others'."""
    size = 1 + max(each.categories.max() for each in found)
    scorer.others, scorer.counts = np.zeros((size, scorer.statistics.shape[1])), np.zeros(size)
    for other in found[:index] + found[index + 1 :]:
        np.add.at(scorer.others, other.categories, other.totals)
        np.add.at(scorer.counts, other.categories, 1)
    own = found[index]
    return dataclasses.replace(
        own, log_appearance=scorer.log_appearance(own.totals, own.categories)
    )


def _log_appearance(scorer: Scorer, found: list[Layering]) -> float:
    """Of all the scenes together."""
    scorer.others, scorer.counts = scorer.others[:0], scorer.counts[:0]
    totals = np.concatenate([each.totals for each in found])
    return scorer.log_appearance(totals, np.concatenate([each.categories for each in found]))


def _regrouped(model: Segmentation, found: list[Layering]) -> list[Layering]:
    """All the scenes' layers with categories afresh, numbered from 0."""
    totals = np.concatenate([each.totals for each in found])
    categories = np.arange(count := len(totals))
    if model.categories is not None:
        padded = np.pad(totals, ((0, -count % 64), (0, 0)))
        used = np.arange(len(padded)) < count
        categories = np.asarray(tuned_jit(grouped, True)(model, padded, used))[:count]
    parts = np.split(
        np.unique(categories, return_inverse=True)[1], np.cumsum(list(map(len, found)))
    )
    pairs = zip(found, parts[:-1], strict=True)
    return [dataclasses.replace(each, categories=part) for each, part in pairs]
