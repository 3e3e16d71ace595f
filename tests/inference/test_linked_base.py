"""The covariate-dependent base measure: its prior, its sampler and its preset."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dpjax as dp
from dpjax import Mixture, components, testing
from dpjax.components.linked import LinkedNormal
from dpjax.core.groups import Groups
from dpjax.distributions import Gamma, LogNormal, Normal
from dpjax.inference import Blocked
from dpjax.moves.for_components import linked
from dpjax.presets import linked_base
from dpjax.weights.grouped import GroupedDirichlet

long = pytest.mark.long
KEY = jax.random.key(0)
PAIR = Groups([-1.0, 1.0])
DRAWS = 40_000

# Both have c(x, x) = 1 and c(-1, 1) = 1 / 2.
LINE = LinkedNormal(PAIR, intercept_scale=0.75**0.5, slope_scale=0.5)
PROCESS = LinkedNormal(
    PAIR,
    length_scale=2 / math.log(2),
    points=PAIR.points,
    intercept_scale=0.0,
    slope_scale=0.0,
    covariance="exponential",
)


def measures(model, x):
    keys = jax.random.split(KEY, DRAWS)
    drawn = jax.vmap(lambda key: model.sample_measure(key, np.array(x), capacity=20))(keys)
    return np.asarray(drawn.weights, float), np.asarray(drawn.means, float)


def assert_mean(values, expected):
    assert abs(values.mean() - expected) < 4 * values.std() / math.sqrt(len(values))


@pytest.mark.parametrize("atoms", [pytest.param(LINE, marks=long), PROCESS], ids=["line", "gp"])
@pytest.mark.long
def test_prior_moments(atoms):
    weights, means = measures(Mixture(GroupedDirichlet(PAIR), atoms), [-1.0, 1.0, -0.999, 40.0])
    mean, mass = (weights * means).sum(-1).T, (weights * (means <= 0)).sum(-1).T - 0.5
    assert_mean(mean[0] ** 2, 1.5)
    assert_mean(mean[0] * mean[1], 0.5)
    assert_mean(mass[0] * mass[1], 0.04022)
    # One Dirichlet process about N(0, 2) would give 1 / 8.
    assert_mean(mass[0] ** 2, 1 / 6)
    # However near it is, another x has other atoms: the correlation tends to 1 / 2.
    assert_mean(mass[0] * mass[2], 0.5 / 6)
    # Far from its points, all the variance of the process is what low rank leaves out.
    assert_mean(mean[3] ** 2, 0.5 + (1 if atoms is PROCESS else 0.75 + 40**2 / 4))


@long
def test_correlation():
    found = Mixture(GroupedDirichlet(PAIR), PROCESS).correlation(KEY, [-1.0, 1.0, -0.999])
    np.testing.assert_allclose(found[0], [1, 0.04022 * 6, 0.5], atol=0.04)


@long
def test_the_concentration_varies_with_x():
    prior = GroupedDirichlet(PAIR, 1.5, 0.4, lambda x: 1 / (1 + x**2))
    weights, _ = measures(Mixture(prior, LINE), [-1.0, 1.0, 0.5, 40.0])
    for ties, x in zip((weights**2).sum(-1).T, [-1.0, 1.0, 0.5, 1.0], strict=True):
        assert_mean(ties, 1 / (1 + 1.5 * math.exp(0.4 * x) / (1 + x**2)))


@long
def test_enumeration_and_a_new_group():
    x, y = np.array([-1.0, -1, -1, 1, 1]), np.array([-1.0, 0.0, 2.5, 1.0, 3.0])
    new, concentrations = 0.3, np.exp(0.5 * np.array([-1, 1]))
    places = np.append(x, new)
    prior = np.exp(-abs(places[:, None] - places) / PROCESS.length_scale)
    variances = 1 / np.random.default_rng(0).gamma(2.0, 1.0, (200_000, 5))
    three = [(0, 0, 0), (0, 0, 1), (0, 1, 0), (0, 1, 1), (0, 1, 2)]
    tables = [np.array(a + b) for a, b in itertools.product(three, [(3, 3), (3, 4)])]
    exact, new_means = [], []
    for labels in tables:
        covariances = prior[:5, :5] + (labels[:, None] == labels)
        covariances = covariances + variances[:, labels, None] * np.eye(5)
        solved = np.linalg.solve(covariances, y[:, None])[..., 0]
        evidence = np.exp(-(solved @ y + np.linalg.slogdet(covariances)[1]) / 2)
        seatings = [
            concentrations[label // 3] * math.factorial(size - 1)
            for label, size in zip(*np.unique(labels, return_counts=True), strict=True)
        ]
        exact.append(evidence.mean() * np.prod(seatings))
        new_means.append(np.average(solved @ prior[5, :5], weights=evidence))
    exact = np.array(exact) / np.sum(exact)

    model = Mixture(GroupedDirichlet(PAIR, 1.0, 0.5), PROCESS)
    fit = dp.infer(KEY, model, y, x, 128, 100, 400, method=Blocked(24))
    found = np.asarray(fit.labels)
    mates = (found[..., None] == found[..., None, :]) & (x[:, None] == x)
    for labels, probability in zip(tables, exact, strict=True):
        assert_mean(np.all(mates == (labels[:, None] == labels), (2, 3)).mean(1), probability)
    means = jax.jit(jax.vmap(jax.vmap(lambda draw: draw.mean(model, new))))(fit.draws)
    assert_mean(np.asarray(means).mean(1), exact @ new_means)


class Overcounting(LinkedNormal):
    """With `slip` at 1, an atom counts toward mu once for each of its rows."""

    slip: float = 0.0


def test_the_joint_distribution_and_a_planted_bug(planting, monkeypatch):
    def slipping(part, rows, cells, counts, variances, sound=linked._regress):
        spreads = part.spread / jnp.maximum(counts, 1) ** (part.slip / 2)
        return sound(part.replace(spread=spreads), rows, cells, counts, variances)

    monkeypatch.setattr(linked, "_regress", slipping)
    # Components' numbers mean nothing across groups, so the rows that "tie" compares share one.
    groups, x = Groups([-1.0, 1.0], 1.0), np.array([-1.0, -0.4, 0.7, 1.5, 1.0, -1.6, -1.0])
    positive = Gamma(6.0, 6.0)
    prior = GroupedDirichlet(groups, Gamma(4.0, 6.0), Normal(0.0, 0.4))
    learned = positive, Gamma(9.0, 3.0), Gamma(6.0, 12.0), positive, LogNormal(0.0, 0.5)

    def scores(slip):
        atoms = Overcounting(groups, *learned, [-1.2, 0.0, 1.1], resolution=0.5, slip=slip)
        found = testing.check_joint(KEY, Mixture(prior, atoms), Blocked(16), 7, x, limit=math.inf)
        assert found.keys() >= {*prior.priors, *atoms.priors, "coefficients", "tie"}
        return {name: z for name, z in found.items() if not name.startswith(("clusters", "size"))}

    assert {name: z for name, z in scores(0.0).items() if not abs(z) < 4} == {}
    if planting:
        assert max(map(abs, scores(1.0).values())) > 4


def test_more_components_leave_the_weights_as_they_were():
    prior = GroupedDirichlet(PAIR)

    @jax.jit
    def before_and_after(x):
        state = prior.sample_state(KEY, 4)
        return [jnp.exp(prior.log_weights(each, x)) for each in (state, prior.grown(state, 6))]

    for x in 1.0, 5.0:
        before, after = before_and_after(x)
        np.testing.assert_allclose(after, np.insert(before, 3, [0, 0]), rtol=1e-5)


def test_the_preset_groups_x():
    rng = np.random.default_rng(0)
    y, x = rng.normal(size=1000), rng.lognormal(size=1000)
    for covariates, count in (np.arange(1000) % 5, 5), (np.full(1000, 3.0), 1), (x, 20):
        model = linked_base(y, covariates)
        groups = model.weights.groups
        found = jax.jit(jax.vmap(groups.index))(model.covariate_units.inward(covariates))
        sizes = np.bincount(found, minlength=count + 1)
        assert (groups.count, sizes[-1]) == (count, 0)
        assert sizes[:-1].min() > 0.5 * 1000 / count
    assert linked_base(y, rng.normal(size=(1000, 3)), max_groups=8).weights.groups.count == 8


def test_a_concentration_function_takes_the_users_units():
    x = np.repeat([100.0, 300.0], 3)
    model = linked_base(np.arange(6.0), x, concentration=lambda dose: dose / 200)
    found = jax.vmap(model.weights.concentration_at)(model.weights.groups.points)
    np.testing.assert_allclose(found, [0.5, 1.5], rtol=1e-5)


def test_bad_input():
    y, x = np.arange(6.0), np.repeat([0.0, 1.0], 3)
    for message, build in {
        "as many rows": lambda: linked_base(y, x[:5]),
        '"linear" or "gp"': lambda: linked_base(y, x, mean="cubic"),
        "from 1 to 128": lambda: linked_base(y, x, max_groups=129),
        "one positive number": lambda: linked_base(y, x, concentration=lambda x: x - 0.5),
        "in no group": lambda: dp.infer(KEY, linked_base(y, x), y, x + 0.3),
        "need LinkedNormal": lambda: Mixture(GroupedDirichlet(PAIR), components.Normal()),
        "same groups": lambda: Mixture(GroupedDirichlet(Groups([0.0, 1.0])), LINE),
        "needs points": lambda: LinkedNormal(PAIR, length_scale=Gamma(2.0)),
        "slope must be one": lambda: GroupedDirichlet(PAIR, slope=np.zeros(3)),
        "reach must": lambda: Groups([0.0], -1.0),
    }.items():
        with pytest.raises(ValueError, match=message):
            build()


@long
@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
@pytest.mark.parametrize("constant", [False, True], ids=["two covariates", "constant x"])
def test_whole_units_and_far_x(constant):
    rng = np.random.default_rng(0)
    x = np.full((200, 2), 1.0) if constant else rng.normal(size=(200, 2))
    y = np.round(2 * np.sin(x[:, 0]) + 0.7 * rng.normal(size=200))
    options = {"mean": "linear", "concentration": "log-linear"} if constant else {}
    model = linked_base(y, x, **options)
    fit = dp.infer(KEY, model, y, x, 2, 200, 200)
    near, far = [1.0, 1.0], [1e4, -1e4]
    low, high = fit.mean_interval([near, far], 0.999)
    assert low[0] < 2 * math.sin(1) < high[0] < low[0] + 2
    assert high[1] - low[1] > 100
    # No mass function exceeds 1, so neither should a density that stands for one.
    assert 0.2 < fit.density([2.0], [near])[0] < 1
    assert np.isfinite(fit.log_prob([2.0], [far])).all()
