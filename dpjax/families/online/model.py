"""The front door: a mixture, and how it forgets."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dpjax.components import Conjugate
from dpjax.core.keys import read_key
from dpjax.core.numerics import real
from dpjax.core.pytree import (
    Pytree,
    Requirement,
    as_real,
    is_concrete,
    require,
    require_size,
    static,
)
from dpjax.core.status import Status, flag, flag_invalid, raise_failures
from dpjax.core.warning import warn
from dpjax.data.labels import is_array
from dpjax.data.reading import as_arrays, read_rows
from dpjax.data.rows import Rows
from dpjax.families.online import loops
from dpjax.families.online.batches import by_factor, example_of, read_stream, zero_rows
from dpjax.families.online.evidence import held
from dpjax.families.online.posterior import OnlinePosterior
from dpjax.families.online.results import OnlinePath, OnlineRun
from dpjax.families.online.settling import Settling, settled
from dpjax.families.online.state import COARSE, OnlineState, Scored
from dpjax.mixture import Mixture
from dpjax.sequential import sources
from dpjax.sequential.simulator import Simulator
from dpjax.weights import PitmanYor

Result = TypeVar("Result")


class OnlineMixture(Pytree):
    """A mixture that learns from batches in fixed memory, and whose clusters keep their numbers.

    Args:
        model: a `Mixture` of `Dirichlet` or `PitmanYor` weights and conjugate components, such as
            `presets.dirichlet_mixture(first_batch)`.
        forgetting: the share of belief kept from one interval to the next; 1 keeps all.
        capacity: the components, from 4 to 256. One or two are kept empty for newcomers.

    Example:
        >>> import numpy as np
        >>> import dpjax as dp
        >>> centres = np.stack([np.zeros(8), 10 + np.arange(8) / 4], axis=1)
        >>> batches = np.random.default_rng(0).normal(np.repeat(centres, [30, 20], axis=1))
        >>> online = dp.OnlineMixture(dp.presets.dirichlet_mixture(batches[0]), forgetting=0.8)
        >>> online.track_from(0, batches).labels[:, -1].tolist()
        [1, 1, 1, 1, 1, 1, 1, 1]
    """

    model: Mixture
    forgetting: Any = 1.0
    capacity: int = static(default=32)

    def __post_init__(self) -> None:
        if not isinstance(self.model, Mixture):
            raise TypeError("OnlineMixture takes a Mixture, such as presets.dirichlet_mixture(y)")
        weights, part = self.model.weights, self.model.components
        if not isinstance(weights, PitmanYor):
            raise TypeError(
                f"OnlineMixture takes Dirichlet or PitmanYor weights, not {type(weights).__name__}"
            )
        if not isinstance(part, Conjugate) or part.shares_parameters:
            raise TypeError(
                "OnlineMixture keeps only each cluster's sufficient statistics, which these "
                f"{type(part).__name__} components lack; use conjugate ones, such as Normal, "
                "MultivariateNormal, Poisson, Categorical, LinearRegression or a Product of them"
            )
        if fixed := sorted(name for name in held(part) if not name.startswith("_")):
            warn(
                f"OnlineMixture cannot learn {', '.join(fixed)}, on which the sufficient "
                "statistics depend; each stays at its prior mean unless you give it a number"
            )
        self._make_real("forgetting")
        if np.ndim(self.forgetting):
            raise ValueError("forgetting must be one number; to vary it, pass each to `forget`")
        self._assign(capacity=require_size("capacity", self.capacity, 4, 256))
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield (self.forgetting >= 0) & (self.forgetting <= 1), "forgetting must lie in [0, 1]"

    def track_from(
        self,
        key: Array | int,
        batches: Any,
        lengths: ArrayLike | None = None,
        *,
        x: Any = None,
        state: OnlineState | None = None,
        record: Callable[[OnlinePosterior], Any] | None = None,
    ) -> OnlinePath:
        """Learn from each batch in turn, and forget after each.

        Args:
            key: a JAX key, or an integer seed.
            batches: shape [intervals, samples, ...], or for a `Product` a dict of such arrays.
                Batches of any lengths may also come as a list or a pandas `groupby`.
            lengths: how many in each batch are real, shape [intervals].
            x: the covariates, batched in the same way, if the components read any.
            state: an earlier `path.state` to continue from. With the same key and as many samples
                a batch, the result is that of one longer call.
            record: a function of each interval's posterior, whose results become `path.recorded`.

        Returns:
            An `OnlinePath`.
        """
        rows, status = read_stream(self.model, batches, lengths, x)
        example = example_of(rows)
        arguments = self._bare(example), read_key(key), self._resumed(state, example), rows, status
        if record is None:
            last, state, scored, *along = loops.run(loops.tracked, *arguments)
        else:
            # A user's function may close over tracers or changing globals, so it is never cached.
            def recorded(state: OnlineState) -> Any:
                return record(self._posterior(state, example))

            last, state, scored, *along = jax.jit(
                functools.partial(loops.tracked, record=recorded)
            )(*arguments)
        numbers, sizes, centres, kept = along
        posterior, scored = self._posterior(last, example), self._outward(scored, rows)
        clusters = numbers, sizes, posterior._outward(centres)
        fields = scored.labels, scored.log_prob, scored.anomaly, *clusters, kept
        return _reviewed(OnlinePath(*fields, posterior, state, state.status), last)

    def learn(
        self,
        key: Array | int,
        source: Any,
        threshold: ArrayLike = 0.01,
        *,
        batch_size: int = 128,
        max_samples: int = 2**20,
    ) -> OnlineRun:
        """Draw independent samples until the predictive density has settled. Nothing is forgotten.

        Args:
            key: a JAX key, or an integer seed.
            source: a distribution, or a function `(key, shape)`.
            threshold: the KL divergence from the truth to stay under, in nats. The run stops once
                its estimate, from the divergence between successive predictives, is half of that.
            batch_size: the samples between looks at the rule.
            max_samples: where to give up, rounded down to whole batches.

        Returns:
            An `OnlineRun`.
        """
        if isinstance(source := sources.as_source(source), Simulator):
            raise TypeError("the rule needs independent samples, which a Simulator does not give")
        size = require_size("batch_size", batch_size)
        count = require_size("max_samples", max_samples, size) // size
        draw_key, key = jax.random.split(read_key(key))
        sample = source if sources.is_function(source) else source.sample

        def batch(index: Array) -> tuple[Rows, Array]:
            y = sample(jax.random.fold_in(draw_key, index), (size,))
            return read_rows(self.model, y, None, None, takes_mask=False)

        example = example_of(jax.eval_shape(batch, jnp.int32(0))[0])
        model, state = self._bare(example).model, self._resumed(None, example)
        threshold = _read_threshold(threshold)
        run = jax.jit(lambda: settled(key, model, state, batch, count, threshold))()
        return self._finished(run, threshold, example)

    def learn_from(
        self,
        key: Array | int,
        samples: Any,
        threshold: ArrayLike = 0.01,
        *,
        x: Any = None,
        batch_size: int = 128,
    ) -> OnlineRun:
        """As `learn`, for stored `samples` [rows, ...] and any `x`, which it shuffles."""
        y = by_factor(self.model, samples)
        rows, status = read_rows(self.model, y, x, None, takes_mask=False)
        example, threshold = example_of(rows), _read_threshold(threshold)
        size = min(require_size("batch_size", batch_size), len(rows))
        arguments = self._bare(example).model, self._resumed(None, example), rows, status, threshold
        run = loops.run(loops.settled_on, size, read_key(key), *arguments, static_argnums=0)
        return self._finished(run, threshold, example)

    def init(self, x: Any = None) -> OnlineState:
        """The state before any row. If the components read covariates, give some rows of `x`."""
        return self._resumed(None, self._example_for(x))

    def update(
        self, key: Array | int, state: OnlineState, y: Any, x: Any = None, *, mask: Any = None
    ) -> tuple[OnlineState, Scored]:
        """Learn from some rows, with `y`, `x` and `mask` as for `infer`; all may be masked.

        Returns:
            The new state, and the rows' `labels`, `log_prob` and `anomaly`.
        """
        y = by_factor(self.model, y)
        if {np.shape(leaf)[:1] for leaf in jax.tree.leaves(y, is_leaf=is_array)} == {(0,)}:
            return state, Scored(jnp.zeros(0, jnp.int32), jnp.zeros(0, float), jnp.zeros(0, float))
        rows, status = read_rows(self.model, y, x, mask, may_be_empty=True)
        example = example_of(rows)
        arguments = self._bare(example), read_key(key), self._resumed(state, example), rows, status
        state, scored = loops.run(loops.checked_update, *arguments)
        return _reviewed(state, state), self._outward(scored, rows)

    def forget(self, state: OnlineState, forgetting: ArrayLike | None = None) -> OnlineState:
        """End an interval, with any other factor in place of the usual one."""
        factor = self.forgetting if forgetting is None else as_real(forgetting, "forgetting")
        own = self.replace(forgetting=factor)
        require(own.requirements())
        return loops.checked_forgetting(own.replace(model=None), state)

    def posterior(self, state: OnlineState, x: Any = None) -> OnlinePosterior:
        """What a state predicts, with `x` as for `init`."""
        example = self._example_for(x)
        return self._posterior(self._resumed(state, example), example)

    def _bare(self, example: Rows) -> Self:
        return self.replace(model=self.model._for_compiling(example.x, example.y))

    def _example_for(self, x: Any) -> Rows:
        count = 1 if x is None else len(jax.tree.leaves(as_arrays(x, "x"))[0])
        y = zero_rows(self.model.components, count)
        return example_of(read_rows(self.model, y, x, np.zeros(count, bool), may_be_empty=True)[0])

    def _resumed(self, state: OnlineState | None, example: Rows) -> OnlineState:
        leaves = jax.tree.leaves((self.model.units, self.model.covariate_units))
        xp: Any = np if is_concrete(leaves) else jnp
        # The inverse sinh keeps any float64 within float32's range.
        units = xp.arcsinh(xp.concatenate([xp.zeros(0), *map(xp.ravel, leaves)]))
        arguments = self._bare(example).model, example, self.capacity, units
        if state is None:
            return _empty(*arguments)
        if not isinstance(state, OnlineState):
            raise TypeError(f"state must be a path.state or from init; got {type(state).__name__}")
        shapes = [jax.tree.map(np.shape, each) for each in (state, _empty.eval_shape(*arguments))]
        if jax.tree.leaves(shapes[0]) != jax.tree.leaves(shapes[1]):
            raise ValueError("this state is of another model, capacity or shape of row")
        if is_concrete(state._units, units) and not np.allclose(state._units, units, 1e-6, 1e-30):
            raise ValueError(
                "this state was learned in other units; a preset takes its units from its rows, "
                "so build the model once, and save it with the state"
            )
        return state

    def _posterior(self, state: OnlineState, example: Rows) -> OnlinePosterior:
        return OnlinePosterior(self.model, example, None, state.status, state)  # type: ignore[arg-type]

    def _outward(self, scored: Scored, rows: Rows) -> Scored:
        if self.model.units is None:
            return scored
        xp: Any = np if is_concrete(scored, rows) else jnp
        y = xp.asarray(rows.y).reshape(rows.mask.size, *rows.y.shape[rows.mask.ndim :])
        volumes = self.model.units._log_volume(y).reshape(rows.mask.shape)
        log_prob = xp.asarray(scored.log_prob) - xp.where(rows.mask, volumes, 0)
        return scored.replace(log_prob=real(log_prob))

    def _finished(self, run: Settling, threshold: Array, example: Rows) -> OnlineRun:
        state, count = run.now
        faults = flag(~(threshold > 0), Status.INVALID_SETTING) | flag_invalid(self)
        state = state.replace(status=state.status | faults)
        found = count.astype(jnp.int32), run.has_settled(threshold), run.statistic
        result = OnlineRun(*found, self._posterior(state, example), state, state.status)
        return _reviewed(result, state)


_empty = jax.jit(OnlineState._empty, static_argnums=2)


def _read_threshold(threshold: Any) -> Array:
    threshold = as_real(threshold, "threshold")
    require([(np.ndim(threshold) == 0 and threshold > 0, "threshold must be a number above 0")])
    return real(threshold)


def _reviewed(result: Result, state: OnlineState) -> Result:
    """A lack of room or digits only warns, since the answer is still whole, if coarser."""
    if not is_concrete(state):
        return result
    status = Status(int(state.status))
    raise_failures([np.int32(status & ~COARSE)])  # type: ignore[list-item]
    if Status.BUFFER_FULL in status:
        warn(
            f"the stream has had more clusters than a capacity of {len(state.numbers)} holds, so "
            "some were taken as one; no row was dropped. Raise the capacity to tell them apart"
        )
    if Status.SPREAD_LOST in status:
        warn(
            f"a cluster has been too tight for {jnp.result_type(float)} at its distance from the "
            'first batch, and so fitted too wide; call jax.config.update("jax_enable_x64", True)'
        )
    return result
