"""A Parquet file as columns of text, through DuckDB."""

import glob
from pathlib import Path

from dpjax.core.problems import Place
from dpjax.data.files.errors import refusal

_QUERY = "select columns(*)::varchar from read_parquet(?, hive_partitioning = false)"
_OFFLINE = ("autoinstall_known_extensions", "autoload_known_extensions")


def read_parquet_cells(path: Path) -> tuple[tuple[str, ...], list[list[str]]]:
    """The names of the columns, and their cells."""
    try:
        import duckdb
    except ImportError as error:
        raise ImportError(
            f'{path}: reading Parquet needs DuckDB; run pip install ".[files]" in a clone of dpjax'
        ) from error
    try:
        # Opening it here reports a missing file or a directory as for any other format.
        with path.open("rb"), duckdb.connect(config=dict.fromkeys(_OFFLINE, False)) as connection:
            connection.execute("set TimeZone = 'UTC'")
            connection.execute(_QUERY, [glob.escape(str(path.resolve()))])
            names = tuple(entry[0] for entry in connection.description)
            columns = connection.fetchnumpy().values()
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise refusal(
            Place(path), f"not readable as Parquet ({cause})", "export it again"
        ) from error
    return names, [[(cell or "").strip() for cell in column.tolist()] for column in columns]
