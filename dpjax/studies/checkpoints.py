"""The file from which a killed study resumes."""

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


class Checkpoint:
    """Saves a study's finished rows with `study`, the description that a resumption must match."""

    def __init__(self, file: str | os.PathLike[str], seconds: float, study: dict[str, Any]) -> None:
        if not seconds >= 0:
            raise ValueError(f"checkpoint_seconds must be at least 0; got {seconds!r}")
        self.file, self.seconds = Path(file), seconds
        self.study = study | {"library": _library()}
        self.due = time.monotonic() + seconds
        require_writable(self.file)

    def restore(self, storage: Storage, first_batch: Callable[[], list[Any]]) -> None:
        """Fill `storage` with the rows that an earlier run finished, if there was one."""
        found = self.file.exists()
        if np.ptp(multihost_utils.process_allgather(np.int32(found))):
            raise ValueError(f"only some hosts see {self.file}; put it on storage that they share")
        if found and (rows := self._saved_rows(first_batch)):
            storage.append(rows)
        if jax.process_index() == 0:
            remove_unfinished(self.file)

    def save_if_due(self, storage: Storage) -> None:
        started = time.monotonic()
        if jax.process_index() == 0 and (started >= self.due or storage.filled == storage.size):
            rows = [array[: storage.filled] for array in storage.arrays]
            save(self.file, {"study": self.study, "rows": rows})
            finished = time.monotonic()
            # The file grows with the study; writing it must never become most of the work.
            self.due = finished + (self.seconds and max(self.seconds, 4 * (finished - started)))

    def _saved_rows(self, first_batch: Callable[[], list[Any]]) -> list[np.ndarray]:
        saved = load(self.file)
        if not isinstance(saved, dict) or saved.keys() != {"study", "rows"}:
            raise ValueError(f"{self.file} is not a study's checkpoint; choose another file")
        waived = {"program", "library"}
        if upgraded := saved["study"].get("library") != self.study["library"]:
            # Another dpjax traces the same function to other operations.
            waived.add("function or its settings")
        if grown := upgraded and len(saved["rows"]) < len(self.study["output shapes"]):
            waived |= {"output shapes", "batch size"}
        for name, ours in self.study.items():
            if (theirs := saved["study"].get(name)) != ours and name not in waived:
                raise ValueError(
                    f"{self.file} is the checkpoint of a different study ({name}: {theirs} there, "
                    f"{ours} here); restore that, or choose another file"
                )
        if grown:
            self._require_among(saved["rows"], first_batch())
            warn(f"results have gained fields since {self.file} was saved; its rows are run again")
            return []
        # The same operations and numbers may be arranged differently, as NumPyro does in every
        # process, or two arguments may have been swapped. Repeating a batch tells which. Several
        # hosts always repeat it, since they must all start the same work.
        if saved["study"]["program"] != self.study["program"] or jax.process_count() > 1:
            for old, new in zip(saved["rows"], map(np.asarray, first_batch()), strict=True):
                if not _repeats(old[: len(new)], new[: len(old)], exactly=not upgraded):
                    raise self._unrepeated()
        return saved["rows"]

    def _require_among(self, rows: list[np.ndarray], batch: list[Any]) -> None:
        """Each saved array must come again, in the same order, among today's."""
        remaining = map(np.asarray, batch)
        for old in rows:
            alike = (new for new in remaining if new.shape[1:] == old.shape[1:])
            if not any(_repeats(old[: len(new)], new[: len(old)], exactly=False) for new in alike):
                raise self._unrepeated()

    def _unrepeated(self) -> ValueError:
        return ValueError(
            f"{self.file} is the checkpoint of a different study (its first results do not "
            "repeat); restore the arguments and the version of dpjax, or choose another file"
        )


def _repeats(old: np.ndarray, new: np.ndarray, exactly: bool) -> bool:
    """Whether rows are the same, or else differ only as rearranged operations may round."""
    if exactly or old.dtype.kind != "f":
        return old.tobytes() == new.tobytes()
    slack = 16 * np.finfo(old.dtype).eps * np.abs(old).max(0, where=np.isfinite(old), initial=0)
    return np.allclose(old, new, rtol=0, atol=slack, equal_nan=True)


@functools.cache
def _library() -> str:
    """A digest of dpjax's source, which changes between releases too."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
