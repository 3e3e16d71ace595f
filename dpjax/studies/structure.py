"""When two traced programs are the same: by their operations, wiring and constants."""

import enum
import hashlib
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, Primitive

from dpjax.core.keys import plain

# The other parameters of these are rules for transforms, made anew at each trace and never run.
_WITH_RULES = frozenset({"custom_jvp_call", "custom_vjp_call", "custom_vmap_call"})
_PLAIN = type(None), bool, int, float, str, enum.Enum, np.dtype, np.generic


class Structure:
    """A jaxpr's content, which is equal for two traces that compute alike.

    What cannot be looked into, such as a host callback, goes by its own equality.
    """

    def __init__(self, program: Any) -> None:
        self._numbers: dict[int, int] = {}
        self._programs: dict[Hashable, int] = {}
        self._terms: dict[Hashable, int] = {}
        self._number_of(program)
        self._content = tuple(self._terms), tuple(self._programs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self._content == other._content

    def __hash__(self) -> int:
        return hash(self._content)

    @property
    def ingredients(self) -> str:
        """A digest of the operations, shapes and numbers in any order, the same in any process."""
        return _digest(sorted({text for term in self._terms for text in _portable(term)}))

    @property
    def arrangement(self) -> str:
        """Likewise, in their order and with their wiring."""
        return _digest([*_portable(tuple(self._terms)), repr(tuple(self._programs))])

    def _number_of(self, program: Any) -> int:
        """Equal inner programs get one number, whether or not JAX shared them."""
        if id(program) not in self._numbers:
            content = self._content_of(program)
            self._numbers[id(program)] = self._programs.setdefault(content, len(self._programs))
        return self._numbers[id(program)]

    def _content_of(self, program: Any) -> Hashable:
        jaxpr = getattr(program, "jaxpr", program)
        places: dict[Any, int] = {}

        def made(variables: Iterable[Any]) -> tuple[int, ...]:
            for variable in variables:
                places.setdefault(variable, len(places))
            return tuple(self._term(_kind(variable.aval)) for variable in variables)

        def read(atoms: Iterable[Any]) -> tuple[Any, ...]:
            return tuple(
                (self._term((_kind(atom.aval), _bytes(atom.val))),)
                if isinstance(atom, Literal)
                else places[atom]
                for atom in atoms
            )

        constants = tuple(self._term(_bytes(each)) for each in getattr(program, "consts", ()))
        inputs = made([*jaxpr.constvars, *jaxpr.invars])
        steps = tuple(
            (self._operation(equation), read(equation.invars), made(equation.outvars))
            for equation in jaxpr.eqns
        )
        return constants, inputs, steps, read(jaxpr.outvars)

    def _operation(self, equation: Any) -> tuple[int, ...]:
        parameters = {
            name: value
            for name, value in sorted(equation.params.items())
            if name != "name" and equation.primitive.name not in _WITH_RULES
        }
        term = equation.primitive, equation.ctx, _frozen(tuple(parameters.items()))
        return self._term(term), *map(self._number_of, inner_programs(equation))

    def _term(self, term: Hashable) -> int:
        return self._terms.setdefault(term, len(self._terms))


def inner_programs(equation: Any) -> list[Any]:
    return [each for each in jax.tree.leaves(equation.params) if hasattr(each, "eqns")]


def _kind(value: Any) -> Hashable:
    return getattr(value, "shape", None), str(getattr(value, "dtype", type(value).__name__))


def _bytes(value: Any) -> str:
    return hashlib.sha256(np.asarray(plain(value)).tobytes()).hexdigest()


def _frozen(value: Any) -> Hashable:
    """A parameter without its inner programs. Numbers go by their text, since 0.0 == -0.0 == 0."""
    if hasattr(value, "eqns"):
        return None
    if isinstance(value, tuple | list):
        return tuple(map(_frozen, value))
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, np.ndarray | jax.Array):
        return _kind(value), _bytes(value)
    return value if isinstance(value, Hashable) else object()


def _portable(term: Any) -> Iterator[str]:
    """Its parts as text that holds no address. Of an opaque part that leaves only its kind."""
    if isinstance(term, tuple):
        for part in term:
            yield from _portable(part)
    elif isinstance(term, _PLAIN):
        yield str(term)
    elif isinstance(term, Primitive):
        yield term.name
    else:
        yield type(term).__name__


def _digest(texts: list[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]
