"""Regions against the second difference of the shared mass, and against dense matrices."""

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from dpjax.weights.spatial.regions import cover_regions, lifetime_regions, window_regions

SHARED = {
    window_regions: lambda apart, window: np.maximum(0, 1 - apart / window),
    lifetime_regions: lambda apart, window: np.exp(-apart / window),
}


def by_run(regions):
    table = np.zeros((regions.num_times,) * 2)
    np.add.at(table, (regions.first, regions.last), np.asarray(regions.masses))
    return table


def test_exponential_lifetimes_have_the_known_masses():
    table = by_run(jax.jit(lifetime_regions)(np.arange(3.0), 1.0, 2.0))
    found = table[0, 0], table[0, 1], table[0, 2], table[1, 1]
    np.testing.assert_allclose(found, [1.26424, 0.46509, 0.27067, 0.79915], atol=1e-5)


@pytest.mark.parametrize("build", SHARED)
def test_masses_are_second_differences_and_sums_match_the_dense_cover(build):
    @jax.jit
    def compute(times, windows, masses, by_time, noise):
        regions = build(times, windows, masses)
        by_region, dense = noise[: len(regions.masses)], cover_regions(regions.cover)
        everyone, used = np.arange(len(by_region))[None], by_time[None] > 0
        return (
            regions,
            dense.matrix,
            *(
                (
                    each.log_sum_by_region(by_time),
                    each.log_sum_by_index(by_region),
                    each.holds(everyone, used)[0],
                )
                for each in (regions, dense)
            ),
        )

    for seed in range(20):
        random = np.random.default_rng(seed)
        # Whole numbers make edges coincide, and logs this far apart would break a running sum.
        times = np.cumsum(random.integers(1, 5, 6)) * 1.0
        windows, masses = random.integers(1, 12, 2) / (1 + seed % 2), random.gamma(2, size=2)
        by_time, noise = 100 * random.normal(size=6), 100 * random.normal(size=42)
        by_time[seed % 6] = -np.inf
        regions, cover, *sums = jax.device_get(compute(times, windows, masses, by_time, noise))

        padded = np.r_[-1e9, times, 1e9]
        apart = np.abs(padded - padded[:, None])
        shared = sum(m * SHARED[build](apart, w) for w, m in zip(windows, masses, strict=True))
        expected = shared[1:-1, 1:-1] - shared[:-2, 1:-1] - shared[1:-1, 2:] + shared[:-2, 2:]
        np.testing.assert_allclose(by_run(regions), np.triu(expected), atol=1e-5)
        np.testing.assert_allclose(regions.masses @ cover, masses.sum(), rtol=1e-5)
        for by_region, by_index, holds in sums:
            plain = logsumexp(np.where(cover, by_time, -np.inf), axis=1)
            np.testing.assert_allclose(by_region, plain, atol=1e-4)
            plain = logsumexp(np.where(cover, noise[: len(cover), None], -np.inf), axis=0)
            np.testing.assert_allclose(by_index, plain, atol=1e-4)
            np.testing.assert_array_equal(holds, cover[:, by_time > 0].all(1))
