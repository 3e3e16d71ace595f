"""The variational factors of weights that depend on x, against exact and plain versions."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special, stats

import dpjax as dp
from dpjax import components, distributions, inference, weights
from dpjax.inference.mixtures.variational import factor_in

KEY = jax.random.key(0)
NORMAL = components.Normal(0.0, 0.1, 2.0, 1.0)
Y = np.array([-2.1, -1.6, 0.3, 2.2, 1.9, -1.8])
GROUPS, PLACES = np.array([0, 0, 0, 1, 1, 2]), np.array([-1.0, -0.7, 0.0, 0.6, 1.1, 0.2])
LABELS = np.array(list(itertools.product(range(3), repeat=len(Y))))
MEMBERS = LABELS[:, None, :] == np.arange(3)[:, None]
SOFT = np.random.default_rng(0).dirichlet([0.7] * 3, len(Y)).T

HIERARCHY = dp.Mixture(weights.HierarchicalDirichlet(3, 1.5, 0.8), NORMAL)
PROBIT = dp.Mixture(weights.ProbitSticks([-1.0, 0.0, 1.0], 1.5, 1.0, 0.5, 0.2), NORMAL)


def log_marginals(members):
    """Of Y under NORMAL, for labels [..., K, N]."""
    count, total, squares = np.moveaxis(members @ Y[:, None] ** np.arange(3), -1, 0)
    shape, rate = 2 + count / 2, 1 + (squares - total**2 / (0.1 + count)) / 2
    each = special.gammaln(shape) - shape * np.log(rate) - count / 2 * np.log(2 * np.pi)
    return (each + np.log(0.1 / (0.1 + count)) / 2).sum(-1)


def log_rising(start, steps):
    return special.gammaln(start + steps) - special.gammaln(start)


def stick_weights(sticks):
    """Shape [3, ...], from two sticks [2, ...]."""
    return np.stack([sticks[0], (1 - sticks[0]) * sticks[1], (1 - sticks).prod(0)])


def hierarchy_log_priors():
    """Of each of LABELS, by quadrature over the two top sticks."""
    nodes, masses = special.roots_jacobi(8, 0.8 - 1, 0)
    sticks = np.array(list(itertools.product((nodes + 1) / 2, repeat=2))).T
    masses = np.outer(masses, masses).ravel() / masses.sum() ** 2
    counts = MEMBERS @ np.eye(3)[GROUPS]
    each = log_rising(1.5 * stick_weights(sticks)[:, None], counts[..., None]).sum((1, 2))
    return np.log(np.exp(each) @ masses) - log_rising(1.5, np.bincount(GROUPS)).sum()


def probit_design():
    points = np.array([-1.0, 0.0, 1.0])
    root = np.linalg.cholesky(np.exp(-((points[:, None] - points) ** 2) / 2) + 1e-4 * np.eye(3))
    fields = np.linalg.solve(root, np.exp(-((points[:, None] - PLACES) ** 2) / 2)) * 0.5**0.5
    return np.vstack([np.ones(len(Y)), -fields]) / np.sqrt(1 - (fields**2).sum(0))


def probit_log_priors():
    """Of each of LABELS, by simulating each stick, since the two are independent."""
    rng, total = np.random.default_rng(0), 0
    for layer in range(2):
        thresholds = special.ndtri(rng.beta(0.8, 1.7 + 0.2 * layer, 10_000))
        margins = np.column_stack([thresholds, rng.normal(size=(10_000, 3))]) @ probit_design()
        logs = (layer == LABELS) @ special.log_ndtr(margins).T
        logs += (layer < LABELS) @ special.log_ndtr(-margins).T
        total += np.log(np.exp(logs).mean(1))
    return total


def steps(model, x, count):
    method = inference.Variational(capacity=3)
    state, bounds = method.init(KEY, model, Y, x), []
    for _ in range(count):
        state, info = method.step(KEY, state, model, Y, x)
        bounds.append(info.log_evidence)
    return state, np.array(bounds)


def evidence(log_priors):
    np.testing.assert_allclose(special.logsumexp(log_priors), 0, atol=1e-6)
    return special.logsumexp(log_priors + log_marginals(MEMBERS))


def test_the_hierarchy_s_bound_is_the_plain_one_and_below_the_evidence(float64):
    state, bounds = steps(HIERARCHY, GROUPS, 60)
    log_priors = hierarchy_log_priors()
    assert bounds.max() < evidence(log_priors)

    tables = np.asarray(state.weight_statistics["tables"])
    shapes = np.array([1 + tables[:2], 0.8 + np.array([tables[1:].sum(), tables[2]])])
    taken, left = special.digamma(shapes) - special.digamma(shapes.sum(0))
    log_top = np.append(taken, 0) + np.append(0, np.cumsum(left))
    divergence = -np.sum(stats.beta(*shapes).entropy() + np.log(0.8) + (0.8 - 1) * left)
    plain = -divergence - log_rising(1.5, np.bincount(GROUPS)).sum()
    for group in range(3):
        own = SOFT[:, group == GROUPS]
        used = 1 - (1 - own).prod(1)
        plain += used @ log_rising(1.5 * np.exp(log_top), own.sum(1) / used)
    bound = jax.jit(lambda state: factor_in(HIERARCHY, state, GROUPS).bound(SOFT))(state)
    np.testing.assert_allclose(bound, plain)
    assert bound < np.where(MEMBERS, SOFT, 1).prod((1, 2)) @ log_priors


def test_a_row_s_own_share_does_not_count_for_it(float64):
    """Shares that the counts already hold are a fixed point of leaving one row out."""
    state, _ = steps(HIERARCHY, GROUPS, 1)
    counts = SOFT @ np.eye(4)[GROUPS]
    state = state.replace(weight_statistics=state.weight_statistics | {"counts": counts})

    @jax.jit
    def shares(state):
        factor = factor_in(HIERARCHY, state, GROUPS)
        priors = jax.numpy.exp(factor._log_priors(state.weight_statistics["tables"]))
        others = priors[:, None] + counts[:, GROUPS] - SOFT
        return factor.shares(jax.numpy.log(SOFT / others))

    np.testing.assert_allclose(shares(state), SOFT, atol=0.01)


def test_the_probit_bound_is_the_plain_one_and_rises_toward_the_evidence(float64):
    state, bounds = steps(PROBIT, PLACES, 60)
    assert bounds.max() < evidence(probit_log_priors())
    # After the search no step merges, and merges alone are judged by an estimate.
    assert np.diff(bounds[27:]).min() > -1e-4

    nodes, masses = special.roots_hermitenorm(60)
    design, plain = np.column_stack([probit_design(), np.eye(4)[0]]), 0
    for layer in range(2):
        mean = np.asarray(state.weight_statistics["mean"][layer])
        covariance = np.linalg.inv(state.weight_statistics["precision"][layer])
        margins = mean @ design + nodes[:, None] * np.diag(design.T @ covariance @ design) ** 0.5
        taken, passed = masses @ special.log_ndtr([margins, -margins]) / masses.sum()
        first, second = 0.8, 1.7 + 0.2 * layer
        plain += taken @ np.append(SOFT[layer], first - 1) - special.betaln(first, second)
        plain += passed @ np.append(SOFT[layer + 1 :].sum(0), second - 1)
        plain += stats.multivariate_normal(mean, covariance).entropy()
        plain += stats.norm.logpdf(mean).sum() - np.trace(covariance) / 2
    bound = jax.jit(lambda state: factor_in(PROBIT, state, PLACES).bound(SOFT))(state)
    np.testing.assert_allclose(bound, plain, atol=0.01)


def test_other_weights_are_refused_by_name():
    model = dp.Mixture(weights.HierarchicalPitmanYor(3), NORMAL)
    with pytest.raises(ValueError, match=r"not HierarchicalPitmanYor; use method=.blocked"):
        dp.infer(KEY, model, Y, GROUPS, method="variational")


def grouped(count, num_groups):
    rng = np.random.default_rng(0)
    shares, groups = rng.dirichlet([1.5, 1.0, 0.5], num_groups), np.arange(count) % num_groups
    labels = np.sum(rng.random((count, 1)) > shares[groups].cumsum(1), axis=1)
    return rng.normal(10.0 * labels), groups, labels


def test_minibatches_recover_small_groups_counts_and_concentration(tmp_path):
    y, groups, labels = grouped(6000, 200)
    prior = weights.HierarchicalDirichlet(200, distributions.LogNormal(0.0, 2.0))
    method = inference.Variational(8, 512)
    fit = dp.infer(KEY, dp.Mixture(prior, NORMAL), y, groups, method=method, num_draws=40)
    assert np.mean(fit.partition() == labels) > 0.999
    counts = np.eye(3)[labels].T @ np.eye(200)[groups]
    # The batches weigh a row by 1 give or take a fifth; independent ones would give or take half.
    errors = (fit.state.weight_statistics["counts"][:3, :-1] - counts) / np.sqrt(counts + 1)
    assert np.std(errors) < 0.25
    np.testing.assert_allclose(fit.values["concentration"], 3, rtol=0.25)

    dp.save(tmp_path / "fit.npz", fit)
    asked = np.array([0, 1, -1])
    expected = np.append((counts[1:, :2].sum(0) + 1.5) / 33, 0.5)
    np.testing.assert_allclose(
        dp.load(tmp_path / "fit.npz").exceedance(5.0, asked), expected, atol=0.07
    )


def regimes(count):
    """Two lines whose weights change with x, and the true log density."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, count)
    upper = special.ndtr(1.5 * np.sin(2 * x))
    y = rng.normal(np.where(rng.random(count) < upper, 2 + x, -2), 0.5)
    each = stats.norm.pdf(y, 2 + x, 0.5), stats.norm.pdf(y, -2, 0.5)
    return y, x, np.log(upper * each[0] + (1 - upper) * each[1])


@pytest.mark.long
def test_the_probit_preset_comes_near_the_true_density(precision, tmp_path):
    y, x, truth = regimes(22_000)
    train = y[2000:], x[2000:]
    fit = dp.infer(
        KEY, dp.presets.probit_sticks(*train), *train, method="variational", num_draws=50
    )
    dp.save(tmp_path / "fit.npz", fit)
    fit = dp.load(tmp_path / "fit.npz")
    # Weights that ignored x would lose about 0.25.
    assert np.mean(truth[:2000] - fit.log_prob(y[:2000], x[:2000])) < 0.01
    grid = np.linspace(-1.5, 1.5, 7)
    np.testing.assert_allclose(
        fit.exceedance(-0.5, grid), special.ndtr(1.5 * np.sin(2 * grid)), atol=0.04
    )


@pytest.mark.long
@pytest.mark.parametrize("kind", ["hierarchy", "probit"])
def test_masked_rows_count_for_nothing_and_a_trace_changes_nothing(kind, float64):
    y, groups, _ = grouped(96, 3)
    model, x = (HIERARCHY, groups) if kind == "hierarchy" else (PROBIT, groups - 1.0)
    mask = np.arange(96) % 5 > 0

    def fitted(y):
        return dp.infer(KEY, model, y, x, mask=mask, method=inference.Variational(8), num_draws=40)

    plain, traced = fitted(y), jax.jit(fitted)(np.where(mask, y, 1e3))
    np.testing.assert_allclose(plain.state.totals[:, 0].sum(), mask.sum())
    np.testing.assert_array_equal(plain.labels, traced.labels)
    for first, second in zip(*map(jax.tree.leaves, (plain.draws, traced.draws)), strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-5, atol=1e-7)
