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


@pytest.mark.parametrize(("start", "size"), [(0, 1), (200, 1), (0, 128), (256, 128), (128, 384)])
def test_every_search_matches_brute_force(precision, start, size):
    rows = awkward_rows(precision, 560)
    num_kept = np.array([0, 48, 33, 5, 48, 1])

    def search(row, num_kept):
        kept = Vertices.of(row[:48], jnp.arange(48) < num_kept, 0)
        above, ties = find_neighbours(
            kept.codes, kept.count, to_ordered(row[48:]), jnp.int32(start), size, jnp.int32(size)
        )
        return from_ordered(above), ties

    above, ties = jax.jit(jax.vmap(search))(rows, num_kept)
    above, ties = np.asarray(above), np.asarray(ties)
    for lane, row in enumerate(rows):
        for offset in range(size):
            place = 48 + start + offset
            earlier = np.concatenate([row[: num_kept[lane]], row[48:place]])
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
