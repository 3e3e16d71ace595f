"""The error for a file that cannot be read, or that has more than one reading."""

from dpjax.core.problems import Part, Place, Problem


class TableError(ValueError):
    """Its message is a `Problem`, if it has a place in the file."""


def refusal(place: Place, cause: str, *remedy: Part) -> TableError:
    return TableError(Problem(cause, *remedy, place=place))
