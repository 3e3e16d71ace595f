"""A change of units between the user's data and a model's."""

import datetime
import math
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from dpjax.core.pytree import Pytree, Requirement, is_concrete, static
from dpjax.data.labels import Columns, columns_of


class Units(Pytree):
    """The model describes (y - origin) / scale, with a number or one for each coordinate.

    Known values are converted on the host in float64, so data keep their digits in float32 too.
    """

    origin: Any = 0.0
    scale: Any = 1.0

    _when_missing: ClassVar[str] = "is NaN or infinite"

    def __post_init__(self) -> None:
        self._make_real("origin", "scale")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield abs(self.origin) < math.inf, "origin must be finite"
        yield (self.scale > 0) & (self.scale < math.inf), "scale must be finite and above 0"

    def _numbers(self, values: Any) -> Any:
        """What a user may give in place of numbers, such as names or dates, as numbers."""
        return values

    def _for_prediction(self, values: Any, present: Any) -> Any:
        """As `_numbers` for new rows, with a warning about any slip in those that are `present`."""
        return self._numbers(values)

    @property
    def _columns(self) -> Columns:
        """The labels of the table that these units were made for."""
        return ()

    def _require_traceable(self) -> None:
        """Refuse known units that compiled code would overflow, or round by 1% of the scale."""
        if not is_concrete(self):
            return
        kind, scale = np.finfo(jnp.result_type(float)), np.asarray(self.scale, np.float64)
        in_range = (scale > 1e3 * float(kind.tiny)) & (scale < 1e-6 * float(kind.max))
        if not np.all(in_range & (np.abs(self.origin) * float(kind.eps) <= 0.01 * scale)):
            raise ValueError(
                f"under jit and vmap, {kind.dtype} cannot hold data in these units; enable "
                "float64, or pass model.replace(units=None) and model.units.inward(y)"
            )

    def inward(self, values: Any) -> Any:
        """Values [..., D] or [...], from the data's units to the model's, in the same shape."""
        values, origin, scale = self._beside(values)
        return (values - origin) / scale

    def outward(self, values: Any) -> Any:
        """Likewise, from the model's units to the data's."""
        values, origin, scale = self._beside(values)
        return origin + scale * values

    def _log_volume(self, rows: Any) -> Any:
        """For each of `rows` [N, ...], what the change takes off its log density."""
        xp: Any = np if is_concrete(rows, self.scale) else jnp
        log_scale = (np if is_concrete(self.scale) else jnp).log(self.scale)
        return xp.where(xp.isnan(rows), 0, log_scale).reshape(len(rows), -1).sum(1)

    def _beside(self, values: Any) -> list[Any]:
        arrays = values, self.origin, self.scale
        if is_concrete(arrays):
            return [np.asarray(array, np.float64) for array in jax.device_get(arrays)]
        self._require_traceable()
        return [jnp.asarray(array, float) for array in arrays]


class ColumnUnits(Units):
    """Units for a data frame. They find its columns in later frames by their `names`."""

    names: Columns = static(default=())

    @property
    def _columns(self) -> Columns:
        return self.names


def as_numbers(units: Units | None, values: Any) -> Any:
    """Names or dates, as any `units` read them."""
    return values if units is None or values is None else units._numbers(values)


def named_after(table: Any, units: Units) -> Units:
    """The units, with the names of the table's columns if it has several."""
    names = columns_of(table)
    return ColumnUnits(units.origin, units.scale, names) if len(names) > 1 else units


class Days(Units):
    """Units for times that are dates. Dates count as days from 1970, as matplotlib's do."""

    def _numbers(self, values: Any) -> Any:
        return as_days(values) if is_dates(values) else values


def is_dates(values: Any) -> bool:
    """Whether these are NumPy's, pandas' or Python's dates or times."""
    if not is_concrete(values) or (array := np.asarray(values)).dtype.kind not in "MO":
        return False
    return array.dtype.kind == "M" or any(isinstance(each, datetime.date) for each in array.flat)


def as_days(dates: Any) -> np.ndarray:
    """Days from 1970, in UTC if they have a time zone; NaN for a missing date."""

    def naive(each: Any) -> Any:
        if getattr(each, "tzinfo", None):
            return each.astimezone(datetime.UTC).replace(tzinfo=None)
        return each if isinstance(each, datetime.date) and each == each else None

    array = np.asarray(dates)
    array = np.frompyfunc(naive, 1, 1)(array) if array.dtype.kind == "O" else array
    return (np.asarray(array, "datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
