"""Stopping rules, and the partitions and smoothers that they are made of."""

from dpjax.sequential.stopping.combining import AllOf, AnyOf
from dpjax.sequential.stopping.divergence_rules import (
    DirichletKL,
    LookAhead,
    MaxEntropy,
    PredictiveKL,
    ReverseKL,
)
from dpjax.sequential.stopping.divergences import dirichlet_kl
from dpjax.sequential.stopping.partitions import DataVertices, FixedCells, Refining
from dpjax.sequential.stopping.precision.means import MeanPrecision, ProportionPrecision
from dpjax.sequential.stopping.precision.quantiles import QuantilePrecision
from dpjax.sequential.stopping.precision.selection import Best
from dpjax.sequential.stopping.rule import Block, Never, Rule, Scores
from dpjax.sequential.stopping.smoothers import Adaptive, Modelled, Realized

__all__ = [
    "Adaptive",
    "AllOf",
    "AnyOf",
    "Best",
    "Block",
    "DataVertices",
    "DirichletKL",
    "FixedCells",
    "LookAhead",
    "MaxEntropy",
    "MeanPrecision",
    "Modelled",
    "Never",
    "PredictiveKL",
    "ProportionPrecision",
    "QuantilePrecision",
    "Realized",
    "Refining",
    "ReverseKL",
    "Rule",
    "Scores",
    "dirichlet_kl",
]
