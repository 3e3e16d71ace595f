"""Each side of the sizes at which the search changes its path, against the plain algorithm."""

import jax
import numpy as np
import pytest

import dpjax as dp
from dpjax import distributions, stopping
from dpjax.core.numerics import from_ordered
from dpjax.sequential.stopping.vertices import Vertices
from tests.sequential import plain

PRIOR = dp.DirichletProcess(distributions.Uniform(-100.0, 100.0), 3.0)
VALUES = np.random.default_rng(0).normal(20, 0.5, 9000).round(4)


@pytest.mark.parametrize("size", [40, 9000], ids=["one short block", "pairwise, then sorted"])
def test_short_and_long_searches(float64, size):
    reference = plain.Algorithm(threshold=1e-9)
    reference.run(VALUES[:size])
    prior = dp.DirichletProcess(PRIOR.base, 3.0)
    run = dp.Learner(prior, stopping.PredictiveKL(1e-9)).learn_from(VALUES[:size], trace=True)
    np.testing.assert_allclose(run.trace.realized, reference.divergences, rtol=1e-6)


def test_a_source_gives_the_same_draws_in_short_blocks_and_growing_ones():
    short, growing = (
        dp.Learner(PRIOR, None, size).learn(0, distributions.Normal()).posterior.atoms
        for size in (40, 1000)
    )
    np.testing.assert_allclose(short, growing[:40], rtol=1e-6)
    assert len(np.unique(growing)) > 990


def test_an_iterator_outgrows_its_first_buffer():
    run = dp.Learner(PRIOR, stopping.ReverseKL(1e-9)).learn_online(iter(VALUES[:1030]))
    np.testing.assert_array_equal(run.posterior.atoms[:1030], VALUES[:1030].astype(np.float32))


def test_quantile_checks_agree_between_one_short_block_and_growing_ones():
    learner = dp.Learner(PRIOR, stopping.QuantilePrecision(0.5, 1e-5))
    short, growing = (learner.learn_from(VALUES[:n], trace=True).trace.statistic for n in (96, 600))
    np.testing.assert_allclose(short, growing[:96], rtol=1e-5)


@pytest.mark.parametrize("used", [0, 256, 257, 384, 385, 1536, 1537, 9000])
def test_thinning_sorts_enough_of_its_buffer(used):
    values, live = VALUES.astype(np.float32), np.arange(9000) < used
    empty = Vertices.of(values[:0], live[:0], 9000)
    kept, _ = jax.jit(Vertices.thinned)(empty, values, live, 1.0)
    np.testing.assert_array_equal(from_ordered(kept.codes)[:used], np.sort(values[:used]))
