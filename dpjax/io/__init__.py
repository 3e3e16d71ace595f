"""Save and load states, models and results. The manual describes the file format."""

import os
from typing import Any

from dpjax.core.promotion import promoting
from dpjax.io.archive import read_archive, write_archive
from dpjax.io.encoding import Decoder, Encoder

__all__ = ["load", "save"]


def save(file: str | os.PathLike[str], value: Any) -> None:
    """Write any dpjax object, or tuples, lists and dicts of them and of arrays, to one `.npz`.

    The name is used as given. The file is replaced in one step, so a crash leaves the old one.

    Args:
        file: a path, usually ending in `.npz`.
        value: what `load` is to return.

    Example:
        >>> import tempfile
        >>> import dpjax as dp
        >>> prior = dp.DirichletProcess(dp.distributions.Normal(), concentration=2.0)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     dp.save(f"{folder}/prior.npz", prior)
        ...     float(dp.load(f"{folder}/prior.npz").concentration)
        2.0
    """
    encoder = Encoder()
    write_archive(file, encoder.encode(value, "value"), encoder.arrays)


@promoting
def load(file: str | os.PathLike[str], like: Any = None) -> Any:
    """Read what `save` wrote. No code from the file is run.

    Args:
        file: a path that `save` wrote.
        like: needed if the value held parts that dpjax does not define, such as a NumPyro
            distribution or a function, of which only the arrays are saved. Any object that holds
            such parts will do: the prior that a run began with, for one.

    Returns:
        The value, with the same classes and shapes.

    Example:
        >>> import tempfile
        >>> import dpjax as dp
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     dp.save(f"{folder}/notes.npz", {"seed": 7})
        ...     dp.load(f"{folder}/notes.npz")
        {'seed': 7}
    """
    tree, arrays, version = read_archive(file)
    try:
        return Decoder(arrays, like, version).decode(tree, "value")
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{file} is damaged: its manifest is malformed ({error!r})") from None
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
