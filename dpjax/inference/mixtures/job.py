"""A mixture and its data, read and checked for a fit."""

from typing import Any, NamedTuple, Self

from jax import Array

from dpjax.core.pytree import is_concrete, require
from dpjax.core.status import Status, flag
from dpjax.data.labels import require_rows_in_step
from dpjax.data.reading import read_rows, read_subjects, varies_for_weights
from dpjax.data.rows import Rows
from dpjax.data.subjects import Subjects
from dpjax.mixture import Mixture
from dpjax.moves.gradient.joint import is_program
from dpjax.moves.gradient.starting import require_sound_start


class Job(NamedTuple):
    """The user's `model` and `rows`, and both as moves take them: `compiled` and `units`.

    Attributes:
        units: what is clustered: the rows, or else the subjects.
        status: of the checks that had to wait for values.
    """

    model: Mixture
    rows: Rows
    subjects: Subjects | None
    compiled: Mixture
    units: Rows
    status: Array

    @classmethod
    def of(cls, model: Mixture, y: Any, x: Any, mask: Any, ids: Any) -> Self:
        require_rows_in_step(y=y, subjects=ids)
        rows, status = read_rows(model, y, x, mask)
        subjects = read_subjects(model, ids, rows)
        compiled, units = model._for_compiling(rows.x, rows.y)._by_subject(rows, subjects)
        if subjects is not None and model.weights.varies_with_x:
            varies = varies_for_weights(model, compiled.components.panel)  # type: ignore[attr-defined]
            status |= flag(varies.any(), Status.INVALID_SETTING)
        return cls(model, rows, subjects, compiled, units, status)

    @property
    def described(self) -> Mixture:
        """The model by which a method is chosen, and which its messages name."""
        return self.model if self.subjects is None else self.compiled

    def check(self) -> None:
        """What must hold, or deserves a warning, before a chain starts."""
        require(self.model.weights.fit_requirements(self.units.x))
        self.model._warn_of_regressed_codes(self.rows)
        if is_program(self.model.components) and is_concrete(self.compiled, self.units):
            require_sound_start(self.compiled, self.units)
