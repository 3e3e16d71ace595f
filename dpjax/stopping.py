"""Stopping rules, and the partitions and smoothers that they are made of."""

from dpjax.sequential.divergence_rules import (
    DirichletKL,
    LookAhead,
    MaxEntropy,
    PredictiveKL,
    ReverseKL,
)
from dpjax.sequential.divergences import dirichlet_kl
from dpjax.sequential.partitions import DataVertices, FixedCells, Refining
from dpjax.sequential.precision_rules import MeanPrecision, QuantilePrecision
from dpjax.sequential.rule import Block, Never, Rule, Scores
from dpjax.sequential.smoothers import Adaptive, Modelled, Realized

__all__ = [
    "Adaptive",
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
    "QuantilePrecision",
    "Realized",
    "Refining",
    "ReverseKL",
    "Rule",
    "Scores",
    "dirichlet_kl",
]
