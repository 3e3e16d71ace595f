"""Products, gaps, censoring and shared regressions, against closed forms and the joint test."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

import dpjax as dp
from dpjax import Mixture, moves, testing, weights
from dpjax.components import (
    Categorical,
    Censored,
    Conjugate,
    Incomplete,
    LinearRegression,
    MultivariateCategorical,
    MultivariateNormal,
    Normal,
    Poisson,
    Product,
    SharedRegression,
)
from dpjax.core.conditioning import conditioned
from dpjax.core.normal import log_normal_interval, truncated_normal
from dpjax.data.rows import Rows
from dpjax.distributions import Gamma, LogNormal, Uniform
from dpjax.inference import Blocked, Collapsed, Sweep
from dpjax.moves.for_components import categories, shared

KEY, long, NAN, INF = jax.random.key(0), pytest.mark.long, np.nan, np.inf
URN, POSITIVE = weights.Dirichlet(1.0), Gamma(4.0, 4.0)
NORMAL = Normal(0.0, 0.5, 3.0, 2.0)
PAIR = MultivariateNormal(np.zeros(2), 0.5, 5.0, 2.0, [[1.0, 0.8], [0.8, 1.0]])
X = np.column_stack(
    [
        [0.1, 0.9, 0.5, 0.2, 0.7, 0.1],
        [0, 1, 0, -1, 1, 0],
        [0.0, 0.5, 1.0, 0.2, 0.0, 0.0],
        np.random.default_rng(0).normal(size=(6, 2)),
    ]
)


class Hiding(Incomplete):
    def sample(self, key, atom, x):
        row = self.inner.sample(key, atom, x)
        # The chance of a gap may depend on what is seen.
        return row.at[1].set(jnp.where(row[0] > -0.3, jnp.nan, row[1]))


class Rounding(Censored):
    def sample(self, key, atom, x):
        value = self.inner.sample(key, atom, x) * 1.0
        edges = jnp.array([-INF, -0.5, 0.5, 1.5, INF])
        place = jnp.searchsorted(edges, value)
        return tuple(jnp.where(place == 2, value, edges[end]) for end in (place - 1, place))


MODELS = {
    "gaps": lambda: (URN, Hiding(PAIR.replace(mean_count=POSITIVE)), None),
    "censored": lambda: (URN, Rounding(Normal(0.0, POSITIVE, 3.0, POSITIVE)), None),
    "counts": lambda: (URN, Rounding(Poisson(2.0, 1.0)), None),
    "categories": lambda: (URN, MultivariateCategorical((2, 3), LogNormal(np.zeros(2), 1.0)), None),
    "product": lambda: (
        URN,
        Product(
            {
                "a": Hiding(PAIR.replace(mean_count=POSITIVE)),
                "b": Rounding(Normal(0.0, POSITIVE, Uniform(2.0, 5.0), 2.0)),
                "c": MultivariateCategorical((3,), POSITIVE),
            }
        ),
        None,
    ),
    "shared": lambda: (URN, Rounding(SharedRegression(NORMAL, 2, 2, POSITIVE)), X[:, 1:]),
    "gated": lambda: (
        weights.ProbitSticks(X[:3, 0], leading=True),
        SharedRegression(LinearRegression(np.zeros(2), 1.0, 3.0, 2.0), 2),
        X,
    ),
    "groups": lambda: (
        weights.HierarchicalDirichlet(2, column=0),
        Rounding(LinearRegression(np.zeros(2), 1.0, 3.0, 2.0)),
        np.column_stack([np.arange(6) % 2, X[:, 0]]),
    ),
}


def check_joint(name, method=None):
    *parts, x = MODELS[name]()
    return testing.check_joint(KEY, Mixture(*parts), method or Blocked(16), 6, x, num_sweeps=30)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[long] * (name not in ("product", "shared"))) for name in MODELS],
)
def test_the_joint_distribution_is_kept(name):
    assert check_joint(name)


@long
def test_the_marginal_assignment_may_come_between_other_moves():
    listed = [moves.SplitMerge(), moves.MarginalAssignment(), moves.BaseMeasureUpdate()]
    assert check_joint("gaps", Sweep(listed, 16))


def _means_for_gaps(self, key, atoms, y, x, labels):
    return jnp.where(jnp.isnan(y), atoms["mean"][labels], y)


def _bounds_for_values(self, key, atoms, y, x, labels):
    return jnp.where(jnp.isinf(y[0]), y[1], y[0])


def _too_sure(key, given, features, targets, precisions, groups, sound=shared.update_coefficients):
    return sound(key, given, features, targets, 9 * precisions, groups)


@long
@pytest.mark.parametrize(
    ("name", "owner", "member", "bug"),
    [
        ("gaps", Hiding, "_filled", _means_for_gaps),
        ("censored", Rounding, "_filled", _bounds_for_values),
        ("shared", shared, "update_coefficients", _too_sure),
        ("categories", categories, "ndtri", lambda uniform: 2 * uniform - 0.5),
    ],
)
def test_a_planted_bug_fails_the_joint_test(monkeypatch, name, owner, member, bug):
    monkeypatch.setattr(owner, member, bug)
    jax.clear_caches()
    with pytest.raises(AssertionError, match="joint distribution"):
        check_joint(name)
    jax.clear_caches()


def by_prior_draws(components, y, x=None, count=400_000):
    """Each partition's posterior, from the prior mean of its clusters' likelihoods."""
    size = len(jax.tree.leaves(y)[0])

    def fits(key):
        value_key, *keys = jax.random.split(key, 1 + size)
        part = components.given(components.draw_values(value_key))
        atoms = jax.vmap(part.sample_atom)(jnp.stack(keys))
        return jax.vmap(jax.vmap(part.log_prob, (None, 0, 0)), (0, None, None))(atoms, y, x)

    table = np.asarray(jax.jit(jax.vmap(fits))(jax.random.split(KEY, count)), float)
    joint = {}
    for labels in itertools.product(range(size), repeat=size):
        if all(label <= max(labels[:i], default=-1) + 1 for i, label in enumerate(labels)):
            prior = special.gamma(np.bincount(labels)).prod()
            joint[labels] = prior * np.exp(table[:, labels, range(size)].sum(1)).mean()
    return {labels: value / sum(joint.values()) for labels, value in joint.items()}


def test_a_conjugate_product_with_gaps_matches_enumeration():
    parts = {"a": NORMAL, "b": Categorical(3), "c": MultivariateCategorical((2, 2)), "d": PAIR}
    y = {
        "a": np.array([0.3, NAN, 2.0, 1.5]),
        "b": np.array([0, 2, NAN, 2]),
        "c": np.array([[0, 1], [NAN, 1], [1, 0], [1, NAN]]),
        "d": np.array([[0.0, 0.2], [NAN, NAN], [1.0, 1.5], [0.5, 0.4]]),
    }
    model = Mixture(URN, Product(parts))
    assert isinstance(model.components, Conjugate)
    exact, drawn = testing.exact_partitions(model, y), by_prior_draws(model.components, y)
    assert drawn == pytest.approx(exact, abs=0.02)
    testing.check_enumeration(KEY, model, Blocked(), y)


@pytest.mark.parametrize("method", [Blocked(), pytest.param(Collapsed(), marks=long)])
def test_gaps_and_censoring_match_enumeration(method):
    part = Product({"a": Incomplete(PAIR), "b": Censored(NORMAL)})
    y = {
        "a": np.array([[0.0, NAN], [NAN, 1.5], [1.0, 1.2]]),
        "b": (np.array([1.0, -INF, 0.5]), np.array([INF, -0.5, 0.5])),
    }
    testing.check_enumeration(KEY, Mixture(URN, part), method, y, exact=by_prior_draws(part, y))


@long
def test_a_shared_regression_matches_enumeration():
    part, y, x = SharedRegression(NORMAL, 2, 2, POSITIVE), np.array([0.5, -1.0, 2.5]), X[:3, 1:]
    exact = by_prior_draws(part, y, x, 1_000_000)
    testing.check_enumeration(KEY, Mixture(URN, part), Blocked(), y, x, exact=exact)


def test_blocks_of_coefficients_reach_the_ridge_posterior():
    random = np.random.default_rng(1)
    features, targets = random.normal(size=(60, 40)) / 4, random.normal(size=60)
    precisions, groups = random.uniform(0.5, 2, 60), np.arange(60) % 5
    part = SharedRegression(NORMAL, 40, 5, 0.7)

    def chain(key):
        def step(index, coefficients):
            given = part.given({"_coefficients": coefficients})
            inputs = map(jnp.asarray, (features, targets, precisions, groups))
            return shared.update_coefficients(jax.random.fold_in(key, index), given, *inputs)[0]

        return jax.lax.fori_loop(0, 30, step, jnp.zeros(40))

    draws = np.asarray(jax.jit(jax.vmap(chain))(jax.random.split(KEY, 1000)))
    noise = np.diag(1 / precisions) + 0.7**2 * (groups[:, None] == groups)
    covariance = np.linalg.inv(np.eye(40) + features.T @ np.linalg.solve(noise, features))
    mean = covariance @ features.T @ np.linalg.solve(noise, targets)
    scores = (draws - mean) / np.sqrt(np.diag(covariance))
    assert abs(scores.mean(0)).max() < 4 / np.sqrt(1000)
    assert abs(scores.var(0) - 1).max() < 4 * np.sqrt(2 / 1000)


@pytest.mark.parametrize("size", [1, 5, 20])
def test_conditioning_matches_linear_algebra(size):
    random = np.random.default_rng(size)
    root = random.normal(size=(size, 2 * size))
    covariance, rows = root @ root.T, random.normal(size=(8, size))
    rows[random.random(rows.shape) < 0.4] = NAN
    found = jax.jit(conditioned)(covariance[..., None], rows.T)
    for index, row in enumerate(rows):
        seen, gaps = ~np.isnan(row), np.isnan(row)
        known, cross = covariance[seen][:, seen], covariance[seen][:, gaps]
        slopes = np.linalg.solve(known, cross)
        density = stats.multivariate_normal(cov=known).logpdf(row[seen]) if seen.any() else 0
        variances = np.diag(covariance[gaps][:, gaps] - cross.T @ slopes)
        assert found.log_density[index] == pytest.approx(density, abs=1e-3)
        np.testing.assert_allclose(found.mean[gaps, index], row[seen] @ slopes, atol=1e-3)
        np.testing.assert_allclose(found.variance[gaps, index], variances, rtol=1e-3)


def test_whole_tables_score_as_single_rows():
    part = Product(
        {
            "a": Incomplete(PAIR),
            "b": MultivariateCategorical((2, 3)),
            "c": Categorical(2),
            "d": Normal(np.zeros(3)),
        }
    )
    y, _ = Mixture(URN, part).simulate(0, 9)
    gaps = np.random.default_rng(0).random
    y = jax.tree.map(lambda leaf: np.where(gaps(leaf.shape) < 0.3, NAN, leaf), y)
    atoms, rows = jax.vmap(part.sample_atom)(jax.random.split(KEY, 4)), Rows.of(y, None, 9)
    slow = jax.jit(dp.components.Components.log_likelihoods)(part, atoms, rows)
    np.testing.assert_allclose(jax.jit(Product.log_likelihoods)(part, atoms, rows), slow, atol=1e-4)


@pytest.mark.parametrize(
    ("low", "high"), [(-INF, INF), (-1, 2), (30, INF), (-INF, -14), (6, 6.5), (2, 2.00001)]
)
def test_normal_intervals_far_into_the_tails(low, high):
    peak = np.clip(0, low, high)
    area = integrate.quad(lambda z: np.exp((peak**2 - z**2) / 2), low, high)[0]
    found = log_normal_interval(*jnp.array([low, high - low, high]))
    assert found == pytest.approx(np.log(area) + stats.norm.logpdf(peak), abs=1e-3)
    shares = np.array([0.01, 0.3, 0.7, 0.99])
    drawn = np.sort(truncated_normal(shares, *jnp.array([low, high])))
    np.testing.assert_allclose(drawn, stats.truncnorm(low, high).ppf(shares), atol=1e-3)


def test_censored_counts_have_their_tails_mass():
    part, atom = Censored(Poisson()), {"log_rate": jnp.log(3.0)}
    found = [part.log_prob(atom, jnp.array(y), None) for y in [(2.0, INF), (2.0, 2.0), (0.0, 4.0)]]
    exact = stats.poisson(3.0)
    expected = [exact.sf(2), exact.pmf(2), exact.cdf(4) - exact.cdf(0)]
    np.testing.assert_allclose(np.exp(found), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("part", "y", "message"),
    [
        (Censored(NORMAL), (np.array([1.0, 3.0]), np.array([2.0, 2.0])), "row 1 .*low <= high"),
        (Censored(NORMAL), (np.array([NAN, 1.0]), np.array([2.0, 2.0])), "row 0 .*inf in place"),
        (Censored(NORMAL), np.ones(2), r"\(low, high\)"),
        (Incomplete(PAIR), np.array([[0, 1], [INF, 0]]), "row 1 .*beyond"),
        (Product({"a": PAIR}), {"a": np.array([[0, NAN]])}, "row 0 .*Incomplete.*'a'"),
        (Product({"a": Poisson()}), {"a": np.array([NAN, 0.5])}, "row 1 .*count.*'a'"),
        (Product({"a": NORMAL}), {"b": np.ones(2)}, r"keys \['a'\]"),
        (MultivariateCategorical((2, 2)), np.array([[0, 2]]), "row 0 .*code"),
    ],
)
def test_bad_rows_are_named(part, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        dp.infer(0, Mixture(URN, part), y)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Censored(PAIR), "independent"),
        (lambda: Censored(Categorical(2)), "cdf"),
        (lambda: Incomplete(NORMAL), "MultivariateNormal"),
        (lambda: SharedRegression(Poisson(), 2), "scalar Normal"),
        (lambda: Product({"a": SharedRegression(NORMAL, 2)}), "'a'"),
        (lambda: Mixture(URN, Censored(NORMAL), dp.Units(0.0, 2.0)), "no units"),
        (lambda: MultivariateCategorical((2,), 1.0, [0.5, 0.6]), "add up to 1"),
        (
            lambda: dp.infer(0, Mixture(URN, Incomplete(PAIR)), np.ones((2, 2)), subjects=[0, 0]),
            "subjects=",
        ),
    ],
)
def test_parts_that_do_not_combine_say_why(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
