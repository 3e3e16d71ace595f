"""Learn a fixed distribution until a rule says that there are enough samples (Algorithm 1)."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dpjax.core.keys import read_key
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, Requirement, as_real, is_concrete, require_size, static
from dpjax.core.status import checked, flag_invalid
from dpjax.data.samples import (
    as_samples,
    as_vectors,
    each_sample,
    is_table,
    names_in,
    read_samples,
)
from dpjax.sequential import interval, iterables, sources
from dpjax.sequential.importance import read_log_weights
from dpjax.sequential.interval import LearnerState, Trace
from dpjax.sequential.outputs import Outputs, is_widenable, like_outputs, suited
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.resolution import flag_narrow_source
from dpjax.sequential.run import Run, reviewed, run_of
from dpjax.sequential.simulator import Simulator
from dpjax.sequential.stopping.rule import Never, Rule
from dpjax.sequential.storing import Buffer

DEFAULT_BUFFER = 4096
_DEFAULT_CAPACITY = 8192

Searched = tuple[LearnerState, Buffer, Trace | None]


class Learner(Pytree):
    """A prior, a stopping rule and a limit on the samples.

    Args:
        prior: a `DirichletProcess`, which may be an earlier posterior. In the `learn` methods a new
            one over scalars serves for each of several outputs, if they are named, a simulator
            gives them, or the rule is about several.
        rule: one from `dpjax.stopping`; None takes every sample.
        max_samples: the most to take. By default that is all of an array or an iterator, and 4,096
            in single steps, in a tracker or from a source. `learn` allows 2^22 for correlated
            samples, proportions and `Best`, and 2^17 for weighted samples.

    Example:
        >>> import dpjax as dp
        >>> prior = dp.DirichletProcess(dp.distributions.Normal(), concentration=0.0)
        >>> learner = dp.Learner(prior, dp.stopping.MeanPrecision(0.1))
        >>> run = learner.learn(0, dp.distributions.Normal(5.0, 1.0))
        >>> bool(run.stopped), round(float(run.posterior.mean()))
        (True, 5)
    """

    prior: DirichletProcess
    rule: Any = None
    max_samples: int | None = static(default=None)

    def __post_init__(self) -> None:
        if not isinstance(self.prior, DirichletProcess):
            raise TypeError("the prior must be a dpjax.DirichletProcess(base, concentration)")
        if self.rule is None:
            self._assign(rule=Never())
        if not isinstance(self.rule, Rule):
            raise TypeError("the rule must be one from dpjax.stopping, such as PredictiveKL(0.01)")
        if self.max_samples is not None:
            self._assign(max_samples=require_size("max_samples", self.max_samples))
        if np.ndim(self.prior.concentration) or np.ndim(getattr(self.rule, "threshold", 0)):
            raise ValueError("a Learner takes one concentration and threshold; vmap over several")
        # A prior that may yet be widened is checked against the rule once the outputs are known.
        if not (needs := self.rule._needs).names and not (
            needs.vectors and is_widenable(self.prior)
        ):
            self.rule._require_shapes(self.prior)
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        return self.rule.requirements_on(self.prior)

    def learn(
        self,
        key: Array | int,
        source: Any,
        *,
        trace: bool = False,
        log_weights: Callable[[Any], Any] | None = None,
        capacity: int | None = None,
    ) -> Run:
        """Draw from a distribution, a `Simulator` or a function `(key, shape)` to meet the rule.

        Samples are drawn in whole blocks, so more than N are made. If each is costly, use
        `learn_online`. A function is traced anew at each call: `jit` the caller to compile it once.

        Args:
            key: a JAX key, or an integer seed.
            source: gives samples of shape [] or [D], or dicts of named numbers.
            trace: whether to keep the rule's statistic at every sample.
            log_weights: a function that gives one sample's log importance weight, up to a constant.
            capacity: the most samples to keep. Beyond it the posterior holds an even spread,
                with the exact moments of all. By default that is 8,192 for a rule on means if
                samples are correlated or a simulator's, and for proportions and `Best`; else all.

        Returns:
            A `Run`, with the `posterior`, the `num_samples` taken and whether the rule `stopped`
            it.
        """
        key, source = read_key(key), sources.as_source(source)
        if log_weights is not None and not callable(log_weights):
            raise TypeError("for a source, log_weights is a function of one sample")
        if capacity is not None:
            capacity = require_size("capacity", capacity, low=64)
        if sources.is_function(source) or log_weights:
            inline = jax.jit(
                lambda self, key: _learn(self, key, source, trace, capacity, log_weights)
            )
            return reviewed(inline(self, key))
        return reviewed(_learn_compiled(self, key, source, trace, capacity))

    def learn_from(
        self,
        samples: Any,
        length: ArrayLike | None = None,
        *,
        trace: bool = False,
        log_weights: ArrayLike | None = None,
    ) -> Run:
        """Read stored samples [N, ...], of which `length` are real, until the rule is met.

        Args:
            samples: an array, a table, or a dict of named outputs [N].
            length: how many of them are real; the others are padding.
            trace: whether to keep the rule's statistic at every sample.
            log_weights: their log importance weights [N], up to a constant.

        Returns:
            A `Run`, with the `posterior`, the `num_samples` taken and whether the rule `stopped`
            it.
        """
        names = self._names_of(samples)
        samples = as_samples(samples, self.prior.sample_shape, names)
        learner = self._for(Outputs(np.shape(samples)[1:], names), log_weights is not None)
        samples, length = read_samples(samples, length, learner.prior.sample_shape)
        if log_weights is not None:
            log_weights = read_log_weights(log_weights, len(samples), length)
        return reviewed(_learn_from(learner, Buffer(samples, log_weights), length, trace))

    def learn_online(
        self, samples: Iterable[Any], *, trace: bool = False, log_weights: Any = None
    ) -> Run:
        """Take samples from a Python iterable, exactly N of them. Not for use under `jit`.

        Args:
            samples: gives one sample at a time, and may never end.
            trace: whether to keep the rule's statistic at every sample.
            log_weights: a function of one sample, or an iterable that keeps step with the samples.

        Returns:
            A `Run`, with the `posterior`, the `num_samples` taken and whether the rule `stopped`
            it.
        """
        names = self._names_of(samples)
        if names:
            rows = as_samples(samples, None, names)
            samples = (dict(zip(names, row, strict=True)) for row in rows)
        stream, outputs = iter(each_sample(samples, self.prior.sample_shape)), self._outputs
        opening = list(itertools.islice(stream, 1))
        for first in opening:
            outputs = Outputs(np.shape(as_vectors(first)), names_in(first))
        learner = self._for(outputs, log_weights is not None)
        found = iterables.consume(
            learner.rule,
            checked(_opening_compiled(learner)),
            itertools.chain(opening, stream),
            self.max_samples,
            trace,
            log_weights,
        )
        return reviewed(_run_compiled(learner.rule, *found))

    def init(self) -> LearnerState:
        """The state before any sample, for `observe`."""
        return self._opening(self.prior, 0)._resized(self._buffer_size)

    def observe(self, state: LearnerState, sample: ArrayLike) -> tuple[LearnerState, Trace]:
        """Take one sample; return the new state and the rule's statistic.

        Once `state.done`, samples are ignored, so a `scan` may run past the stop.

        Args:
            state: from `init`, or from the last call.
            sample: shape [] or [D].
        """
        sample = as_real(sample, "sample")
        batch = np.asarray(sample)[None] if is_concrete(sample) else sample[None]
        read_samples(batch, None, self.prior.sample_shape)
        return _observe(self.rule, state, sample)

    @property
    def _buffer_size(self) -> int:
        return self.max_samples or DEFAULT_BUFFER

    @property
    def _outputs(self) -> Outputs:
        return Outputs(self.prior.sample_shape, self.prior.names)

    def _names_of(self, samples: Any) -> tuple[str, ...]:
        """A table's columns go by their order, unless the prior or the rule speaks of names."""
        if is_table(samples) and (self.prior.names or self.rule._needs.names):
            return names_in(dict.fromkeys(samples))
        return names_in(samples) if isinstance(samples, Mapping) else ()

    def _for(self, outputs: Outputs, weighted: bool = False) -> Self:
        """This learner, for samples with these outputs."""
        learner = self.replace(rule=self.rule._for_weights()) if weighted else self
        if outputs.names or (self.rule._needs.vectors and outputs.shape):
            learner = learner.replace(prior=suited(self.prior, outputs))
        return learner

    def _for_source(self, source: Any) -> Self:
        if isinstance(source, Simulator):
            return self.replace(prior=suited(self.prior, source._outputs))
        if sources.is_function(source) or self.rule._needs.vectors:
            return self._for(sources.outputs_of(source))
        return self

    def _opening(self, prior: DirichletProcess, max_vertices: int) -> LearnerState:
        self.rule._require_shapes(self.prior)
        rule_state = self.rule.init(jax.lax.stop_gradient(self.prior), max_vertices)
        return LearnerState._opening(prior, self.rule, rule_state, flag_invalid(self))

    def _search_stored(
        self, state: LearnerState, stored: Buffer, length: Array, trace: bool
    ) -> Searched:
        size = len(stored.samples)
        kept = min(size, self.max_samples or size)
        # A length beyond the array stays out of range, and is flagged.
        length = jnp.where(length > size, length, jnp.minimum(length, kept))
        return interval.search_stored(self.rule, state, stored.resized(kept), length, trace)

    def _search_source(self, state: LearnerState, key: Array, source: Any, trace: bool) -> Searched:
        state, drawing = _drawing(state, key, source)
        return interval.search_source(self.rule, state, drawing, self._buffer_size, trace)

    def _capacity(self, capacity: int | None, source: Any, weighted: bool, limit: int) -> int:
        """How many of at most `limit` samples to keep."""
        needs = self.rule._needs
        if not needs.history and not weighted and self.prior.tracked is None:
            long = isinstance(source, Simulator) or not needs.every_sample
            by_default = long and not isinstance(self.rule, Never)
            return capacity or (_DEFAULT_CAPACITY if by_default else limit)
        if capacity is not None and capacity < limit:
            raise ValueError(
                "quantile and divergence rules, log_weights and a tracked function need every "
                "sample; drop capacity, or lower max_samples"
            )
        return limit


def _drawing(state: LearnerState, key: Array, source: Any) -> tuple[LearnerState, sources.Drawing]:
    state = state._flagged(flag_invalid(source) | flag_narrow_source(source))
    return state, sources.drawing(key, source, state.prior.sample_shape, state._simulated)


def _learn(
    learner: Learner,
    key: Array,
    source: Any,
    trace: bool,
    capacity: int | None,
    log_weights: Callable[[Any], Any] | None = None,
) -> Run:
    learner = learner._for_source(source)
    learner = learner._for(learner._outputs, log_weights is not None)
    rule, prior = learner.rule, learner.prior
    limit = learner.max_samples or rule._needs.max_samples
    capacity = learner._capacity(capacity, source, log_weights is not None, limit)
    state, drawing = _drawing(learner._opening(prior, 0), key, source)
    if capacity < limit:
        return run_of(rule, *interval.search_thinning(rule, state, drawing, limit, trace, capacity))

    def weigh(sample: Array) -> Array:
        assert log_weights is not None
        if (log_weight := real(log_weights(like_outputs(sample, prior)))).shape:
            raise ValueError(f"log_weights must give one number a sample; got {log_weight.shape}")
        return log_weight

    weighing = log_weights and jax.vmap(weigh)
    return run_of(rule, *interval.search_source(rule, state, drawing, limit, trace, weighing))


@functools.partial(jax.jit, static_argnames="trace")
def _learn_from(learner: Learner, stored: Buffer, length: Array, trace: bool) -> Run:
    opening = learner._opening(learner.prior, 0)
    return run_of(learner.rule, *learner._search_stored(opening, stored, length, trace))


@jax.jit
def _opening_compiled(learner: Learner) -> LearnerState:
    return learner._opening(learner.prior, 0)


_learn_compiled = jax.jit(_learn, static_argnames=("trace", "capacity"))
_run_compiled = jax.jit(run_of)
_observe = jax.jit(interval.observe)
