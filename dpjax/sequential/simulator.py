"""A source whose samples follow from a state: a queue, a Markov chain, any recursion."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes, select
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, static
from dpjax.data.samples import as_vectors, names_in
from dpjax.sequential.outputs import Outputs


class Simulator(Pytree):
    """A source for `Learner.learn` and `Tracker.track` that carries a state from step to step.

    Step n gets the key `fold_in(key, n)`, counting from 0. As under `jit`, whatever `step` reads
    from outside is fixed when a simulator is first used; build a new one after changing it.

    Args:
        step: `step(key, state) -> (state, output)`, in JAX. The output is a number, a vector or a
            dict of named numbers.
        start: the first state, any pytree of arrays.

    Example:
        >>> import jax
        >>> import dpjax as dp
        >>> def queue(key, wait):
        ...     service, gap = jax.random.exponential(key, (2,))
        ...     wait = jax.numpy.maximum(wait + 0.5 * service - gap, 0)
        ...     return wait, wait
        >>> prior = dp.DirichletProcess(dp.distributions.Normal(), concentration=0.0)
        >>> run = dp.Learner(prior, max_samples=100).learn(0, dp.Simulator(queue, 0.0))
        >>> int(run.num_samples)
        100
    """

    step: Callable[[Array, Any], tuple[Any, Any]] = static()
    start: Any

    def __post_init__(self) -> None:
        if not callable(self.step):
            raise TypeError("the function comes first: Simulator(step, start)")
        # A function of its own, so that no program compiled for another simulator is reused.
        self._assign(step=functools.partial(self.step))

    def _traced(self) -> tuple[Any, Any]:
        """The shapes of a state and an output."""
        result = jax.eval_shape(lambda state: self.step(jax.random.key(0), state), self.start)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("a simulator's step must return two things: (state, output)")
        before, after = (jax.tree.map(jnp.shape, state) for state in (self.start, result[0]))
        if jax.tree.flatten(before) != jax.tree.flatten(after):
            raise TypeError(
                f"a simulator's step must return (state, output), with a state like the one that "
                f"it took; it took shapes {before} and returned {after}"
            )
        return result[0], result[1]

    @property
    def _outputs(self) -> Outputs:
        output = self._traced()[1]
        return Outputs(jax.eval_shape(_sample, output).shape, names_in(output))

    @property
    def _first_state(self) -> Any:
        """`start` in the types that a step returns, so that 0 serves for 0.0."""

        def converted(leaf: Any, like: Any) -> Any:
            same = getattr(leaf, "dtype", None) == like.dtype and not jax.typeof(leaf).weak_type
            return leaf if same else jnp.asarray(leaf, like.dtype)

        return jax.tree.map(converted, self.start, self._traced()[0])

    def _run(self, key: Array, state: Any, start: Array, size: int) -> tuple[Any, Array]:
        """The state after `size` more steps, and their samples."""

        def step(state: Any, key: Array) -> tuple[Any, Array]:
            state, output = self.step(key, state)
            return state, _sample(output)

        numbers = start + jnp.arange(size, dtype=jnp.int32)
        return lax.scan(step, state, jax.vmap(jax.random.fold_in, (None, 0))(key, numbers))

    def _state_after(self, key: Array, state: Any, start: Array, end: Array) -> Any:
        """From the state before step `start`, that before step `end`."""

        def step(offset: Array, state: Any) -> Any:
            moved, _ = self.step(jax.random.fold_in(key, start + offset), state)
            return select(start + offset < end, moved, state)

        return lax.fori_loop(0, max_over_lanes(end - start), step, state)


def _sample(output: Any) -> Array:
    return real(as_vectors(output))
