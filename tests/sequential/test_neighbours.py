import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dpjax.core.numerics import from_ordered, to_ordered
from dpjax.sequential.stopping.neighbours import find_neighbours
from dpjax.sequential.stopping.vertices import Vertices


def awkward_rows(precision, size):
    rng = np.random.default_rng(0)
    largest = np.finfo(precision).max
    return np.array(
        [
            rng.normal(size=size),
            rng.normal(size=size).round(1),
            rng.choice([-largest, -1.0, -0.0, 0.0, 1.0, largest], size),
            np.arange(size),
            -np.arange(size),
            np.full(size, 7.0),
        ],
        precision,
    )


@pytest.mark.parametrize(
    ("start", "size"), [(0, 1), (200, 1), (0, 32), (0, 128), (256, 128), (128, 384)]
)
def test_every_search_matches_brute_force(precision, start, size):
    check_search(precision, start, size)


def test_the_search_by_floats_matches_brute_force(float64):
    check_search("float64", 256, 128)


def check_search(precision, start, size):
    rows = awkward_rows(precision, 576)
    num_kept = np.array([0, 64, 33, 5, 64, 1])

    def search(row, num_kept):
        kept = Vertices.of(row[:64], jnp.arange(64) < num_kept, 0)
        above, ties = find_neighbours(
            kept.codes, kept.count, to_ordered(row[64:]), jnp.int32(start), size, jnp.int32(size)
        )
        return from_ordered(above), ties

    above, ties = jax.jit(jax.vmap(search))(rows, num_kept)
    above, ties = np.asarray(above), np.asarray(ties)
    for lane, row in enumerate(rows):
        for offset in range(size):
            place = 64 + start + offset
            earlier = np.concatenate([row[: num_kept[lane]], row[64:place]])
            assert above[lane, offset] == earlier[earlier > row[place]].min(initial=np.inf)
            assert ties[lane, offset] == np.sum(earlier == row[place])


@pytest.mark.parametrize("fraction", [0.0, 0.125, 0.75, 1.0])
def test_thinning_takes_the_stated_ranks_even_where_int32_overflows(fraction):
    values = np.random.default_rng(1).permutation(100_001).astype(np.float32)
    empty = Vertices.of(jnp.zeros(0), jnp.zeros(0, bool), len(values))
    thinned, status = jax.jit(Vertices.thinned)(empty, values, values >= 0, fraction)
    kept = int(fraction * len(values))
    assert (thinned.count, status) == (kept, 0)
    expected = [(2 * i + 1) * len(values) // (2 * kept) for i in range(kept)]
    np.testing.assert_array_equal(from_ordered(thinned.codes)[:kept], expected)


@pytest.mark.parametrize("fraction", [0.03, 0.7, 1.0])
def test_thinning_merges_as_a_sort_would(precision, fraction):
    rows = awkward_rows(precision, 900)
    num_kept = np.array([600, 600, 333, 0, 600, 17])
    live = np.random.default_rng(2).random((6, 300)) < np.array([1, 0.8, 0.5, 1, 0, 1])[:, None]

    def thin(row, num_kept, live):
        kept = Vertices.of(row[:600], jnp.arange(600) < num_kept, 300)
        return kept.thinned(row[600:], live, fraction)[0]

    found = jax.jit(jax.vmap(thin))(rows, num_kept, live)
    for lane, row in enumerate(rows):
        pool = np.sort(np.concatenate([row[: num_kept[lane]], row[600:][live[lane]]]))
        count = int(found.count[lane])
        assert abs(count - fraction * len(pool)) <= 1
        expected = np.full(found.codes.shape[1], np.inf)
        expected[:count] = pool[(2 * np.arange(count) + 1) * len(pool) // max(2 * count, 1)]
        np.testing.assert_array_equal(from_ordered(found.codes[lane]), expected)
