"""The file from which killed chains resume.

It holds only arrays and numbers. Classes, functions and the trees' structures come from the call.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpjax.core.keys import plain, typed_like
from dpjax.inference.driver.kernel import Block, Chains, joined
from dpjax.inference.driver.loop import blank_reports, shapes
from dpjax.io import load, save
from dpjax.io.archive import remove_unfinished, require_writable
from dpjax.io.digests import Digest

_COUNTS = "num_sweeps", "num_draws", "num_warmup", "stride", "thin"
_ENTRIES = {"call", "trial", "counts", "capacities", "keys", "state", "kept", "block"}
_LEAST_SECONDS, _MOST_SECONDS = 1.0, 60.0


class Checkpoint:
    """The file of one call of `infer` or `extend`. One of another call is refused at once.

    Args:
        call: what the results depend on, by the names that a refusal uses.
        trial: gives an early draw. A user's classes and functions are known only by their names, so
            a call that holds any must also repeat that.
    """

    def __init__(
        self, file: str | os.PathLike[str], call: dict[str, Any], trial: Callable[[], Any]
    ) -> None:
        self.file = Path(file)
        digests = {name: Digest(value) for name, value in call.items() if type(value) is not int}
        self.call = {"precision": jnp.result_type(float).name} | call
        self.call |= {name: digest.text for name, digest in digests.items()}
        require_writable(self.file)
        self._saved = self._read() if self.file.exists() else None
        opaque = any(digest.is_partial for digest in digests.values())
        self.trial = _arrays(trial()) if opaque else []
        if self._saved and not _repeats(self._saved["trial"], self.trial):
            raise self._of_another_call(
                "its first sweeps do not repeat, so a function or class of yours has changed"
            )
        self._began = self._due = time.monotonic()
        self._cost = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def restored(self, first: Chains) -> Chains | None:
        """The chains that began as `first`, where an earlier run left them; None without one."""
        saved, self._saved = self._saved, None
        chains = self._rebuilt(first, saved) if saved else None
        remove_unfinished(self.file)
        return chains

    def save(self, chains: Chains) -> None:
        began, block = time.monotonic(), chains.block
        entries = {
            "call": self.call,
            "trial": self.trial,
            "counts": {name: getattr(chains, name) for name in _COUNTS},
            "capacities": [int(capacity) for capacity in chains.capacities],
            "keys": jax.device_put(chains.keys),
            "state": _arrays(chains.state),
            "kept": _arrays(chains.kept and joined(chains.kept)),
            "block": block
            and {
                "state": _arrays(block.state),
                "report": _arrays(block.report),
                "num_sweeps": block.num_sweeps,
                "kept": _arrays(block.pieces and joined(block.pieces)),
            },
        }
        save(self.file, entries)
        now = time.monotonic()
        self._cost = now - began
        # The file grows with the draws, and writing it must stay a small part of the work.
        interval = min(max((now - self._began) / 10, _LEAST_SECONDS), _MOST_SECONDS)
        self._due = now + max(interval, 10 * self._cost)

    def save_if_quick(self, chains: Chains) -> None:
        if self._cost < 1:
            self.save(chains)

    def _read(self) -> dict[str, Any]:
        try:
            saved = load(self.file)
        except ValueError as error:
            raise ValueError(f"cannot resume from the checkpoint: {error}") from None
        if not isinstance(saved, dict) or saved.keys() != _ENTRIES:
            raise ValueError(f"{self.file} is not a checkpoint of infer; choose another file")
        theirs = saved["call"]
        if theirs.keys() != self.call.keys():
            raise self._of_another_call(f"one of {'extend' if 'fit' in theirs else 'infer'}")
        differing = [name for name, ours in self.call.items() if theirs[name] != ours]
        # Another precision changes every array too.
        causes = [
            f"{name}: {theirs[name]} there, {self.call[name]} here"
            if name == "precision" or type(theirs[name]) is int
            else f"other {name}"
            for name in (["precision"] if "precision" in differing else differing)
        ]
        if causes:
            raise self._of_another_call("; ".join(causes))
        return saved

    def _rebuilt(self, first: Chains, saved: dict[str, Any]) -> Chains:
        kernel, keys = first.kernel, saved["keys"]
        for capacity in saved["capacities"]:
            kernel = kernel.resized(capacity)
        state = jax.eval_shape(type(kernel).start, kernel, keys)
        record = jax.eval_shape(kernel.record, *shapes((keys, state), 1), kernel.blank_report)

        def pieces(arrays: list[Any]) -> tuple[Any, ...]:
            return (self._filled(record, arrays, 2),) if arrays else ()

        if block := saved["block"]:
            report = self._filled(blank_reports(kernel, len(keys)), block["report"])
            reached = self._filled(state, block["state"])
            block = Block(reached, report, block["num_sweeps"], pieces(block["kept"]))
        return first.replace(
            kernel=kernel,
            keys=jax.device_get(keys),
            state=self._filled(state, saved["state"]),
            kept=pieces(saved["kept"]),
            capacities=tuple(saved["capacities"]),
            block=block,
            **saved["counts"],
        )

    def _filled(self, like: Any, arrays: list[Any], leading: int = 0) -> Any:
        """A tree like `like`, whose leaves have so many more leading axes."""
        leaves, structure = jax.tree.flatten(like)
        found = list(map(typed_like, leaves, arrays))
        if len(arrays) != len(leaves) or shapes(found, leading) != shapes(leaves):
            raise self._of_another_call("its chains have other shapes, as from another dpjax")
        return jax.tree.unflatten(structure, found)

    def _of_another_call(self, cause: str) -> ValueError:
        return ValueError(
            f"{self.file} is the checkpoint of a different call ({cause}); repeat that call, or "
            "choose another file"
        )


def _arrays(tree: Any) -> list[np.ndarray]:
    return [np.asarray(leaf) for leaf in jax.tree.leaves(plain(tree))]


def _repeats(old: list[np.ndarray], new: list[np.ndarray]) -> bool:
    """Whether draws agree, but for the rounding that another processor may bring."""
    return [each.shape for each in old] == [each.shape for each in new] and all(
        np.allclose(a, b, 1e-3, 1e-4, equal_nan=True) for a, b in zip(old, new, strict=True)
    )
