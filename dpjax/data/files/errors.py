"""The error for a file that cannot be read, or that has more than one reading."""

from dpjax.core.problems import Part, Place, Problem


class ReadError(ValueError):
    """Its message is a `Problem`, if it has a place in a table."""


def refusal(place: Place, cause: str, *remedy: Part) -> ReadError:
    return ReadError(Problem(cause, *remedy, place=place))
