"""A user's codes for groups, as the numbers 0, 1, 2, ... that a model works with."""

from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from dpjax.core.pytree import Requirement, as_real, is_concrete, static
from dpjax.models.units import Units


class GroupCodes(Units):
    """Covariate units that turn each of the ascending `codes` into its place, and others into -1.

    Known values are looked up on the host in float64, so long identifiers stay apart in float32.
    """

    codes: Any = None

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
        places = {name: place for place, name in enumerate(self.names)}
        find = np.frompyfunc(lambda v: places.get(v, -1) if isinstance(v, str) else np.nan, 1, 1)
        return np.asarray(find(np.asarray(values, object)), np.float64)


def is_text(values: Any) -> bool:
    if not is_concrete(values) or (array := np.asarray(values)).dtype.kind not in "OUT":
        return False
    return any(isinstance(each, str) for each in array.flat)
