"""What a tracker is made of: a learner, and how much it forgets after each interval."""

from collections.abc import Iterable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.arguments import factor_requirements
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, Requirement, is_concrete, require_size, static
from dpjax.sequential.interval import LearnerState
from dpjax.sequential.learner import Learner
from dpjax.sequential.outputs import Outputs, suited
from dpjax.sequential.process import DirichletProcess


class Schedule(Pytree):
    """The fields of a `Tracker`, which its loop and its score read."""

    learner: Learner
    forgetting: Any
    alternative: Any = None
    capacity: int = static(default=4096)
    max_vertices: int | None = static(default=None)
    change_probability: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.learner, Learner):
            raise TypeError("a Tracker needs a dpjax.Learner(prior, rule); the rule may be None")
        self._make_real("forgetting")
        if self.change_probability is not None:
            self._make_real("change_probability")
            if np.ndim(self.change_probability):
                raise ValueError("change_probability must be one number")
        self._assign(capacity=require_size("capacity", self.capacity, low=4))
        if self.max_vertices is not None:
            require_size("max_vertices", self.max_vertices)
        if self.alternative is not None:
            several = isinstance(self.alternative, tuple | list)
            self._assign(alternative=tuple(self.alternative) if several else (self.alternative,))
            for alternative in self.alternative:
                self.learner.prior._require_alternative(alternative)
        if any(np.ndim(schedule) > 1 for schedule in self._schedules):
            raise ValueError("a factor or concentration must be one number, or one an interval")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield from factor_requirements(self.forgetting)
        if (chance := self.change_probability) is not None:
            yield (chance >= 0) & (chance < 1), "change_probability must be at least 0 and below 1"

    @property
    def _schedules(self) -> list[Any]:
        return [self.forgetting, *(other.prior_concentration for other in self.alternative or ())]

    def _suited(self, source: Any) -> Self:
        """With priors that suit the source's outputs."""
        learner = self.learner._for_source(source)
        if self.alternative is None or learner.prior is self.learner.prior:
            return self.replace(learner=learner)
        outputs = Outputs(learner.prior.sample_shape, learner.prior.names)
        alternative = tuple(suited(other, outputs) for other in self.alternative)
        return self.replace(learner=learner, alternative=alternative)

    def _first_prior(self) -> DirichletProcess:
        """The prior, with a place in its base for each alternative."""
        prior, added = self.learner.prior, tuple(other.base for other in self.alternative or ())
        return prior.replace(measure=prior.measure.extended(added), grows=False)

    def _after(self, index: Array) -> tuple[Array, Array]:
        """The factor after an interval, and the weights [J] that the base's parts move toward."""
        factor, *weights = (
            real(schedule)[index] if np.ndim(schedule) else real(schedule)
            for schedule in self._schedules
        )
        if self.alternative is None:
            return factor, self.learner.prior._prior_weights()
        return factor, jnp.pad(
            jnp.asarray(weights, float), (len(self.learner.prior.measure.parts), 0)
        )

    def _with_room(self, state: LearnerState) -> LearnerState:
        return state if len(state.samples) else state._resized(self.learner._buffer_size)

    def _covering(self, count: int, state: LearnerState | None) -> Self:
        """This tracker, having checked that its schedules last for `count` more intervals."""
        if state is not None and is_concrete(state.interval):
            count += int(state.interval)
        for schedule in self._schedules:
            if np.ndim(schedule) and len(schedule) < count:
                raise ValueError(
                    f"a schedule of factors or concentrations has {len(schedule)} entries for "
                    f"{count} intervals; entry t applies after interval t, the last one included"
                )
        return self
