import jax
import numpy as np
import pytest
from scipy import stats

from dpjax.distributions import Discrete
from dpjax.distributions.discrete import weight_before

POINTS = Discrete([2, 0, -9, 2, 5], [1, 3, 0, 4, 2])


def test_functions_and_moments_with_ties_and_unused_atoms(precision):
    @jax.jit
    def evaluate(d):
        return (
            d.cdf(np.array([-9, 0, 1.9, 2, 5, np.inf, np.nan])),
            d.icdf(np.array([0, 0.3, 0.31, 0.8, 1, 1.5])),
            jax.numpy.exp(d.log_prob(np.array([-9, 0, 1, 2, np.inf]))),
            jax.numpy.exp(d.log_mass(np.array([0, 0.5, 2, 6, 5]), np.array([2, 2, np.inf, 7, 0]))),
            (d.mean, d.variance, *d.bounds),
        )

    expected = (
        [0, 0.3, 0.3, 0.8, 1, 1, np.nan],
        [0, 0, 2, 2, 5, np.nan],
        [0, 0.3, 0, 0.5, 0],
        [0.3, 0, 0.7, 0, 0],
        [2, 3, 0, 5],
    )
    for found, exact in zip(evaluate(POINTS), expected, strict=True):
        np.testing.assert_allclose(found, exact, rtol=1e-6)


def test_samples_follow_the_weights():
    samples = jax.jit(lambda key: POINTS.sample(key, (10_000,)))(jax.random.key(0))
    values, counts = np.unique(np.asarray(samples), return_counts=True)
    assert values.tolist() == [0, 2, 5]
    assert stats.chisquare(counts, [3000, 5000, 2000]).pvalue > 1e-3


def test_a_tiny_weight_keeps_its_mass():
    found = jax.jit(Discrete.log_prob)(Discrete([0, 1], [1, 1e-20]), 1.0)
    assert found == pytest.approx(np.log(1e-20))


def test_running_weight_never_falls_and_is_flat_over_padding():
    rng = np.random.default_rng(0)
    weights = rng.uniform(size=(20, 1000)) ** 20 * (rng.uniform(size=(20, 1000)) < 0.3)
    steps = np.diff(np.asarray(jax.jit(jax.vmap(weight_before))(weights)))
    assert (steps >= 0).all()
    assert (steps[weights == 0] == 0).all()


def test_vectors_have_moments_but_no_cdf():
    vectors = Discrete([[0, 1], [4, 1]], [3, 1])
    assert (vectors.mean.tolist(), vectors.variance.tolist()) == ([1, 1], [3, 0])
    with pytest.raises(ValueError, match="vectors have no CDF"):
        vectors.cdf(0.0)


@pytest.mark.parametrize(
    ("atoms", "weights", "message"),
    [
        ([1, 2], [1], "one weight for each atom"),
        ([1, np.nan], [1, 1], "finite atoms"),
        ([1, 2], [2, -1], "at least 0"),
        ([1, 2], [0, 0], "positive total"),
        ([], [], "positive total"),
    ],
)
def test_bad_parameters_are_named(atoms, weights, message):
    with pytest.raises(ValueError, match=message):
        Discrete(atoms, weights)
