"""A file's columns, gaps and text and all, as `dpjax.fit` takes them."""

import numpy as np

from dpjax.data.columns import Calendar, Dates, Numbers
from dpjax.data.files.numbers import is_missing, looks_numeric
from dpjax.data.files.table import Table
from dpjax.data.schema import LEVELLED, are_slips
from dpjax.data.sheets import is_blank, is_code


def read_whole(table: Table, name: str, stated: object, calendar: Calendar) -> np.ndarray:
    """Floats, dates or text, as the `stated` type needs or else as the cells suggest."""
    texts = table.labels(name)
    distinct = {text for text in set(texts) if not is_missing(text)}
    words = {text for text in distinct if not looks_numeric(text) or is_code(text)}
    is_levelled = stated in LEVELLED or isinstance(stated, list | tuple)
    if distinct and (stated == "date" or (not stated and Dates.suits(table, name, calendar))):
        dates = Dates(table, name, calendar)
        values = dates.alone(np.nan_to_num(dates.cells))
        return np.where(np.isnan(dates.cells), np.datetime64("NaT", "us"), values)
    has_none = any(is_missing(text) and not is_blank(text) for text in set(texts))
    is_numeric = not words and not (has_none and is_levelled)
    if distinct and (is_numeric or (not is_levelled and (stated or are_slips(words, distinct)))):
        return Numbers(table, name).cells
    return np.array([None if is_blank(text) else text for text in texts], object)
