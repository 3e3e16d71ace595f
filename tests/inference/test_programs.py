"""Whole default sweeps for programs and subjects, against exact answers and the joint test."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

from dpjax import Mixture, components, infer, testing, weights
from dpjax.distributions import Gamma, LogNormal, Normal, Poisson, Uniform
from dpjax.inference import Blocked, Collapsed, Slice
from dpjax.moves.gradient import joint, split_merge
from dpjax.posterior.diagnostics import effective_size
from tests.programs import SUBJECTS, counts, gaussian, gaussian_covariance, logistic

KEY, long = jax.random.key(0), pytest.mark.long
IDS = np.array([0, 0, 0, 1, 2, 2, 3, 3, 3, 3, 4, 5, 5])
X = np.cos(np.arange(13.0))
Y = np.array([-2.0, -1.0, 0.5, 2.0, 2.5, 0.0])[IDS] + 0.5 * X + 0.5 * np.sin(np.arange(13.0) ** 2)


def enumerated(log_likelihood, concentration):
    """The posterior of the six subjects' partitions under a Dirichlet process."""
    found = {}
    for partition in testing._partitions(6):
        sizes = np.bincount(partition)
        log_prior = np.sum(np.log(concentration) + special.gammaln(sizes))
        found[partition] = log_prior + log_likelihood(np.array(partition)[IDS])
    return dict(zip(found, special.softmax(list(found.values())), strict=True))


@long
@pytest.mark.parametrize("method", [Blocked(24), Slice(32)], ids=repr)
def test_a_gaussian_program_of_three_levels_matches_enumeration(method):
    def log_likelihood(clusters):
        return stats.multivariate_normal.logpdf(Y, cov=gaussian_covariance(X, IDS, clusters))

    model = Mixture(weights.Dirichlet(0.8), components.Program(gaussian))
    # There are 203 scores; by chance one passes 4.5 in 1 run of 700.
    exact = enumerated(log_likelihood, 0.8)
    testing.check_enumeration(KEY, model, method, Y, X, subjects=IDS, exact=exact, limit=4.5)


@pytest.mark.parametrize(
    "method",
    [Collapsed(), pytest.param(Blocked(24), marks=long), pytest.param(Slice(32), marks=long)],
    ids=repr,
)
def test_subjects_of_conjugate_components_match_enumeration(method):
    def log_likelihood(clusters):
        parts = [Y[clusters == each] for each in np.unique(clusters)]
        shapes = [2 / 3 * (np.eye(len(part)) + 1 / 0.5) for part in parts]
        return sum(
            stats.multivariate_t.logpdf(part, shape=shape, df=6)
            for part, shape in zip(parts, shapes, strict=True)
        )

    model = Mixture(weights.Dirichlet(0.8), components.Normal(0.0, 0.5, 3.0, 2.0))
    exact, own = enumerated(log_likelihood, 0.8), testing.exact_partitions(model, Y, subjects=IDS)
    np.testing.assert_allclose([own[each] for each in exact], list(exact.values()), 1e-3)
    testing.check_enumeration(KEY, model, method, Y, subjects=IDS, limit=4.5)


def check_logistic(prior):
    model, method = Mixture(prior, components.Program(logistic)), Blocked(24, split_merge_every=1)
    return testing.check_joint(KEY, model, method, 6, X[:6], subjects=SUBJECTS, num_sweeps=30)


def test_a_logistic_program_passes_the_joint_test():
    assert check_logistic(weights.Dirichlet(1.0)).keys() >= {"slope", "spread", "own", "atom.level"}


def without_the_clusters_prior(monkeypatch):
    """The shared parameters' update must see the atoms' prior, and so must the atoms'."""
    terms = joint.Joint.terms

    def planted(*arguments):
        shared, clusters, subjects = terms(*arguments)
        return shared, 0.5 * clusters, subjects

    monkeypatch.setattr(joint.Joint, "terms", planted)


def without_the_proposal_density(monkeypatch):
    monkeypatch.setattr(split_merge._Launch, "log_prob", lambda self, atoms: jnp.zeros(3))


@long
@pytest.mark.parametrize("plant", [without_the_clusters_prior, without_the_proposal_density])
def test_a_planted_bug_fails_it(plant, monkeypatch):
    plant(monkeypatch)
    jax.clear_caches()
    try:
        with pytest.raises(AssertionError, match="joint distribution"):
            check_logistic(weights.Dirichlet(1.0))
    finally:
        jax.clear_caches()


POSITIVE, GROUPS = Gamma(4.0, 4.0), np.array([0.0, 1.0, 0.0, 2.0, 1.0, 0.0])
PLACES = np.array([0.1, 0.9, 0.1, 0.2, 0.7, 0.1])
WEIGHTS = {
    "Pitman-Yor": (weights.PitmanYor(POSITIVE, Uniform(0.0, 0.2)), 40, None),
    "normalized": (weights.Normalized(POSITIVE, 0.1), 40, None),
    "hierarchical": (weights.HierarchicalDirichlet(3, POSITIVE, POSITIVE), 20, GROUPS),
    "kernel": (weights.KernelSticks(Uniform(0.0, 1.0), POSITIVE, LogNormal(-0.5, 0.4)), 6, PLACES),
    "probit": (weights.ProbitSticks(PLACES[:2], POSITIVE, LogNormal(0.0, 0.5)), 5, PLACES),
    "ordered": (weights.OrderBased(0.0, 1.0, POSITIVE, Gamma(6.0, 3.0)), 8, PLACES),
    "spatial": (weights.SpatialGamma(weights.Lifetimes([0.0, 1.0, 2.0]), POSITIVE), 96, GROUPS),
}


@long
@pytest.mark.parametrize("name", WEIGHTS)
def test_a_program_goes_with_every_kind_of_weights(name):
    prior, capacity, x = WEIGHTS[name]
    model, method = Mixture(prior, components.Program(counts)), Blocked(capacity)
    testing.check_joint(KEY, model, method, 6, x, subjects=SUBJECTS, num_sweeps=20, limit=4.3)


def with_numpyro(draw):
    root = draw.shared("root", dist.LKJCholesky(2, 3.0))
    centre = draw.cluster("centre", dist.MultivariateNormal(jnp.zeros(2), scale_tril=root))
    shares = draw.cluster("shares", dist.Dirichlet(jnp.full(3, 2.0)))
    return dist.Categorical(logits=jnp.log(shares) + jnp.append(centre, 0))


def with_many_entries(draw, x):
    """Each level has more than the moves learn correlations for."""
    shared = draw.shared("net", {"wide": Normal(jnp.zeros(50), 0.2), "bias": Normal()})
    curve = draw.cluster("curve", Normal(jnp.zeros(20), 0.3))
    own = draw.subject("own", Normal(curve[:10], 0.2))
    return Normal(shared["wide"][::9].sum() * x + shared["bias"] + curve[-1] + own[0] + own[-1])


@long
@pytest.mark.parametrize(("program", "x"), [(with_numpyro, None), (with_many_entries, X[:6])])
def test_constrained_and_large_parameters(program, x):
    model = Mixture(weights.Dirichlet(1.0), components.Program(program))
    testing.check_joint(KEY, model, Blocked(24), 6, x, subjects=SUBJECTS, num_sweeps=20, limit=4.3)


@long
@pytest.mark.parametrize(
    ("part", "x"),
    [
        (components.Normal(Normal(), POSITIVE, 3.0, POSITIVE), None),
        (components.MultivariateNormal(np.zeros(2), POSITIVE, Uniform(3.0, 8.0)), None),
        (components.LinearRegression(np.zeros(2), POSITIVE, 3.0, POSITIVE), X[:6]),
        (components.GaussianProcess(X[:3], LogNormal(0.0, 0.5), POSITIVE, 1.0, 3.0), X[:6]),
        (components.SpatialField([0.0, 1.0], amplitude=POSITIVE, noise=POSITIVE), None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_subjects_with_learned_hyperparameters(part, x):
    model = Mixture(weights.Dirichlet(1.0), part)
    testing.check_joint(KEY, model, Blocked(24), 6, x, subjects=SUBJECTS, num_sweeps=20, limit=4.3)


@long
def test_an_atom_that_rounds_to_its_bound_does_not_stop_the_shared_parameters():
    def program(draw, x):
        rate = draw.cluster("rate", Gamma(0.01, 0.01))
        return Poisson(rate * jnp.exp(draw.shared("slope", Normal()) * x))

    random = np.random.default_rng(0)
    x, grid = random.normal(size=200), np.linspace(0, 1, 1001)
    y = random.poisson(np.where(np.arange(200) < 80, 0, 50) * np.exp(0.5 * x))
    model = Mixture(weights.Dirichlet(0.01), components.Program(program))
    with warnings.catch_warnings(action="ignore"):
        slopes = np.asarray(infer(0, model, y, x, 2).values["slope"], float)
    # The zeros say nothing about the slope, and the others' rate integrates out.
    exposure = 0.01 + np.exp(grid[:, None] * x[80:]).sum(1)
    shares = special.softmax(grid * (y @ x) - (y.sum() + 0.01) * np.log(exposure) - grid**2 / 2)
    assert effective_size(slopes) > 200
    assert abs(slopes.mean() - shares @ grid) < 4 * slopes.std() / np.sqrt(effective_size(slopes))


@long
def test_masked_subjects_stay_in_range():
    model, ids = Mixture(weights.Dirichlet(1.0), components.Program(counts)), np.arange(60) // 3
    y = np.random.default_rng(0).poisson(3.0, (60, 2))

    @jax.jit
    def fitted(mask):
        return infer(0, model, y, None, 1, 300, subjects=ids, mask=mask, method=Blocked(16))

    fit = fitted(ids < 14)
    assert np.abs(np.log(fit.values["own"])).max() < 10
    with pytest.raises(ValueError, match="subject 15 was masked"):
        fit.for_subjects([1, 15])
