"""Rules made of other rules."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from dpjax.core.lanes import select
from dpjax.core.pytree import Requirement
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.stopping.conclusion import Conclusion, Kept
from dpjax.sequential.stopping.rule import Block, Needs, Rule, Scores


class Combined(Rule):
    """The run's statistic is the first rule's, and its interval's ends have an entry for each."""

    rules: tuple[Rule, ...]
    _join: ClassVar[Callable[[Any, Any], Any]]

    def __init__(self, *rules: Rule) -> None:
        if not rules or not all(isinstance(rule, Rule) for rule in rules):
            raise TypeError(f"{type(self).__name__} takes rules from dpjax.stopping, one by one")
        self._assign(rules=rules)

    def init(self, prior: DirichletProcess, max_vertices: int) -> list[Any]:
        return [rule.init(prior, max_vertices) for rule in self.rules]

    def score(self, state: list[Any], block: Block) -> Scores:
        parts = [rule.score(own, block) for rule, own in zip(self.rules, state, strict=True)]
        statuses = [part.status for part in parts if part.status is not None]
        return parts[0]._replace(
            stop=functools.reduce(type(self)._join, (part.stop for part in parts)),
            unscored=functools.reduce(operator.or_, (part.unscored for part in parts)),
            state_after=lambda count: [part.state_after(count) for part in parts],
            status=functools.reduce(operator.or_, statuses) if statuses else None,
        )

    def forget(
        self, state: list[Any], interval: Block, factor: Array, following: DirichletProcess
    ) -> tuple[list[Any], Array]:
        pairs = zip(self.rules, state, strict=True)
        parts = [rule.forget(own, interval, factor, following) for rule, own in pairs]
        return [own for own, _ in parts], functools.reduce(operator.or_, (s for _, s in parts))

    def requirements_on(self, prior: DirichletProcess) -> Iterable[Requirement]:
        return (need for rule in self.rules for need in rule.requirements_on(prior))

    def _conclude(self, state: list[Any], whole: Block) -> Conclusion:
        parts = [rule._conclude(own, whole) for rule, own in zip(self.rules, state, strict=True)]
        # The higher codes say the most.
        obstacle = jnp.stack([part.obstacle for part in parts]).max()
        low, high = zip(*(part.interval or (None, None) for part in parts), strict=True)
        kept = [part.kept for part in parts if part.kept is not None]
        return Conclusion(
            obstacle,
            (low, high),
            parts[0].statistic,
            functools.reduce(_least, kept) if kept else None,
            next((part.best for part in parts if part.best is not None), None),
        )

    def _for_weights(self) -> Self:
        return self.replace(rules=tuple(rule._for_weights() for rule in self.rules))

    def _require_shapes(self, prior: DirichletProcess) -> None:
        for rule in self.rules:
            rule._require_shapes(prior)

    @property
    def _needs(self) -> Needs:
        each = [rule._needs for rule in self.rules]
        most = Needs(*map(max, zip(*each, strict=True)))
        return most._replace(block_size=min(needs.block_size for needs in each))

    @property
    def _short_block_limit(self) -> float:
        return min(rule._short_block_limit for rule in self.rules)


class AllOf(Combined):
    """Stop at the first sample that meets all of `rules`, a list of stopping rules."""

    _join = operator.and_
    __init__ = Combined.__init__


class AnyOf(Combined):
    """Stop at the first sample that meets any of `rules`, a list of stopping rules."""

    _join = operator.or_
    __init__ = Combined.__init__


def _least(one: Kept, other: Kept) -> Kept:
    later = select(one.num_discarded >= other.num_discarded, one, other)
    return later._replace(effective_size=jnp.minimum(one.effective_size, other.effective_size))
