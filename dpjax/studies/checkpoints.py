"""The file from which a study resumes, or grows."""

import functools
import hashlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from dpjax.core.warning import warn
from dpjax.io import load, save
from dpjax.io.archive import remove_unfinished, require_writable
from dpjax.studies.storage import Storage

FirstBatch = Callable[[int], list[Any]]
"""Runs the first batch of one of the programs."""

_CPU_ROUNDINGS, _UNORDERED_ROUNDINGS = 16, 1024
"""How many roundings two runs may differ by. An accelerator's sums come in any order."""


class Checkpoint:
    """Saves each program's finished rows with its description, which a resumption must match.

    The file holds {"study": description, "rows": arrays}, or a list of those for several programs.
    """

    def __init__(
        self,
        file: str | os.PathLike[str],
        seconds: float,
        studies: list[dict[str, Any]],
        storages: list[Storage],
    ) -> None:
        if not seconds >= 0:
            raise ValueError(f"checkpoint_seconds must be at least 0; got {seconds!r}")
        self.file, self.seconds, self.storages = Path(file), seconds, storages
        self.studies = [study | {"library": _library()} for study in studies]
        self.longer: dict[int, dict[str, Any]] = {}
        self.due = time.monotonic() + seconds
        require_writable(self.file)

    def restore(self, first_batch: FirstBatch) -> None:
        """Fill the storages with the rows that an earlier run finished, if there was one."""
        found = self.file.exists()
        if np.ptp(multihost_utils.process_allgather(np.int32(found))):
            raise ValueError(f"only some hosts see {self.file}; put it on storage that they share")
        for index, part in enumerate(self._saved_parts() if found else ()):
            rows = self._saved_rows(index, part, first_batch)
            if rows and self.storages[index].append(rows) < len(rows[0]):
                self.longer[index] = part
        if jax.process_index() == 0:
            remove_unfinished(self.file)

    def save_if_due(self, is_last: bool) -> None:
        """Write the file if it is time, or if a program's last batch has come."""
        started = time.monotonic()
        if jax.process_index() == 0 and (started >= self.due or is_last):
            parts = list(map(self._part, range(len(self.studies))))
            save(self.file, parts if len(parts) > 1 else parts[0])
            finished = time.monotonic()
            # The file grows with the study; writing it must never become most of the work.
            self.due = finished + (self.seconds and max(self.seconds, 4 * (finished - started)))

    def _part(self, index: int) -> dict[str, Any]:
        """What to save of a program: all that was saved before, if this call asks for less."""
        storage = self.storages[index]
        rows = [array[: storage.filled] for array in storage.arrays]
        return self.longer.get(index, {"study": self.studies[index], "rows": rows})

    def _saved_parts(self) -> list[dict[str, Any]]:
        saved = load(self.file)
        parts = saved if isinstance(saved, list) and saved else [saved]
        if not all(isinstance(part, dict) and part.keys() == {"study", "rows"} for part in parts):
            raise ValueError(f"{self.file} is not a study's checkpoint; choose another file")
        if len(parts) != len(self.studies):
            raise self._different("programs for the grid", len(parts), len(self.studies))
        return parts

    def _saved_rows(self, index: int, saved: dict[str, Any], first_batch: FirstBatch) -> list[Any]:
        study, rows, size = self.studies[index], saved["rows"], self.storages[index].size
        waived = {"program", "library", "number of replications"}
        if upgraded := saved["study"].get("library") != study["library"]:
            # Another dpjax traces the same function to other operations.
            waived.add("function or its settings")
        if gained := upgraded and len(rows) < len(study["output shapes"]):
            waived |= {"output shapes", "batch size"}
        for name, ours in study.items():
            if (theirs := saved["study"].get(name)) != ours and name not in waived:
                raise self._different(name, theirs, ours)
        # The same operations and numbers may be arranged differently, as NumPyro does in every
        # process, or two arguments may have been swapped. Repeating a batch tells which. Several
        # hosts always repeat it, since they must all start the same work.
        is_doubtful = gained or saved["study"]["program"] != study["program"]
        if not is_doubtful and jax.process_count() == 1:
            return rows
        again = [np.asarray(array)[:size] for array in first_batch(index)]
        if gained:
            self._require_among(rows, again)
            warn(f"results have gained fields since {self.file} was saved; its rows are run again")
            return []
        pairs = zip(rows, again, strict=True)
        if is_doubtful and not all(_repeats(old, new, exactly=not upgraded) for old, new in pairs):
            raise self._unrepeated()
        return rows

    def _require_among(self, rows: list[np.ndarray], batch: list[np.ndarray]) -> None:
        """Each saved array must come again, in the same order, among today's."""
        remaining = iter(batch)
        for old in rows:
            alike = (new for new in remaining if new.shape[1:] == old.shape[1:])
            if not any(_repeats(old, new, exactly=False) for new in alike):
                raise self._unrepeated()

    def _different(self, name: str, theirs: Any, ours: Any) -> ValueError:
        return ValueError(
            f"{self.file} is the checkpoint of a different study ({name}: {theirs} there, "
            f"{ours} here); restore that, or choose another file"
        )

    def _unrepeated(self) -> ValueError:
        return ValueError(
            f"{self.file} is the checkpoint of a different study (its first results do not "
            "repeat); restore the arguments and the version of dpjax, or choose another file"
        )


def _repeats(old: np.ndarray, new: np.ndarray, exactly: bool) -> bool:
    """Whether the rows that both have are the same, or else differ only by rounding.

    Only a CPU is held to `exactly`, since scatter-adds are unordered elsewhere.
    """
    old, new, is_cpu = old[: len(new)], new[: len(old)], jax.default_backend() == "cpu"
    if (exactly and is_cpu) or old.dtype.kind != "f":
        return old.tobytes() == new.tobytes()
    rounding = np.finfo(old.dtype).eps * np.abs(old).max(0, where=np.isfinite(old), initial=0)
    slack = (_CPU_ROUNDINGS if is_cpu else _UNORDERED_ROUNDINGS) * rounding
    return np.allclose(old, new, rtol=0, atol=slack, equal_nan=True)


@functools.cache
def _library() -> str:
    """A digest of dpjax's source, which changes between releases too."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
