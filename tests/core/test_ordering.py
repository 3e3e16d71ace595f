"""The quick searches, ranks and sums against NumPy's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dpjax.core import ordering
from dpjax.core.numerics import to_ordered


@pytest.mark.parametrize("method", [ordering.ranked, ordering._by_sorting])
def test_ranks_count_the_lower_live_values(precision, method):
    rng, rank = np.random.default_rng(0), jax.jit(method)
    for head in 0, 1, 170, 300:
        for values in rng.normal(size=300), rng.normal(size=300).round(1), np.zeros(300):
            values = np.concatenate([np.sort(values[:head]), values[head:]]).astype(precision)
            for share, end in (1, 300), (0.7, 300), (0.7, 200), (1, 1), (0, 0):
                live = (rng.random(300) < share) & (np.arange(300) < end)
                ranks, firsts = rank(to_ordered(jnp.asarray(values)), live)
                expected = np.searchsorted(np.sort(values[live]), np.where(live, values, np.inf))
                np.testing.assert_array_equal(ranks, expected)
                np.testing.assert_array_equal(firsts, np.sort(expected))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the loops are for the CPU")
@pytest.mark.parametrize("x64", [False, True])
def test_the_three_loops_that_rank_are_native_kernels(x64):
    with jax.enable_x64(x64):
        codes = to_ordered(jnp.zeros(100_000))
        text = jax.jit(ordering.ranked).lower(codes, codes > 0).compile().as_text()
    assert text.count('xla_cpu_small_call="true"') >= 3


@pytest.mark.parametrize("size", [1, 15, 16, 100, 256, 257, 5376])
def test_running_sums(size):
    terms = np.random.default_rng(0).integers(-99, 99, size).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(ordering.running_sums)(terms), np.cumsum(terms))


def test_bisection_serves_lanes_of_different_spans():
    def search(span):
        limits = jnp.stack([0, span // 2, span])
        return ordering.bisect(lambda places: places < limits, jnp.zeros(3, jnp.int32), span)

    for spans in [0, 0], [1, 0], [7, 3], [8, 1]:
        expected = [[0, span // 2, span] for span in spans]
        np.testing.assert_array_equal(jax.vmap(search)(jnp.array(spans)), expected)
