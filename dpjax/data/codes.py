"""A user's codes for groups, as the numbers 0, 1, 2, ... that a model works with."""

import bisect
import difflib
import functools
import math
import numbers
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from dpjax.core.pytree import Requirement, as_real, is_concrete, static
from dpjax.core.warning import warn
from dpjax.data.units import Units

NEW = -1
"""The code that asks for a new group on purpose, unless a group has it."""

_MOST_NAMED = 3
_UNKNOWN = "was not fitted, so it counts as a new one"


class GroupWarning(UserWarning):
    """A group in new rows was not fitted, or is spelled as another kind of label."""


class GroupCodes(Units):
    """Covariate units that turn each of the ascending `codes` into its place, and others into -1.

    Known values are looked up on the host in float64, so long identifiers stay apart in float32.
    """

    codes: Any = None

    _when_missing: ClassVar = "is NaN or None, so its group is missing"

    def __init__(self, codes: Any) -> None:
        self._assign(origin=0.0, scale=1.0, codes=as_real(codes, "codes"))
        if np.ndim(self.codes) != 1 or not len(self.codes):
            raise ValueError("codes must be a vector with an entry for each group")
        self.__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield abs(self.codes) < 2.0**53, "group codes must be finite, and below 2 ** 53 in size"
        yield self.codes[1:] > self.codes[:-1], "group codes must be distinct and ascending"

    def _require_traceable(self) -> None:
        if not is_concrete(self):
            return
        codes = np.asarray(self.codes, np.float64)
        rounded = codes.astype(jnp.result_type(float))
        if np.any(np.diff(rounded) == 0) or np.any((rounded != codes) & (codes % 1 == 0)):
            raise ValueError(
                f"under jit and vmap, {rounded.dtype} cannot hold these group codes; enable "
                "float64, or number the groups with np.unique(x, return_inverse=True)[1]"
            )

    def inward(self, values: Any) -> Any:
        xp, values, codes = self._alike(values)
        after = xp.minimum(xp.searchsorted(codes, values), len(codes) - 1)
        before = xp.maximum(after - 1, 0)
        places = xp.where(values - codes[before] < codes[after] - values, before, after)
        # A code such as 0.1 must be found whether or not it has been through float32.
        rounded = [xp.clip(each, -1e38, 1e38).astype("float32") for each in (values, codes[places])]
        found = (values == codes[places]) | ((rounded[0] == rounded[1]) & (codes % 1 != 0)[places])
        return xp.where(xp.isfinite(values), xp.where(found, places, -1), values)

    def outward(self, values: Any) -> Any:
        """NaN for a place that has no code."""
        xp, values, codes = self._alike(values)
        known = (values >= 0) & (values < len(codes))
        return xp.where(known, codes[xp.where(known, values, 0).astype("int32")], xp.nan)

    def _for_prediction(self, values: Any, present: Any) -> Any:
        if values is None or not is_concrete(values, self):
            return self._numbers(values)
        table = np.asarray(np.asarray(values) if isinstance(values, jax.Array) else values, object)
        labels = [math.nan if _is_missing(each) else each for each in table.flat]
        if not all(isinstance(label, str | numbers.Real | np.bool_) for label in labels):
            return self._numbers(values)
        found = {label: self._find(label) for label in dict.fromkeys(labels) if label == label}
        slips = {label: slip for label, (_, slip) in found.items() if slip}
        if is_concrete(present) and np.ndim(present) and np.shape(present)[:1] == table.shape[:1]:
            kept = set(table[np.asarray(present).reshape(len(table), -1).any(1)].flat)
            slips = {label: slip for label, slip in slips.items() if label in kept}
        if slips:
            warn(self._describe(slips), GroupWarning)
        read = [found[label][0] if label == label else math.nan for label in labels]
        return np.reshape(np.array(read, np.float64), table.shape)

    def _find(self, label: Any) -> tuple[float, str]:
        """The number that `inward` should get for a label, and what is doubtful about it."""
        number, new = _as_number(label), float(min(np.asarray(self.codes)[0] - 1, NEW))
        if number is None or self.inward(number) == NEW:
            return new, "" if label == NEW else _UNKNOWN
        if isinstance(label, str):
            return number, f"is text, but the groups are numbers, so it is read as {_shown(number)}"
        return number, ""

    def _nearest(self, label: Any) -> Any:
        codes, number = np.asarray(self.codes, np.float64), _as_number(label)
        if number is None:
            return float(_most_alike(label, map(_shown, codes)))
        return codes[np.argmin(abs(codes - number))]

    def _describe(self, slips: dict[Any, str]) -> str:
        lines = [
            f"the group {_shown(label)} {slip}"
            + (f" (the nearest is {_shown(self._nearest(label))})" if slip == _UNKNOWN else "")
            for label, slip in list(slips.items())[:_MOST_NAMED]
        ]
        more = f"; and so for {len(slips) - len(lines):,} more" * (len(slips) > len(lines))
        return (
            "; ".join(lines)
            + more
            + ". Write groups as they were fitted"
            + (f", or {NEW} for a new one" * bool(self.inward(NEW) == NEW))
        )

    def _alike(self, values: Any) -> tuple[Any, Any, Any]:
        if is_concrete(values, self):
            values, codes = jax.device_get((values, self.codes))
            return np, np.asarray(values, np.float64), np.asarray(codes, np.float64)
        self._require_traceable()
        return jnp, jnp.asarray(values, float), jnp.asarray(self.codes, float)


class GroupNames(GroupCodes):
    """As `GroupCodes`, for groups that are named by text."""

    names: tuple[str, ...] = static(default=())

    def __init__(self, names: Iterable[str]) -> None:
        self._assign(names=tuple(sorted(set(map(str, names)))))
        super().__init__(np.arange(len(self.names)))

    @classmethod
    def of(cls, values: Any) -> Self:
        """From each row's name, some of which may be missing."""
        return cls(name for name in np.asarray(values, object).flat if isinstance(name, str))

    def _numbers(self, values: Any) -> Any:
        """Numbers pass as places among the `names`, since compiled code cannot take text."""
        if not is_text(values):
            is_whole = is_concrete(values) and np.asarray(values).dtype.kind in "iu"
            if is_whole and any(map(str.isdecimal, self.names)):
                raise TypeError(
                    f"the groups were named by text, such as {self.names[0]!r}, and x holds "
                    "integers; convert it with astype(str)"
                )
            return values
        for each in np.asarray(values, object).flat:
            if not isinstance(each, str) and not _is_missing(each):
                raise TypeError(
                    f"x mixes text with other labels, such as {each!r}; convert it with astype(str)"
                )
        places = {name: place for place, name in enumerate(self.names)}
        find = np.frompyfunc(lambda v: places.get(v, -1) if isinstance(v, str) else np.nan, 1, 1)
        return np.asarray(find(np.asarray(values, object)), np.float64)

    def _find(self, label: Any) -> tuple[float, str]:
        if isinstance(label, str):
            place = bisect.bisect_left(self.names, label)
            return (place, "") if self.names[place : place + 1] == (label,) else (NEW, _UNKNOWN)
        numerals = _numerals(self.names)
        is_place = not numerals and label % 1 == 0 and 0 <= label < len(self.names)
        if label not in numerals and not is_place:
            return NEW, "" if label == NEW else _UNKNOWN
        place = int(numerals.get(label, label))
        return (
            place,
            f"is a number, but the groups are text, so it is read as {self.names[place]!r}",
        )

    def _nearest(self, label: Any) -> Any:
        return _most_alike(label if isinstance(label, str) else _shown(label), self.names)


@functools.lru_cache(4)
def _numerals(names: tuple[str, ...]) -> dict[float, int]:
    """The place of each name that spells a number."""
    spelled = ((_as_number(name), place) for place, name in enumerate(names))
    return {number: place for number, place in spelled if number is not None}


def _is_missing(label: Any) -> bool:
    if isinstance(label, numbers.Real):
        return label != label
    return label is None or type(label).__name__ in ("NAType", "NaTType")


def _as_number(label: Any) -> float | None:
    try:
        number = float(label)
    except ValueError:
        return None
    return number if math.isfinite(number) or not isinstance(label, str) else None


def _shown(label: Any) -> str:
    return repr(str(label)) if isinstance(label, str) else repr(float(label)).removesuffix(".0")


def _most_alike(text: str, names: Iterable[str]) -> str:
    def likeness(name: str) -> float:
        return difflib.SequenceMatcher(None, text.strip().casefold(), name.casefold()).ratio()

    return max(names, key=likeness)


def is_text(values: Any) -> bool:
    if not is_concrete(values) or (array := np.asarray(values)).dtype.kind not in "OUT":
        return False
    return any(isinstance(each, str) for each in array.flat)
