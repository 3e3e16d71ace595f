"""`dpjax track`: follow a drifting distribution from interval to interval."""

from dpjax.cli.track.command import run

__all__ = ["run"]
