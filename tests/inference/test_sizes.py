"""Each side of the sizes at which a mixture's code changes path.

A limit that only millions of rows would reach is lowered for the test.
"""

import functools

import jax
import numpy as np
import pytest
from scipy import special, stats

import dpjax as dp
from dpjax import components, inference, moves, weights
from dpjax.core.variates import choose
from dpjax.data.reading import read_rows
from dpjax.inference.mixtures import chains
from dpjax.moves import birth_death, defaults, restricted, split_merge
from dpjax.posterior import fit as fits
from tests.posterior import small

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")

KEY = jax.random.key(0)
LINES = dp.Mixture(weights.Dirichlet(1.0), components.LinearRegression(np.zeros(2), 0.1, 2.0, 0.1))


def crossing_lines(count):
    random = np.random.default_rng(0)
    x, signs = random.uniform(-2, 2, count), random.choice([-1, 1], count)
    return random.normal(signs * x, 0.1), x


def test_threads_and_births_in_float64(float64):
    """From 1,000 rows, small clusters have birth and death moves."""
    y, x = crossing_lines(1100)
    fit = dp.infer(KEY, LINES, y, x, 2, 60, 40, method=inference.Blocked(16))
    assert chains.MixtureKernel(fit.method, LINES, fit.rows, False).layout == "threads"
    assert 0 < fit.acceptance["BirthDeath"] < 1
    assert fit.draws.atoms["variance"].dtype == np.float64
    truth = special.logsumexp(stats.norm.logpdf(y, [x, -x], 0.1), axis=0) - np.log(2)
    # In sample, the gain over the truth is about half of the 7 parameters.
    assert np.sum(fit.log_prob(y, x) - truth) == pytest.approx(3.5, abs=4 * np.sqrt(3.5))


def test_which_moves_each_size_gets():
    def leads(kind, model, count, x=None):
        rows, _ = read_rows(model, np.zeros(count), x, None)
        return type(defaults.blocked_moves(model, rows, 16)[0]) is kind

    plain, most = LINES.replace(components=components.Normal()), birth_death._MOST_ROWS
    assert [leads(moves.PairMoves, plain, n) for n in (999, 1000, 2**21, 2**21 + 1)] == [0, 1, 1, 0]
    births = [leads(moves.BirthDeath, LINES, n, np.zeros(n)) for n in (999, 1000, most, most + 1)]
    assert births == [0, 1, 1, 0]
    for shape, every in ((200,), 0), ((201,), 4), ((200, 2), 2), ((20_000, 3), 1), ((20_001, 3), 4):
        model = plain.replace(components=components.Normal(np.zeros(shape[1:])))
        assert defaults.split_merge_every(model, shape[0]) == every


def test_restricted_scans_agree_whether_or_not_they_hold_every_rows_statistics(monkeypatch):
    y, x = crossing_lines(100)
    state, (rows, _) = inference.Blocked(12).init(KEY, LINES, y, x), read_rows(LINES, y, x, None)
    state = state.replace(labels=np.arange(100, dtype="int32") % 3)

    def labels():
        refine = jax.jit(functools.partial(moves.RestrictedScans().step))
        return refine(KEY, state, LINES, rows)[0].labels

    held = labels()
    monkeypatch.setattr(restricted, "_MOST_STATISTICS", 0)
    assert np.any(held != state.labels)
    np.testing.assert_array_equal(labels(), held)


def test_beyond_float32s_rows_clusters_split_only_in_warm_up(monkeypatch):
    class Afresh(moves.SplitMerge):
        """A new class, so that the patch is not hidden by compiled code."""

    monkeypatch.setattr(split_merge, "_FLOAT32_ROWS", 7)
    model, y = LINES.replace(components=components.Normal(0.0, 0.01)), np.tile([-9.0, 9.0], 4)
    method = inference.Sweep([Afresh()], 8)
    start = method.init(KEY, model, y).replace(labels=np.zeros(8, "int32"))

    def has_split(num_rows, num_warmup):
        mask = np.arange(8) < num_rows
        state = start.replace(labels=mask.astype("int32") - 1, num_warmup=np.int32(num_warmup))
        for key in jax.random.split(KEY, 40):
            state, info = method.step(key, state, model, y, mask=mask)
        return bool(info.num_clusters > 1)

    assert [has_split(7, 0), has_split(8, 0), has_split(8, 40)] == [True, False, True]


@pytest.mark.parametrize("size", [64, 65])
def test_choices_among_few_and_many_components_invert_the_running_total(size):
    random = np.random.default_rng(0)
    log_weights, uniforms = random.normal(size=(size, 200)), random.random(200)
    expected = np.sum(special.softmax(log_weights, 0).cumsum(0) < uniforms, axis=0)
    np.testing.assert_array_equal(jax.jit(choose)(uniforms, log_weights), expected)


@pytest.mark.parametrize("count", [8, 9, 129, 1025])
def test_rows_are_scored_alike_in_one_block_and_in_several(count):
    fit, points = small.fit(), np.linspace(0.0, 25.0, count)
    each = small.by_draw(fit, "pdf", points).reshape(count, -1)
    ends = np.quantile(each, [0.025, 0.975], axis=1, method="nearest")
    np.testing.assert_allclose(fit.density_interval(points), ends, rtol=0.02)


def test_membership_from_some_of_the_draws_is_that_from_all(monkeypatch):
    fit = small.fit()
    whole = fit.membership([7.5, 20.0])
    monkeypatch.setattr(fits, "_MOST_SHARES", fit.draws.sizes.size)
    # A quarter of 8,000 draws at least, of probabilities, whose spread is at most 1/2.
    np.testing.assert_allclose(fit.membership([7.5, 20.0]), whole, atol=4 * 0.5 / 1600**0.5)
