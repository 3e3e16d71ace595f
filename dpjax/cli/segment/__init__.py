"""`dpjax segment`: cut images into segments, with categories of appearance that they share."""

from dpjax.cli.segment.command import run

__all__ = ["run"]
