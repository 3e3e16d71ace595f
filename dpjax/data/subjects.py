"""Rows that belong to subjects, laid out so that sums over a subject's rows are quick.

A subject's rows fill blocks of a fixed height. With as many rows for every subject there is one
block each; otherwise a long subject takes several, so the padding stays small.
"""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.problems import Phrase, Problem, Row
from dpjax.core.pytree import Pytree, is_concrete, static
from dpjax.data.rows import Rows

_MOST_BLOCKS = 64
"""For one subject, since some moves loop over them."""

_BLOCK_COST = 3
"""What it costs to add a block to its subject's total, in rows."""


class Subjects(Pytree):
    """Which of S subjects each of N rows belongs to.

    Attributes:
        codes: each row's subject, shape [N]; a masked row's means nothing.
        places: the rows in each of G blocks, shape [B, G]; -1 for padding.
        owners: each block's subject, ascending; None if each subject has one block.
        starts: each subject's first block, and then G, shape [S + 1].
        ids: the user's name for each subject, sorted; empty if they were traced.
    """

    codes: Array
    places: Array
    owners: Array | None
    starts: Array
    ids: tuple[Any, ...] = static()

    def __len__(self) -> int:
        return self.starts.shape[-1] - 1

    @property
    def first_rows(self) -> Array:
        return jnp.asarray(self.places)[0, self.starts[:-1]]

    def codes_of(self, ids: Any) -> np.ndarray:
        """The codes of some known subjects, in the shape of `ids`."""
        if not self.ids:
            raise ValueError(
                "the subjects' ids were traced, so the fit does not know them; close over them "
                "instead of passing them through jit or vmap"
            )
        known = {name: code for code, name in enumerate(self.ids)}
        wanted = np.asarray(ids)
        names = _plain(wanted.ravel())
        if strangers := [name for name in names if name not in known]:
            raise ValueError(
                f"the subject {strangers[0]!r} was not fitted, unlike {next(iter(known))!r}; "
                "predict for a new subject with the fit itself"
            )
        return np.array([known[name] for name in names], np.int32).reshape(wanted.shape)


def subjects_of(ids: Any, mask: Any) -> Subjects:
    """From a name or a number for each row, and the `mask` [N] of real rows."""
    ids = np.asarray(ids) if is_concrete(ids) else ids
    if np.shape(ids) != np.shape(mask):
        raise ValueError(
            f"subjects must hold one id for each of the {len(mask):,} rows; got the shape "
            f"{list(np.shape(ids))}"
        )
    if not is_concrete(ids):
        return _traced(ids)
    real_rows = np.flatnonzero(mask) if is_concrete(mask) else np.arange(len(ids))
    names = _plain(ids[real_rows])
    for row, name in zip(real_rows, names, strict=True):
        if name is None or name != name or name == "":
            raise ValueError(
                Problem(Phrase(Row(int(row)), " has no subject"), "name one, or drop it")
            )
    if len({isinstance(name, str) for name in names}) > 1:
        raise TypeError("subjects mixes numbers and text, as in 1 and '1'; make them all one kind")
    known = {name: code for code, name in enumerate(sorted(set(names)))}
    codes = np.zeros(len(ids), np.int32)
    codes[real_rows] = [known[name] for name in names]

    counts = np.bincount(codes[real_rows])
    height = _height(counts)
    blocks = -(-counts // height)
    starts, order = (
        np.pad(np.cumsum(blocks), (1, 0)),
        real_rows[codes[real_rows].argsort(stable=True)],
    )
    ranks = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    places = np.full((height, starts[-1]), -1, np.int32)
    places[ranks % height, starts[codes[order]] + ranks // height] = order
    owners = np.repeat(np.arange(len(counts), dtype=np.int32), blocks) if blocks.max() > 1 else None
    fields: Any = codes, places, owners, starts.astype(np.int32), tuple(known)
    return jax.device_put(Subjects(*fields))


def _plain(ids: np.ndarray) -> list[Any]:
    """Names that a file can hold; None for pandas's marks of a gap."""
    if ids.dtype.kind in "mM":
        return np.where(np.isnat(ids), "", ids.astype(str)).tolist()
    if ids.dtype != object:
        return ids.tolist()
    names = [each.item() if isinstance(each, np.generic) else each for each in ids]
    is_gap = {"NoneType", "NAType", "NaTType"}.__contains__
    return [
        None
        if is_gap(type(name).__name__)
        else name
        if isinstance(name, int | float)
        else str(name)
        for name in names
    ]


def _height(counts: np.ndarray) -> int:
    """The height of the blocks at which a pass over them costs least."""
    sizes, times = np.unique(counts, return_counts=True)
    least = -(-sizes[-1] // _MOST_BLOCKS)
    heights = np.unique(
        np.maximum(np.append(sizes, np.geomspace(1, sizes[-1], 32)), least).astype(int)
    )
    blocks = -(-sizes // heights[:, None]) @ times
    return int(heights[np.argmin(blocks * (heights + _BLOCK_COST * (heights < sizes[-1])))])


def _traced(ids: Array) -> Subjects:
    """Their number is not known, so there is room for one a row, and a block holds one row."""
    order = jnp.argsort(ids, stable=True).astype(jnp.int32)
    owners = jnp.pad(jnp.cumsum(jnp.diff(ids[order]) != 0, dtype=jnp.int32), (1, 0))
    starts = jnp.searchsorted(owners, jnp.arange(len(ids) + 1)).astype(jnp.int32)
    return Subjects(jnp.zeros_like(owners).at[order].set(owners), order[None], owners, starts, ())


class Panel(Pytree):
    """The rows of some subjects, both as they came and in blocks.

    Attributes:
        y, x: in blocks, with the leading axes [B, G]. Padding repeats a block's first row.
        present: which of those are real.
    """

    rows: Rows
    subjects: Subjects
    y: Any
    x: Any
    present: Array

    _is_saved = False

    @classmethod
    def of(cls, rows: Rows, subjects: Subjects | None = None) -> Self:
        """Without `subjects`, each row is one."""
        if subjects is None:
            each = np.arange(len(rows) + 1, dtype=np.int32)
            alone = Subjects(each[:-1], each[None, :-1], None, each, ())  # type: ignore[arg-type]
            return cls(
                rows, alone, *jax.tree.map(lambda leaf: leaf[None], (rows.y, rows.x, rows.mask))
            )
        xp: Any = np if is_concrete(rows, subjects) else jnp
        places = xp.asarray(subjects.places)
        filled = xp.where(places < 0, places[0], places)
        y, x, mask = jax.tree.map(
            lambda leaf: xp.asarray(leaf)[filled], (rows.y, rows.x, rows.mask)
        )
        return cls(rows, subjects, y, x, mask & (places >= 0))

    @property
    def counts(self) -> Array:
        """Each subject's real rows, shape [S]."""
        return self.totals(jnp.ones(self.present.shape, float))

    def units(self) -> Rows:
        """The subjects as rows to cluster: y is the code, and x the first row's."""
        return _units(self)

    def each(self, function: Callable[[Any, Any, Any], Any], by_subject: Any) -> Any:
        """`function(own, y, x)` of every row [B, G, ...], with its subject's `by_subject`."""
        over_blocks = jax.vmap(function, axis_size=self.present.shape[1])
        return jax.vmap(over_blocks, (None, 0, 0))(self.by_block(by_subject), self.y, self.x)

    def by_block(self, by_subject: Any) -> Any:
        owners = self.subjects.owners
        return by_subject if owners is None else jax.tree.map(lambda leaf: leaf[owners], by_subject)

    def masked(self, values: Array) -> Array:
        """Values [B, G, ...] with zeros for the padding."""
        return jnp.where(
            self.present.reshape(*values.shape[:2], *[1] * (values.ndim - 2)), values, 0
        )

    def totals(self, values: Array) -> Array:
        """Each subject's sum [S, ...] of its real rows' values [B, G, ...]."""
        return self.merged(self.masked(values).sum(0))

    def merged(self, by_block: Array) -> Array:
        """Each subject's sum [S, ...] of its blocks' values [G, ...]."""
        if self.subjects.owners is None:
            return by_block
        count = len(self.subjects)
        return jax.ops.segment_sum(by_block, self.subjects.owners, count, indices_are_sorted=True)

    def total_of(self, subject: Array, function: Callable[[Any, Any], Any]) -> Any:
        """One subject's sum of `function(y, x)`, which may be a pytree."""

        def of_block(block: Array) -> Any:
            y, x, present = jax.tree.map(
                lambda leaf: jnp.asarray(leaf)[:, block], (self.y, self.x, self.present)
            )
            return jax.tree.map(
                lambda leaf: jnp.where(present, jnp.moveaxis(leaf, 0, -1), 0).sum(-1),
                jax.vmap(function)(y, x),
            )

        if self.subjects.owners is None:
            return of_block(subject)
        starts = jnp.asarray(self.subjects.starts)
        return lax.fori_loop(
            starts[subject],
            starts[subject + 1],
            lambda block, total: jax.tree.map(jnp.add, total, of_block(block)),
            jax.tree.map(jnp.zeros_like, jax.eval_shape(of_block, subject)),
        )

    def varies(self, values: Any, rounding: float = 0.0) -> Any:
        """Which real rows' values [N, ...] differ from those of their subject's first row."""
        xp: Any = np if is_concrete(self, values) else jnp
        firsts = xp.asarray(_firsts(self))[xp.asarray(self.subjects.codes)]
        leaves = map(xp.asarray, jax.tree.leaves(values))
        differs = [
            (abs(leaf - leaf[firsts]) > rounding * abs(leaf)).reshape(len(firsts), -1).any(1)
            for leaf in leaves
        ]
        return xp.stack(differs).any(0) & xp.asarray(self.rows.mask)


@jax.jit
def _firsts(panel: Panel) -> Array:
    """Each subject's first real row; for one that has none, some real row."""
    rows, size = panel.rows, len(panel.rows)
    places = jnp.where(rows.mask, jnp.arange(size), size)
    firsts = jax.ops.segment_min(places, panel.subjects.codes, len(panel.subjects))
    return jnp.where(firsts < size, firsts, rows.real_first[0])


@jax.jit
def _units(panel: Panel) -> Rows:
    mask = panel.counts > 0
    order = jnp.argsort(~mask, stable=True).astype(jnp.int32)
    return Rows(
        jnp.arange(len(mask), dtype=jnp.int32), panel.rows.at(_firsts(panel))[1], mask, order
    )
