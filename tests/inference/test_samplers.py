"""Every Markov chain against enumeration and the joint-distribution test."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm

from dpjax import Mixture, components, distributions, testing, weights
from dpjax.distributions import Gamma, Uniform
from dpjax.inference import Blocked, Collapsed, Slice, Sweep, Variational
from dpjax.moves import AtomUpdate, SplitMerge

KEY = jax.random.key(0)
long = pytest.mark.long

# By enumeration, for N(theta, 1) rows with theta ~ N(0, 1).
Y = np.array([-1.0, 0.0, 2.5])
PARTITIONS = (0, 0, 0), (0, 0, 1), (0, 1, 0), (0, 1, 1), (0, 1, 2)
TABLE = {
    "dirichlet": (weights.PitmanYor(1.0, 0.0), [0.16831, 0.29232, 0.07547, 0.18874, 0.27516]),
    "pitman_yor": (weights.PitmanYor(1.0, 0.5), [0.04833, 0.16787, 0.04334, 0.10839, 0.63207]),
    "normalized": (weights.Normalized(1.0, 0.5), [0.03687, 0.16394, 0.04232, 0.10585, 0.65102]),
}


class KnownVariance(components.Conjugate):
    row_shape = ()

    def log_prob(self, atom, y, x):
        return norm.logpdf(y, atom)

    def sample(self, key, atom, x):
        return atom + jax.random.normal(key)

    def statistics(self, y, x):
        return jnp.stack([1.0, y, y**2])

    def no_statistics(self):
        return jnp.zeros(3)

    def posterior(self, statistics):
        return statistics[1] / (1 + statistics[0]), 1 / (1 + statistics[0])

    def log_marginal(self, statistics):
        count, total, squares = statistics
        scatter = squares - total**2 / (1 + count)
        return -(scatter + jnp.log1p(count) + count * np.log(2 * np.pi)) / 2

    def log_predictive(self, posterior, y, x):
        return norm.logpdf(y, posterior[0], jnp.sqrt(1 + posterior[1]))

    def sample_posterior(self, key, posterior):
        return posterior[0] + jnp.sqrt(posterior[1]) * jax.random.normal(key)


CUSTOM = components.Custom(
    {"mean": distributions.Normal(0.0, 1.0)}, lambda atom, y: norm.logpdf(y, atom["mean"])
)


class EagerUrn(weights.PitmanYor):
    """Opens clusters too readily if `slip` is positive. As a leaf, it needs no new compilation."""

    slip: Any = 0.0

    def opening_weight(self, num_clusters, latent):
        return (1 + self.slip) * super().opening_weight(num_clusters, latent)

    def _openings(self, uniforms):
        return weights.Urn._openings(self.replace(slip=0.0), uniforms)


class LostJacobian(components.Poisson):
    """At `slip` 1, its rate is learned as if the walk on its log had no Jacobian."""

    slip: Any = 0.0

    def update_values(self, key, values, log_likelihood):
        return super().update_values(
            key, values, lambda part: log_likelihood(part) - self.slip * jnp.log(part.rate)
        )


def reference(name):
    urn, probabilities = TABLE[name]
    return urn, dict(zip(PARTITIONS, probabilities, strict=True))


@pytest.mark.parametrize("name", TABLE)
def test_enumeration_gives_the_reference_table(name):
    urn, expected = reference(name)
    exact = testing.exact_partitions(Mixture(urn, KnownVariance()), Y)
    assert exact == pytest.approx(expected, abs=1e-5)


def table_cases():
    # At discount 1/2 the mass beyond K components falls only as 1 / K, so two methods need many.
    for kind, capacity in (Collapsed, 8), (Blocked, 128), (Slice, 128):
        for every in 0, 1:
            for name in TABLE:
                quick = (kind, every) == (Blocked, 1) and name != "normalized"
                yield pytest.param(
                    kind(capacity, every),
                    name,
                    id=f"{kind.__name__}-{every}-{name}",
                    marks=() if quick else long,
                )


@pytest.mark.parametrize(("method", "name"), list(table_cases()))
def test_samplers_match_the_reference_table(method, name):
    urn, exact = reference(name)
    model = Mixture(urn, KnownVariance())
    testing.check_enumeration(KEY, model, method, Y, exact=exact, num_sweeps=200)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        pytest.param(Blocked, "dirichlet", marks=long),
        pytest.param(Blocked, "pitman_yor", marks=long),
        (Slice, "normalized"),
    ],
)
def test_custom_components_match_the_reference_table(kind, name):
    urn, exact = reference(name)
    model = Mixture(urn, CUSTOM)
    testing.check_enumeration(KEY, model, kind(128), Y, exact=exact, num_sweeps=200)


@long
@pytest.mark.parametrize("urn", [weights.PitmanYor(-0.2, 0.4), weights.Normalized(1.0, 0.3, 0.0)])
def test_split_merge_alone_matches_enumeration(urn):
    model, y = Mixture(urn, KnownVariance()), np.array([-1.0, 0.0, 2.5, 1.0, -0.5])
    testing.check_enumeration(KEY, model, Sweep([SplitMerge()], 8), y, num_sweeps=1000)


def test_enumeration_catches_a_planted_bug():
    def check(slip):
        model = Mixture(EagerUrn(1.0, 0.25, slip), KnownVariance())
        return testing.check_enumeration(KEY, model, Collapsed(8), Y)

    assert set(check(0.0)) == set(PARTITIONS)
    with pytest.raises(AssertionError, match="wrong about partition frequencies"):
        check(0.15)


@long
def test_enumeration_catches_a_chain_that_never_moves():
    with pytest.raises(AssertionError, match="wrong about partition frequencies"):
        testing.check_enumeration(
            KEY, Mixture(weights.Dirichlet(), KnownVariance()), Sweep([AtomUpdate()], 8), Y
        )


@long
def test_a_failure_from_too_low_a_truncation_level_says_so():
    model = Mixture(weights.PitmanYor(1.0, 0.5), KnownVariance())
    with pytest.raises(AssertionError, match="truncation level was too low"):
        testing.check_enumeration(KEY, model, Blocked(4), Y)


POSITIVE, LOCATION = Gamma(4.0, 3.0), distributions.Normal(np.array([1.0, -1.0]), 0.7)
MATRIX = np.array([[1.0, 0.6], [0.6, 2.0]])
X = np.linspace(-1.0, 2.0, 5)
URNS = {
    "dirichlet": weights.Dirichlet(Gamma(3.0, 3.0)),
    "pitman_yor": weights.PitmanYor(Gamma(3.0, 3.0), Uniform(0.0, 0.3)),
    "normalized": weights.Normalized(Gamma(3.0, 3.0), Uniform(0.0, 0.3), 2.0),
}
FAMILIES = {
    "normal": components.Normal(distributions.Normal(1.0, 0.7), POSITIVE, Uniform(2, 5), POSITIVE),
    "diagonal": components.Normal(LOCATION, 0.5, 3.0, POSITIVE),
    "full": components.MultivariateNormal(LOCATION, POSITIVE, Uniform(3, 8), POSITIVE, MATRIX),
    "regression": components.LinearRegression(LOCATION, POSITIVE, Uniform(2, 5), POSITIVE, MATRIX),
    "poisson": components.Poisson(POSITIVE, POSITIVE),
    "bernoulli": components.Bernoulli(POSITIVE, Gamma(np.array([2.0, 5.0]), 3.0)),
    "categorical": components.Categorical(3, POSITIVE),
    "multinomial": components.Multinomial(3, Gamma(np.array([2.0, 4.0, 6.0]), 3.0), total=4),
    "custom": components.Custom(
        {"slope": distributions.Normal(0, 2), "scale": POSITIVE, "shift": Uniform(-1, 2)},
        lambda atom, y, x: norm.logpdf(y, atom["shift"] + atom["slope"] * x, atom["scale"]),
        lambda key, atom, x: (
            atom["shift"] + atom["slope"] * x + atom["scale"] * jax.random.normal(key)
        ),
    ),
}


@long
@pytest.mark.parametrize(
    ("kind", "every", "urn", "family"),
    [
        (Collapsed, 0, "normalized", "normal"),
        (Collapsed, 1, "pitman_yor", "regression"),
        (Collapsed, 0, "dirichlet", "multinomial"),
        (Blocked, 0, "pitman_yor", "full"),
        (Blocked, 1, "normalized", "bernoulli"),
        (Blocked, 0, "dirichlet", "custom"),
        (Slice, 0, "normalized", "poisson"),
        (Slice, 1, "pitman_yor", "categorical"),
        (Slice, 0, "dirichlet", "diagonal"),
    ],
)
def test_sweeps_preserve_the_joint_distribution(kind, every, urn, family):
    model = Mixture(URNS[urn], FAMILIES[family])
    method = kind(8 if kind is Collapsed else 32, every)
    x = X if family in ("regression", "custom") else None
    scores = testing.check_joint(KEY, model, method, 5, x, num_chains=256, num_sweeps=40)
    assert scores.keys() >= {*model.weights.priors, *model.components.priors}


@long
def test_split_merge_alone_preserves_the_joint_distribution_in_blocks():
    def check(slip):
        model = Mixture(EagerUrn(0.5, 0.1, slip), components.Normal(0.0, 0.5, 3.0, 2.0))
        return testing.check_joint(KEY, model, Sweep([SplitMerge()], 24), 32, num_sweeps=100)

    check(0.0)
    with pytest.raises(AssertionError, match="clusters"):
        check(0.5)


@long
def test_the_joint_test_catches_planted_bugs():
    def check(urn_slip, component_slip):
        model = Mixture(EagerUrn(1.0, 0.25, urn_slip), LostJacobian(2.0, POSITIVE, component_slip))
        return testing.check_joint(KEY, model, Collapsed(8), num_chains=256, num_sweeps=40)

    assert "rate" in check(0.0, 0.0)
    with pytest.raises(AssertionError, match="clusters"):
        check(0.25, 0.0)
    with pytest.raises(AssertionError, match="'rate'"):
        check(0.0, 1.0)


def test_bad_requests_are_refused():
    model = Mixture(weights.Dirichlet(), components.Normal())
    for unfit in model.replace(weights=URNS["dirichlet"]), model.replace(components=CUSTOM):
        with pytest.raises(ValueError, match="enumeration needs"):
            testing.exact_partitions(unfit, Y)
    with pytest.raises(ValueError, match="from 1 to 7"):
        testing.exact_partitions(model, np.zeros(8))
    with pytest.raises(ValueError, match="tuples of 3 labels"):
        testing.check_enumeration(KEY, model, Blocked(), Y, exact={(0, 0): 1.0})
    for method in "blocked", Variational():
        with pytest.raises(TypeError, match="Markov chain"):
            testing.check_joint(KEY, model, method)
    with pytest.raises(ValueError, match="num_sweeps"):
        testing.check_joint(KEY, model, Blocked(), num_sweeps=0)
