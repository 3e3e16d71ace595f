"""Components that read x without the column that the weights keep for themselves."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.components.base import Components, Conjugate
from dpjax.core.pytree import Requirement, is_concrete, static
from dpjax.data.rows import Rows


class WithoutColumn(Components):
    """`inner` at the other columns of x. It serves compiled code; a user's model never holds one.

    Args:
        as_number: whether the one other column arrives as a number, or as a vector of one.
    """

    inner: Components
    column: int = static()
    as_number: bool = static(default=False)

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        for met, message in self.inner.covariate_requirements(self._others(x)) or ():
            yield met, f"{message}, not counting the group's column"

    def _others(self, x: Any) -> Any:
        """Of one row of x, or of a table."""
        places = np.delete(np.arange(x.shape[-1]), self.column)
        return x[..., places[0] if self.as_number else places]

    def _narrowed(self, rows: Rows) -> Rows:
        return rows.replace(x=self._others(rows.x))


class ConjugateWithoutColumn(WithoutColumn, Conjugate):
    """The same for conjugate components."""


def _forwarded(name: str, member: Any) -> Any:
    """A member of the protocol as `inner` has it, with any `x` or `rows` narrowed."""
    if not inspect.isfunction(member):
        return property(lambda self: getattr(self.inner, name))
    signature = inspect.signature(member)

    @functools.wraps(member)
    def method(self: WithoutColumn, *arguments: Any, **keywords: Any) -> Any:
        call = signature.bind(self, *arguments, **keywords)
        narrowing: dict[str, Callable[[Any], Any]] = {"x": self._others, "rows": self._narrowed}
        for each in narrowing.keys() & call.arguments.keys():
            call.arguments[each] = narrowing[each](call.arguments[each])
        result = getattr(self.inner, name)(*call.args[1:], **call.kwargs)
        return self.replace(inner=result) if isinstance(result, Components) else result

    return method


def _forward_protocols() -> None:
    """Reading the protocols, not listing their members, means that a new hook cannot be missed."""
    written = set(vars(WithoutColumn))
    inherited = {"priors", "given", "draw_values", "central_values"}
    for view, protocol in (WithoutColumn, Components), (ConjugateWithoutColumn, Conjugate):
        for name in (vars(protocol).keys() | inherited) - written:
            if not name.startswith("__"):
                setattr(view, name, _forwarded(name, inspect.getattr_static(protocol, name)))


_forward_protocols()


def unwrapped(components: Components, rows: Any = None) -> tuple[Any, Any]:
    """The user's own components, and any rows as they read them."""
    if isinstance(components, WithoutColumn):
        return components.inner, None if rows is None else components._narrowed(rows)
    return components, rows


def beside_column(components: Components, column: int, x: Any, y: Any) -> Components:
    """The components as they read rows of x [N, D]: whole if that suits them, else less `column`.

    Args:
        y: the rows that go with x, or None if they are yet to be simulated.
    """
    if isinstance(components, WithoutColumn):
        return components
    kind = ConjugateWithoutColumn if isinstance(components, Conjugate) else WithoutColumn
    views = [components, kind(components, column)]
    views += [kind(components, column, True)] * (x.shape[1] == 2)
    allowed = [view for view in views if _allows(view, np.zeros((1, x.shape[1])))]
    if len(allowed) < 2:
        return allowed[0] if allowed else views[1]
    return next((view for view in allowed if _scores(view, x, y)), allowed[0])


def reads_column(components: Components, column: int, rows: Rows) -> bool:
    """Whether components that take the whole of each row of x change with its `column`."""
    if not _allows(WithoutColumn(components, column), np.zeros((1, rows.x.shape[1]))):
        return True
    changes = _changes(components, rows, column)
    return is_concrete(changes) and bool(changes)


def _allows(components: Components, x: np.ndarray) -> bool:
    """Whether x has a shape that they declare; conditions on its values are arrays, not False."""
    try:
        return all(met is not False for met, _ in components.covariate_requirements(x) or ())
    except IndexError:
        return False


def _scores(components: Components, x: Any, y: Any) -> bool:
    """Whether `log_prob` gives one number for a row, which is all that shows a function's needs."""

    def score(key: Array) -> Array:
        part = components.given(components.central_values())
        atom, (row, point) = part.sample_atom(key), jax.tree.map(_blank_row, (y, x))
        if y is None:
            row = jnp.zeros(part.row_shape or ())
            with contextlib.suppress(NotImplementedError):
                row = part.sample(key, atom, point)
        return part.log_prob(atom, row, point)

    try:
        return jax.eval_shape(score, jax.random.key(0)).shape == ()
    except (TypeError, ValueError, IndexError):
        return False


def _blank_row(leaf: Any) -> Array:
    return jnp.zeros(leaf.shape[1:], float)


@jax.jit(static_argnums=2)
def _changes(components: Components, rows: Rows, column: int) -> Array:
    part = components.given(components.central_values())
    atoms = jax.vmap(part.sample_atom)(jax.random.split(jax.random.key(0), 8))
    few = rows.subsample(jnp.zeros(8))
    first, second = (
        part.log_likelihoods(atoms, few.replace(x=few.x.at[:, column].set(code))) for code in (0, 1)
    )
    return jnp.any(abs(first - second) > 0)
