import jax
import numpy as np
import pytest
from scipy import special, stats

import dpjax as dp
from dpjax import components, inference, weights

KEY = jax.random.key(0)
MODEL = dp.Mixture(weights.Dirichlet(1.0), components.Normal(0.0, 0.01, 2.0, 1.0))
SHARES, MEANS, SPREADS = np.array([[0.5, 0.3, 0.2], [-6.0, 0.0, 9.0], [1.0, 0.5, 1.5]])


def clusters(count):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, count, p=SHARES)
    return rng.normal(MEANS[labels], SPREADS[labels]), labels


def plain_step(totals, y):
    """Blei and Jordan's update and bound, for MODEL."""
    count, total, squares = totals[:, 1:].T[..., None]
    weight, shape = 0.01 + count, 2 + count / 2
    mean, rate = total / weight, 1 + (squares - total**2 / weight) / 2
    fits = (
        special.digamma(shape)
        - np.log(2 * np.pi * rate)
        - shape / rate * (y - mean) ** 2
        - 1 / weight
    ) / 2

    def sticks(sizes):
        return 1 + sizes[:-1], 1 + np.cumsum(sizes[::-1])[::-1][1:]

    taken, left = sticks(totals[:, 0])
    log_taken, log_left = special.digamma([taken, left]) - special.digamma(taken + left)
    log_weights = np.append(log_taken, 0) + np.append(0, np.cumsum(log_left))
    shares = special.softmax(fits + log_weights[:, None], axis=0)

    count, total, squares = (shares @ y[:, None] ** np.arange(3)).T
    shape, rate = 2 + count / 2, 1 + (squares - total**2 / (0.01 + count)) / 2
    evidence = special.gammaln(shape) - shape * np.log(rate) - count / 2 * np.log(2 * np.pi)
    evidence += np.log(0.01 / (0.01 + count)) / 2
    bound = evidence.sum() + special.betaln(*sticks(count)).sum() + special.entr(shares).sum()
    return np.column_stack([count, count, total, squares])[np.argsort(-count)], bound


def test_steps_are_the_textbook_s_and_never_lower_the_bound(float64):
    (y, _), method = clusters(300), inference.Variational(capacity=12)
    state, bounds = method.init(KEY, MODEL, y), []
    totals, bound = plain_step(np.asarray(state.totals), y)
    for step in range(120):
        state, info = method.step(KEY, state, MODEL, y)
        bounds.append(info.log_evidence)
        if step == 0:
            np.testing.assert_allclose(state.totals, totals, rtol=1e-8, atol=1e-10)
            np.testing.assert_allclose(info.log_evidence, bound)
    assert np.diff(bounds).min() > -1e-8
    assert np.sum(state.totals[:, 0] > 10) == 3


@pytest.mark.long
def test_minibatches_reach_the_exact_posterior_of_separate_clusters():
    y, labels = clusters(30_000)
    fit = dp.infer(KEY, MODEL, y, method=inference.Variational(12, 1024), num_draws=400)
    assert fit.num_clusters.shape == (1, 400)
    assert np.all(fit.num_clusters == 3)
    assert np.mean(fit.partition() == labels) > 0.999
    for cluster in range(3):
        members, means = y[labels == cluster], fit.draws.atoms["mean"][0, :, cluster]
        # Ten passes of minibatches add noise of about half the posterior's own spread.
        assert abs(means.mean() - members.mean()) < 2 * stats.sem(members)
        np.testing.assert_allclose(means.std(), stats.sem(members), rtol=4 / 800**0.5)


@pytest.mark.long
def test_capacity_grows_to_hold_the_clusters():
    rng = np.random.default_rng(0)
    y = rng.normal(np.tile(rng.normal(0, 30, (20, 4)), (200, 1)))
    model = dp.Mixture(weights.Dirichlet(5.0), components.Normal(np.zeros(4), 1e-3, 2.0, 1.0))
    fit = dp.infer(KEY, model, y, method=inference.Variational(16), num_draws=10)
    assert fit.method.capacity == 64
    assert fit.num_clusters[0, 0] == 20


def test_a_few_more_rows_compile_nothing_new(caplog):
    (y, _), method = clusters(310), inference.Variational(capacity=8)
    dp.infer(KEY, MODEL, y[:305], method=method, num_draws=10)
    with jax.log_compiles():
        fit = dp.infer(KEY, MODEL, y, method=method, num_draws=10)
    assert "Compiling" not in caplog.text
    assert fit.labels.shape == (1, 1, 310)
    np.testing.assert_allclose(fit.state.totals[:, 0].sum(), 310, rtol=1e-5)
