"""The assignment of rows by what they show."""

from typing import ClassVar

from dpjax.moves.assignment import Assignment


class MarginalAssignment(Assignment):
    """`Assignment` with whatever is missing or censored integrated out.

    Every other move sees rows that were completed under their present clusters, which holds them
    there. With whole rows this is the same as `Assignment`.
    """

    reads: ClassVar = "labels", "weights", "atoms"

    _sees_gaps: ClassVar = True
