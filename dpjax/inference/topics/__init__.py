"""Inference for `TopicModel`: blocked Gibbs sampling of all tokens at once."""

from dpjax.inference.topics import fits
from dpjax.inference.topics.gibbs import TopicGibbs

__all__ = ["TopicGibbs", "fits"]
