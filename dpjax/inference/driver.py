"""How every kind of model runs its Markov chains: in compiled chunks, with slots that can grow.

A sweep's key follows from its number, so the chunks do not affect the results.
"""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpjax.core.progress import progress_bar
from dpjax.core.pytree import is_concrete
from dpjax.core.status import StatusError
from dpjax.core.threads import Pool

TOO_SHARP = (
    "The usual cause is a likelihood that is too sharp for the data: widen the components' noise "
    "or give it a prior, and scale the atoms' prior to the data"
)


class Chains:
    """Chains in progress. A piece is whatever a chunk records, with the axes [chains, draws]."""

    state: Any

    def run(self, num_warmup: int, num_draws: int, thin: int, progress: bool | None) -> None:
        """Add draws, `thin` sweeps apart, after some warm-up sweeps."""
        self._make_room(num_draws)
        if not is_concrete(vars(self)):
            self._run_traced(num_warmup, num_draws, thin)
            return
        with progress_bar(num_warmup + num_draws * thin, "sweeps", progress) as bar:
            while count := min(self._chunk_size(), num_warmup):
                self._warm_up(count)
                bar.update(count)
                num_warmup -= count
            while count := min(self._draws_at_once(), num_draws):
                self._keep(self._chunk(count, thin))
                if shortage := self._shortage():
                    raise StatusError(f"the slots for clusters ran out {shortage}")
                bar.update(count * thin)
                num_draws -= count

    def _chunk(self, count: int, thin: int) -> Any:
        """Make `count` draws, repeating them with more slots for as long as the slots run out."""
        while True:
            state, piece = self._advanced(count, thin)
            if not (self._ran_out(state, piece) and self._grow(piece)):
                self.state = state
                return piece

    def _warm_up(self, count: int) -> None:
        self._chunk(count, 1)

    def _make_room(self, num_draws: int) -> None:
        """Thin out what is kept, or refuse, so that memory can hold so many more draws."""

    def _chunk_size(self) -> int:
        raise NotImplementedError

    def _draws_at_once(self) -> int:
        return self._chunk_size()

    def _advanced(self, count: int, thin: int) -> tuple[Any, Any]:
        """The state after `count` draws, and their piece on the host."""
        raise NotImplementedError

    def _keep(self, piece: Any) -> None:
        raise NotImplementedError

    def _ran_out(self, state: Any, piece: Any) -> bool:
        """Whether the slots were too few, in chains that have not failed in some other way."""
        return False

    def _grow(self, piece: Any) -> bool:
        """Add slots, which `piece` lacked, to the state and to what is kept; False if barred."""
        return False

    def _shortage(self) -> str:
        """If slots that cannot grow have spoiled the fit: their number, why, and a remedy."""
        return ""

    def _run_traced(self, num_warmup: int, num_draws: int, thin: int) -> None:
        """`run` under a transform, as one loop so that the sweep compiles once."""
        raise NotImplementedError


class Threaded:
    """A jitted function, compiled for one chain's arguments, to run for several side by side."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        lowered = function.lower(*arguments)
        self.program = lowered.compile()
        # Batched LAPACK calls wait on the pool that runs them, so several at once can deadlock.
        self._workers = 1 if "lapack" in lowered.as_text() else None

    def map(self, run: Callable[[Any], Any], chains: Iterable[Any]) -> list[Any]:
        """`run(chain)`, which calls `program`, for each chain."""
        with Pool(self._workers) as pool:
            return list(pool.map(lambda chain: jax.block_until_ready(run(chain)), chains))


def more_slots(capacity: int, most: int, excess: float) -> int:
    """The next capacity, where the overflow was `excess` times what is tolerated.

    Each capacity is another compilation, so a large excess gets a large step.
    """
    step = capacity // 2 if excess < 10 else capacity if excess < 1000 else 2 * capacity
    return max(min(capacity + max(8, step + -step % 8), most), capacity)


def joined(pieces: list[Any]) -> Any:
    """Like pytrees as one, along the axis of draws."""
    xp: Any = np if is_concrete(pieces) else jnp
    return jax.tree.map(lambda *parts: xp.concatenate(parts, 1), *pieces)


def one_chain(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)
