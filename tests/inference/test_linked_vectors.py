"""The linked base measure for vectors: its prior, its sampler and its preset."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import dpjax as dp
from dpjax import Mixture, testing
from dpjax.components import LinkedMultivariateNormal, LinkedNormal
from dpjax.distributions import Gamma, LogNormal
from dpjax.inference import Blocked
from dpjax.moves.for_components import linked_vectors
from dpjax.presets import linked_base
from dpjax.weights import GroupedDirichlet, Groups
from tests.inference.test_linked_base import PAIR, PROCESS, assert_mean

long = pytest.mark.long
KEY = jax.random.key(0)
MIXING = np.array([[1.0, -0.3], [0.8, 0.6]])


def test_an_atom_has_the_stated_prior_and_density(precision):
    part = LinkedMultivariateNormal(PROCESS.replace(spread=0.5), MIXING, [0.0, 1.0], 3.0)
    y = np.array([0.3, -1.0])

    @jax.jit
    def drawn(key):
        given = part.given(part.central_values())
        atoms = jax.vmap(given.sample_atom)(jax.random.split(key, 4000))
        first = jax.tree.map(lambda leaf: leaf[0], atoms)
        return atoms, given.log_prob(first, y, 1.0), given.cdf(first, y, 1.0)

    atoms, log_prob, cdf = jax.device_get(drawn(KEY))
    offsets, whiteners = atoms["offset"][:, 1], atoms["whitener"][:, 1]
    precisions = whiteners.mT @ whiteners
    expected = 5 * np.linalg.inv(2 * MIXING @ MIXING.T + np.diag([0.0, 1.0]))
    for row, column in (0, 0), (0, 1), (1, 1):
        assert_mean(precisions[:, row, column], expected[row, column])
        assert_mean(offsets[:, row] * offsets[:, column], 0.25 * (row == column))
    mean, covariance = MIXING @ offsets[0], np.linalg.inv(precisions[0].astype(float))
    np.testing.assert_allclose(
        log_prob, stats.multivariate_normal.logpdf(y, mean, covariance), 1e-4
    )
    np.testing.assert_allclose(cdf, stats.norm.cdf(y, mean, np.diag(covariance) ** 0.5), 1e-4)


@long
def test_enumeration_and_a_new_group():
    x, y = np.array([-1.0, -1, 1, 1]), np.array([[-1.0, 0.0], [1.0, 2.5], [1.0, -1.0], [2.0, 0.5]])
    new, outer, count = 0.3, MIXING @ MIXING.T, 100_000
    places = np.append(x, new)
    prior = np.exp(-abs(places[:, None] - places) / PROCESS.length_scale)
    noises = stats.invwishart.rvs(5, 2 * outer, 4 * count, 0).reshape(count, 4, 2, 2)
    tables = [np.array(a + b) for a, b in itertools.product([(0, 0), (0, 1)], [(2, 2), (2, 3)])]
    exact, new_means = [], []
    for labels in tables:
        blocks = np.einsum("nirc,ij->nirjc", noises[:, labels], np.eye(4)).reshape(count, 8, 8)
        covariances = np.kron(prior[:4, :4] + (labels[:, None] == labels), outer) + blocks
        solved = np.linalg.solve(covariances, y.reshape(8, 1))[..., 0]
        evidence = np.exp(-(solved @ y.ravel() + np.linalg.slogdet(covariances)[1]) / 2)
        # At a concentration of 1, two rows are as likely together as apart.
        exact.append(evidence.mean())
        new_means.append(np.average(solved @ np.kron(prior[4:, :4], outer).T, 0, evidence))
    exact = np.array(exact) / np.sum(exact)

    model = Mixture(GroupedDirichlet(PAIR), LinkedMultivariateNormal(PROCESS, MIXING))
    fit = dp.infer(KEY, model, y, x, 64, 100, 400, method=Blocked(16))
    found = np.asarray(fit.labels)
    mates = (found[..., None] == found[..., None, :]) & (x[:, None] == x)
    for labels, probability in zip(tables, exact, strict=True):
        assert_mean(np.all(mates == (labels[:, None] == labels), (2, 3)).mean(1), probability)
    means = jax.jit(jax.vmap(jax.vmap(lambda draw: draw.mean(model, new))))(fit.draws)
    for column, expected in zip(np.asarray(means).mean(1).T, exact @ new_means, strict=True):
        assert_mean(column, expected)


class Slipping(LinkedMultivariateNormal):
    """With `slip` at 1, a coordinate's update takes the noise for uncorrelated."""

    slip: float = 0.0


def test_the_joint_distribution_and_a_planted_bug(planting, monkeypatch):
    def update(part, *rest, sound=linked_vectors._update, along=linked_vectors._along):
        def slipping(whitener, direction):
            return along(whitener * jnp.where(np.eye(2), 1, 1 - part.slip), direction)

        with monkeypatch.context() as patch:
            patch.setattr(linked_vectors, "_along", slipping)
            return sound(part, *rest)

    linked_vectors.update_jointly.register(Slipping, update)
    # Components' numbers mean nothing across groups, so the rows that "tie" compares share one.
    groups, x = Groups([-1.0, 1.0], 1.0), np.array([-1.0, -0.4, 0.7, 1.5, 1.0, -1.6, -1.0])
    positive = Gamma(6.0, 6.0)
    learned = positive, Gamma(9.0, 3.0), Gamma(6.0, 12.0), positive, LogNormal(0.0, 0.5)
    coordinate = LinkedNormal(groups, *learned, [-1.2, 0.0, 1.1], slope_scale=positive)

    def scores(slip):
        atoms = Slipping(coordinate, MIXING, [0.5, 0.2], slip=slip)
        model = Mixture(GroupedDirichlet(groups, 0.7), atoms)
        found = testing.check_joint(
            KEY, model, Blocked(12), 7, x, num_chains=256, num_sweeps=40, limit=math.inf
        )
        assert found.keys() >= {*atoms.priors, "variance, last entry", "coefficients", "tie"}
        return {name: z for name, z in found.items() if not name.startswith(("clusters", "size"))}

    assert {name: z for name, z in scores(0.0).items() if not abs(z) < 4} == {}
    if planting:
        assert max(map(abs, scores(1.0).values())) > 4


def test_the_preset_takes_out_the_correlation_within_groups():
    random, x = np.random.default_rng(0), np.arange(4000) % 4
    noise = random.normal(size=(4000, 3)) @ np.array([[1, 2, 0], [0, 0.5, 0], [0, 0, 1]])
    y = noise + np.outer(x, [1, -1, 3])
    y[0], y[:, 2] = 1e6, np.round(y[:, 2])
    model = linked_base(y, x)
    part = model.components
    unmixed = np.linalg.solve(part.mixing, (noise / model.units.scale).T)
    np.testing.assert_allclose(np.corrcoef(unmixed), np.eye(3), atol=6 / math.sqrt(4000))
    assert np.abs(part.mixing).max() == 1
    assert (part.resolution * model.units.scale)[2] == pytest.approx(1)
    traced = jax.jit(lambda y: linked_base(y, x))(y).components
    np.testing.assert_allclose(traced.mixing, part.mixing, atol=1e-4)
    assert linked_base(y[:, :1], x).components.row_shape == ()


def test_bad_input():
    y, x = np.arange(12.0).reshape(6, 2), np.repeat([0.0, 1.0], 3)
    for message, build in {
        "at most 8 columns": lambda: linked_base(np.tile(y, 5), x),
        "whole rows": lambda: linked_base(y, x, mask=y != 3),
        "in no group": lambda: dp.infer(KEY, linked_base(y, x), y, x + 0.3),
        "invertible": lambda: LinkedMultivariateNormal(PROCESS, np.ones((2, 2))),
        "mixing must be finite": lambda: LinkedMultivariateNormal(PROCESS, [[np.nan]]),
        r"shape \[D, D\]": lambda: LinkedMultivariateNormal(PROCESS, np.eye(9)),
        "or 2 of them": lambda: LinkedMultivariateNormal(PROCESS, MIXING, np.ones(3)),
        "give it to": lambda: LinkedMultivariateNormal(LinkedNormal(PAIR, resolution=1), MIXING),
        "same groups": lambda: Mixture(
            GroupedDirichlet(Groups([0.0, 1.0])), LinkedMultivariateNormal(PROCESS, MIXING)
        ),
    }.items():
        with pytest.raises(ValueError, match=message):
            build()


@long
@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
def test_sums_constants_whole_units_and_masked_rows():
    random = np.random.default_rng(0)
    x, mask = random.normal(size=(200, 2)), np.arange(200) > 4
    first = 2 * np.sin(x[:, 0]) + 0.7 * random.normal(size=200)
    y = np.column_stack([first, 3 - 2 * first, np.ones(200), random.poisson(1.0, 200)])
    y[~mask] = np.nan
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        fit = dp.infer(KEY, linked_base(y, x, mask=mask), y, x, 1, 200, 200, mask=mask)
        low, high = fit.mean_interval([[1.0, 0.0], [1e4, -1e4]], 0.999)
        assert np.isfinite(fit.log_prob(y[mask], x[mask])).all()
    truth = np.array([2 * math.sin(1), 3 - 4 * math.sin(1), 1, 1])
    assert np.all((low[0] <= truth) & (truth <= high[0]) & (high[0] < low[0] + 4))
    assert high[1, 0] - low[1, 0] > 100
