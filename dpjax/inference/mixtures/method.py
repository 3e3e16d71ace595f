"""What all inference methods share: their public steps, and their size."""

from typing import Any, NamedTuple, Self

import jax
from jax import Array

from dpjax.core.pytree import Pytree, require_size, static
from dpjax.core.status import flag_invalid, flag_unmet
from dpjax.core.threefry import unrolled
from dpjax.data.rows import Rows
from dpjax.inference.mixtures.job import Job
from dpjax.mixture import Mixture

MAX_CAPACITY = 2**14


class Info(NamedTuple):
    """What a step reports, apart from its state.

    Attributes:
        overflow: how often the truncation level was too low; see each method.
        log_evidence: the variational method's lower bound; otherwise None.
    """

    num_clusters: Array
    overflow: Array
    log_evidence: Array | None = None


class Method(Pytree):
    """A way to fit a mixture.

    Args:
        capacity: the truncation level. The default follows from the prior and the rows.
    """

    capacity: int | None = static(default=None)

    def __post_init__(self) -> None:
        if self.capacity is not None:
            self._assign(capacity=require_size("capacity", self.capacity, 2, MAX_CAPACITY))
        super().__post_init__()

    def init(
        self,
        key: Array,
        model: Mixture,
        y: Any,
        x: Any = None,
        *,
        mask: Any = None,
        subjects: Any = None,
    ) -> Any:
        """One chain's starting state, for `step`. The model and the rows are as for `infer`."""
        self._require_support(model)
        job = Job.of(model, y, x, mask, subjects)
        method = self._prepared(job.described, len(job.units))
        job.check()
        state = start(method, key, job.compiled, job.units)
        return state.replace(status=state.status | job.status)

    def step(
        self,
        key: Array,
        state: Any,
        model: Mixture,
        y: Any,
        x: Any = None,
        *,
        mask: Any = None,
        subjects: Any = None,
    ) -> tuple[Any, Info]:
        """One sweep or update of `state`, given the same model and rows as `init`.

        Returns:
            The new state, and a report with `num_clusters`, `overflow` and, for the variational
            method, `log_evidence`.
        """
        self._require_support(model)
        job = Job.of(model, y, x, mask, subjects)
        return _step(self, key, state, job.compiled, job.units)

    def _prepared(self, model: Mixture, num_rows: int) -> Self:
        """This method with every default settled, having checked that it suits the model."""
        self._require_support(model)
        if self.capacity is not None:
            return self
        wanted = self._capacity_wanted(model, num_rows)
        return self.replace(capacity=min(wanted + -wanted % 8, MAX_CAPACITY))

    def _tolerance(self, model: Mixture, num_rows: int) -> float:
        """The mean `overflow` of a step above which the capacity counts as binding."""
        return 0.0

    def _thin(self, model: Mixture, num_rows: int) -> int:
        return 1

    def _omission(self, model: Mixture) -> str:
        """A warning for `infer`, if some of the posterior would never be explored."""
        return ""

    def _require_support(self, model: Mixture) -> None:
        if not isinstance(model, Mixture):
            raise TypeError(f"the model must be a dpjax.Mixture; got {type(model).__name__}")

    def _capacity_wanted(self, model: Mixture, num_rows: int) -> int:
        raise NotImplementedError

    def _start(self, key: Array, model: Mixture, rows: Rows) -> Any:
        raise NotImplementedError

    def _step(self, key: Array, state: Any, model: Mixture, rows: Rows) -> tuple[Any, Info]:
        raise NotImplementedError


@jax.jit
def start(method: Method, key: Array, model: Mixture, rows: Rows) -> Any:
    state = method._start(unrolled(key), model, rows)
    misplaced = flag_unmet(model.weights.fit_requirements(rows.x))
    return state.replace(status=state.status | flag_invalid(model) | misplaced)


@jax.jit
def _step(method: Method, key: Array, state: Any, model: Mixture, rows: Rows) -> tuple[Any, Info]:
    return method._step(key, state, model, rows)
