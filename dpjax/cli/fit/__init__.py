"""`dpjax fit`: fit a preset mixture to columns of a table."""

from dpjax.cli.fit.command import run

__all__ = ["run"]
