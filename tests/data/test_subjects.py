"""The layout of subjects' rows, against plain sums."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dpjax as dp
from dpjax.data.rows import Rows
from dpjax.data.subjects import Panel, subjects_of


def ragged(seed):
    random = np.random.default_rng(seed)
    counts = [np.full(7, 3), random.geometric(0.3, 9), np.r_[500, np.ones(20, int)]][seed % 3]
    ids = random.permutation(np.repeat(10 * np.arange(len(counts)), counts))
    return ids, random.normal(size=len(ids)), random.random(len(ids)) < (1 if seed < 3 else 0.8)


@pytest.mark.parametrize("seed", range(6))
def test_every_real_row_is_in_one_block_of_its_subject(seed):
    ids, _, mask = ragged(seed)
    subjects = jax.device_get(subjects_of(ids, mask))
    assert subjects.ids == tuple(np.unique(ids[mask]))
    assert_array_equal(np.sort(subjects.places[subjects.places >= 0]), np.flatnonzero(mask))
    owners = np.repeat(subjects.ids, np.diff(subjects.starts))
    assert np.all((ids[subjects.places] == owners) | (subjects.places < 0))
    assert subjects.places.size <= 3 * len(ids)


@pytest.mark.parametrize(("seed", "is_traced"), [(0, False), (5, False), (4, True)])
def test_totals_are_plain_sums(seed, is_traced):
    ids, y, mask = ragged(seed)
    rows = Rows(jnp.asarray(y), None, jnp.asarray(mask), jnp.argsort(~mask))

    @jax.jit
    def totals(given):
        panel = Panel.of(rows, subjects_of(given, mask) if is_traced else given)
        each = jnp.arange(len(panel.subjects))
        alone = jax.vmap(lambda code: panel.total_of(code, lambda y, x: y))(each)
        return panel.totals(panel.y), alone, panel.units().mask

    together, alone, present = jax.device_get(totals(ids if is_traced else subjects_of(ids, mask)))
    expected = [y[mask & (ids == each)].sum() for each in np.unique(ids[mask])]
    assert_allclose([together[present], alone[present]], [expected] * 2, atol=1e-4)


@pytest.mark.parametrize(
    "ids",
    [
        ["b", "a", "b"],
        pd.Series(["b", "a", "b"], dtype="category"),
        pd.Series([2**60 + 1, 2**60, 2**60 + 1]),
        pd.to_datetime(["2020-02-01", "2020-01-01", "2020-02-01"]),
    ],
    ids=["text", "category", "large", "dates"],
)
def test_ids_of_any_kind(ids):
    subjects = subjects_of(ids, np.ones(3, bool))
    assert subjects.codes.tolist() == subjects.codes_of(ids).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1.0, np.nan, 2.0], "row 1 has no subject"),
        (pd.Series(["a", "b", None]), "row 2 has no subject"),
        (pd.Series([1, pd.NA, 2], dtype="Int64"), "row 1 has no subject"),
        (pd.Series([1, "1", 2]), "mixes numbers and text"),
        ([1, 2], "one id for each of the 3 rows"),
    ],
)
def test_refusals(ids, message):
    with pytest.raises((ValueError, TypeError), match=message):
        subjects_of(ids, np.ones(3, bool))


def test_an_urn_refuses_subjects():
    y, ids = np.arange(4.0), [0, 0, 1, 1]
    urn = dp.presets.polya_urn(y, y)
    with pytest.raises(TypeError, match="drop subjects="):
        dp.infer(0, urn, y, y, subjects=ids)
    with pytest.raises(TypeError, match="drop subjects="):
        urn.simulate(0, 4, y, subjects=ids)
