"""Rows of totals, which would pass for very large samples."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

_WORDS = (
    r"(grand |sub-? ?|sous-)?totals?|sums?|(gesamt|zwischen|end)?summe|(ins)?gesamt(ergebnis)?"
    r"|total g[eé]n[eé]ral|totale|(eind)?totaal|totalt|somme|summa|suma|soma|razem|итого|всего"
    r"|合计|总计|合計"
)
_TOTAL = re.compile(rf"\W*({_WORDS})\W*", re.IGNORECASE)
_MENTION = re.compile(rf"\b({_WORDS}|all|overall)\b", re.IGNORECASE)


def closing_label(columns: Sequence[Sequence[str]]) -> int | None:
    """The column in which the last row, and no other, has a label such as Total."""
    for place, texts in enumerate(columns):
        if _TOTAL.fullmatch(texts[-1]) and texts.count(texts[-1]) == 1:
            return place
    return None


def summing_row(values: np.ndarray, columns: Iterable[tuple[Sequence[str], bool]]) -> int | None:
    """A row whose value is the sum of other rows, and not by chance.

    A word alone proves nothing inside a table, where "total" may be a category or a name.

    Args:
        values: one for each row, NaN where it is missing.
        columns: each one's texts, and whether the user groups by it, and so keeps its repeated
            labels apart from the others.
    """
    last = int(np.flatnonzero(~np.isnan(values))[-1])
    values = np.nan_to_num(values)
    above = values[:last]
    if _is_sum(values[last], above) and abs(values[last]) > 3 * np.abs(above).max():
        return last
    for texts, groups in columns:
        # Most cells are numbers or dates, which are passed over without a search.
        counts = Counter(text for text in texts if not (text[:1].isdigit() and text[-1].isdigit()))
        marked = {
            text for text in filter(_MENTION.search, counts) if not groups or counts[text] == 1
        }
        rows = [row for row, text in enumerate(texts) if text in marked] if marked else []
        if rows and (found := _marked_sum(values, rows, [counts[texts[row]] for row in rows])):
            return found[0]
    return None


def _marked_sum(values: np.ndarray, rows: list[int], repeats: list[int]) -> list[int]:
    """Those of the marked `rows` that are totals, given how often each one's label occurs."""
    unmarked = np.delete(values, rows)
    for row, count in zip(rows, repeats, strict=True):
        alone = count == 1 and len(rows) < 100
        if alone and any(_is_sum(values[row], rest) for rest in (unmarked, np.delete(values, row))):
            return [row]
    edges = [-1, *rows, len(values)]
    subtotals = [
        row
        for before, row, after in zip(edges, rows, edges[2:], strict=False)
        if _is_sum(values[row], values[before + 1 : row])
        or _is_sum(values[row], values[row + 1 : after])
    ]
    return subtotals if 2 * len(subtotals) > len(rows) else []


def _is_sum(value: float, parts: np.ndarray) -> bool:
    """Allowing for parts that were rounded after they were added."""
    return bool(np.count_nonzero(parts) > 1 and abs(parts.sum() - value) < 1e-3 * abs(value))
