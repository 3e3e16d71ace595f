"""The prior: as the user spells it, or chosen from the first samples."""

import math
from argparse import ArgumentTypeError
from dataclasses import dataclass
from typing import Any

import numpy as np

import dpjax
from dpjax.cli.errors import InputError
from dpjax.data.files.numbers import LARGEST

_FAMILIES = {
    "uniform": ("Uniform", ("LOW", "HIGH")),
    "normal": ("Normal", ("MEAN", "SD")),
    "student-t": ("StudentT", ("DF", "LOC", "SCALE")),
    "cauchy": ("Cauchy", ("LOC", "SCALE")),
    "gamma": ("Gamma", ("SHAPE", "RATE")),
    "lognormal": ("LogNormal", ("LOC", "SCALE")),
}
FORMS = ", ".join(f"{family}:{','.join(names)}" for family, (_, names) in _FAMILIES.items())

OPENING = 30
"""How many samples choose a prior. The rules wait for as many by default, so they cost nothing."""


@dataclass(frozen=True)
class Base:
    """A base measure. Its text is what `--prior` takes."""

    family: str
    parameters: tuple[float, ...]

    def __str__(self) -> str:
        numbers = (repr(value).removesuffix(".0") for value in self.parameters)
        return f"{self.family}:{','.join(numbers)}"


@dataclass(frozen=True)
class Prior:
    """A base, its weight, and how many samples chose it: 0 if the user did."""

    base: Base
    concentration: float
    chosen_from: int = 0

    def process(self, num_columns: int = 1) -> "dpjax.DirichletProcess":
        family = getattr(dpjax.distributions, _FAMILIES[self.base.family][0])
        shape = (num_columns,) * (num_columns > 1)
        base = family(*(np.full(shape, each) for each in self.base.parameters))
        return dpjax.DirichletProcess(base, self.concentration)

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"base": str(self.base)}

    def __str__(self) -> str:
        origin = f", chosen from the first {self.chosen_from:,} samples" if self.chosen_from else ""
        effect = "" if self.concentration else ", so it has no weight"
        return f"{self.base}{origin}; concentration {self.concentration:g}{effect}"


def parse_base(text: str) -> Base:
    """Read `FAMILY:A,B`."""
    family, _, numbers = (part.strip() for part in text.lower().partition(":"))
    if family not in _FAMILIES:
        raise ArgumentTypeError(f"{text!r} is not one of {FORMS}")
    names = _FAMILIES[family][1]
    try:
        values = dict(zip(names, map(float, numbers.split(",")), strict=True))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not {family}:{','.join(names)} in numbers") from None
    for name, value in values.items():
        if not abs(value) <= LARGEST:
            raise ArgumentTypeError(f"in {text!r}, {name} must be a number within {LARGEST:g} of 0")
        if value <= 0 and name in ("SD", "DF", "SCALE", "SHAPE", "RATE"):
            raise ArgumentTypeError(f"in {text!r}, {name} must be above 0")
    if family == "uniform" and values["LOW"] >= values["HIGH"]:
        raise ArgumentTypeError(f"in {text!r}, LOW must be below HIGH")
    return Base(family, tuple(values.values()))


def opening_length(values: np.ndarray, patience: int) -> int:
    """How many samples should choose the prior, which may be more than `values` holds.

    Equal samples show no spread, so a constant start is waited out, for up to `patience` samples.
    Further values never change an answer of at most `len(values)`.
    """
    head = values[:patience]
    changes = np.flatnonzero(head != head[:1])
    if not len(changes):
        return patience
    return OPENING if changes[0] < OPENING else int(changes[0]) + OPENING


def choose_base(values: np.ndarray) -> Base:
    """A base with the mean and spread of `values`, once far outliers are pulled in.

    It is normal, or gamma where a normal would give weight to negative values and the samples have
    none. A wider base would drag the posterior's mean and tails. The parameters are rounded so that
    the text repeats the run exactly.
    """
    values = np.clip(values, *fences(values, 2))
    first, reach = float(values[0]), float(np.ptp(values))
    if reach == 0:
        return Base(
            "normal", (first, _rounded(max(abs(first) / 1000, 1 / LARGEST) if first else 1))
        )
    if reach < 1 / LARGEST:
        raise InputError(
            f"the first samples differ by only {reach:.3g}, too little to square; rescale them"
        )
    mean, spread = first + float(np.mean(values - first)), float(np.std(values - first, ddof=1))
    if values.min() >= 0 and mean < 4 * spread:
        return Base("gamma", (_rounded((mean / spread) ** 2), _rounded(mean / spread**2)))
    return Base("normal", (_rounded(mean, spread), _rounded(spread)))


def fences(values: np.ndarray, reach: float) -> tuple[float, float]:
    """The outer deciles, each moved out by `reach` times their gap; infinite if there is none."""
    low, high = np.quantile(values, [0.1, 0.9])
    margin = reach * (high - low) or math.inf
    return low - margin, high + margin


def _rounded(value: float, scale: float | None = None) -> float:
    """`value` to the third significant digit of `scale`, by default its own."""
    return round(float(value), 2 - math.floor(math.log10(scale or value))) + 0.0
