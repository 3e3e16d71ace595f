"""The file that `--state` names. The manual describes its format, which must stay readable."""

import datetime
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from dpjax import Mixture, load, save
from dpjax.cli import interrupts
from dpjax.cli.errors import InputError
from dpjax.cli.outputs import require_replaceable
from dpjax.cli.priors import Prior, parse_base
from dpjax.cli.track.changes import Names
from dpjax.cli.track.intervals import Batch
from dpjax.families.online.state import OnlineState
from dpjax.io.archive import remove_unfinished, replacing
from dpjax.sequential.interval import LearnerState

FORMAT, VERSION = "dpjax track", 1

_LASTING = (
    *("batch", "by", "period", "prior", "concentration"),
    *("threshold", "min_samples", "change_probability"),
)


@dataclass
class Seen:
    """Enough about the earlier files to notice rows that come again.

    Attributes:
        order: what orders the rows: "date", "number", "text" or, with undated batches, "file".
        latest: the greatest ISO time or number of any sample.
        tail: the last samples.
        digests, labels: those of the latest files, and of the latest text intervals.
    """

    order: str = "file"
    latest: Any = None
    tail: np.ndarray = field(default_factory=lambda: np.zeros(0))
    digests: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)


@dataclass
class Saved:
    """Where a run ended. The next file may add to the `pending` intervals, so they are run again.

    Attributes:
        learner: the state before them; None while too few samples have come to choose the prior.
        num_samples, num_intervals: the totals of all files, `pending` included.
        closed: the names of the last intervals before them, where a change may yet be placed.
        model: for several columns, in place of `prior`; None until it is settled.
    """

    settings: dict[str, Any] = field(default_factory=dict)
    prior: Prior | None = None
    learner: Any = None
    pending: list[Batch] = field(default_factory=list)
    num_samples: int = 0
    num_intervals: int = 0
    seen: Seen = field(default_factory=Seen)
    closed: Names = field(default_factory=dict)
    model: Mixture | None = None

    @property
    def follows_clusters(self) -> bool:
        return isinstance(self.settings.get("column"), list)


class StateFile:
    """A state that this run alone may use until its `with` block ends.

    Attributes:
        saved: what the file holds; empty if there is no file yet.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            try:
                require_replaceable(self.path)
                stack.enter_context(_locked(self.path))
                remove_unfinished(self.path)
                exists = self.path.exists()
                value = load(self.path) if exists else None
            except (OSError, ValueError) as error:
                raise InputError(f"--state: {error}") from error
            self.saved = self._decoded(value) if exists else Saved()
            self._lock = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    @contextmanager
    def advancing(self, saved: Saved) -> Iterator[None]:
        """Write the new state first, and put it in place only if the block succeeds."""
        try:
            with replacing(self.path) as unfinished:
                save(unfinished, _encoded(saved))
                yield
                interrupts.commit()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise InputError(
                f"--state {self.path} is unchanged, since it cannot be written "
                f"({error.strerror or error}); put that right, and run again"
            ) from error

    def _decoded(self, value: Any) -> Saved:
        if not isinstance(value, dict) or str(value.get("format")) != FORMAT:
            raise InputError(f"--state {self.path} is not from `dpjax track`; name another file")
        try:
            if value["version"] > VERSION:
                raise InputError(f"--state {self.path} is from a newer dpjax; upgrade dpjax")
            return _decoded(value)
        except (ArgumentTypeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"--state {self.path} is damaged ({error!r}); restore it from a copy"
            ) from error


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The operating system holds this lock, and so frees it however the process ends."""
    try:
        from filelock import FileLock, Timeout
    except ImportError as error:
        raise InputError(
            '--state needs filelock; run pip install ".[files]" in a clone of dpjax'
        ) from error
    target = path.resolve()
    try:
        held = FileLock(target.with_name(f".{target.name}.lock")).acquire(timeout=0)
    except Timeout as error:
        raise InputError(
            f"--state {path} is locked by another run; run this one again when that has ended"
        ) from error
    with held:
        yield


def lasting_options(options: Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in _LASTING}


def options_of(options: Namespace, column: str, prior: Prior, factor: float) -> dict[str, Any]:
    """What later runs take over, with the defaults filled in."""
    return lasting_options(options) | {
        "prior": options.prior and str(options.prior),
        "concentration": prior.concentration,
        "column": column,
        "forgetting": factor,
        "capacity": options.capacity,
    }


def inherit(options: Namespace, saved: Saved) -> None:
    """Fill the options in from an earlier run, refusing any that contradict it."""
    if not saved.pending:
        return
    for name in _LASTING:
        given, kept = getattr(options, name), saved.settings[name]
        if name == "prior":
            if given and saved.prior:
                kept = saved.prior.base
            elif kept:
                kept = parse_base(kept)
        if given is not None and _folded(given) != _folded(kept):
            flag = "--" + name.replace("_", "-")
            began = f"no {flag}" if kept is None else f"{flag} {kept}"
            raise InputError(
                f"{flag} {given} conflicts with {options.state}, which began with {began}; "
                f"drop {flag}, or name a new --state file"
            )
        setattr(options, name, kept)
    options.capacity = options.capacity or saved.settings["capacity"]


def require_same_column(name: str, saved: Saved, path: Path) -> None:
    kept = saved.settings.get("column", name)
    headerless = any(each.startswith("column") and each[6:].isdigit() for each in (name, kept))
    if _folded(name) != _folded(kept) and not headerless:
        raise InputError(
            f"{path} follows --column {kept!r}, not {name!r}; "
            "choose or rename the column, or name a new --state file"
        )


def require_same_columns(names: list[str], saved: Saved, path: Path) -> None:
    """For clusters, whose columns may be named in any order, or left to the state."""
    kept = np.atleast_1d(saved.settings.get("column", names)).tolist()
    if names and sorted(map(_folded, names)) != sorted(map(_folded, kept)):
        raise InputError(
            f"{path} follows {', '.join(map(repr, kept))}; drop --column, or name a new --state"
        )


def _folded(value: Any) -> Any:
    return value.strip().casefold() if isinstance(value, str) else value


def _encoded(saved: Saved) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, **vars(saved)} | {
        "prior": saved.prior and saved.prior.as_json(),
        "pending": [
            vars(batch) | {"date": batch.date and batch.date.isoformat()} for batch in saved.pending
        ],
        "seen": dict(vars(saved.seen)),
    }


def _decoded(value: dict[str, Any]) -> Saved:
    prior = value["prior"]
    pending = [
        Batch(
            each["label"],
            np.asarray(each["values"], float),
            each["date"] and datetime.datetime.fromisoformat(each["date"]),
            each["key"],
        )
        for each in value["pending"]
    ]
    follows_clusters = isinstance(value["settings"]["column"], list)
    kind = OnlineState if follows_clusters else LearnerState
    if not pending or not isinstance(value["learner"], kind | None):
        raise ValueError("it holds no tracker")
    return Saved(
        {name: value["settings"][name] for name in (*_LASTING, "column", "forgetting", "capacity")},
        None
        if follows_clusters
        else Prior(parse_base(prior["base"]), prior["concentration"], prior["chosen_from"]),
        value["learner"],
        pending,
        int(value["num_samples"]),
        int(value["num_intervals"]),
        Seen(**value["seen"]),
        dict(value.get("closed", {})),
        value.get("model"),
    )
