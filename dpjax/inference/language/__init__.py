"""Inference for the language models: Gibbs sampling in a Chinese restaurant franchise."""

from dpjax.inference.language import fits
from dpjax.inference.language.franchise import Franchise

__all__ = ["Franchise", "fits"]
