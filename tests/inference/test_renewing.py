"""The moves on small clusters, which `Blocked` makes only on many rows with covariates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dpjax import Mixture, components, testing, weights
from dpjax.data.reading import read_rows
from dpjax.distributions import Gamma, Uniform
from dpjax.inference import Blocked
from dpjax.inference.mixtures import renewing
from dpjax.inference.mixtures.gibbs import ChainState
from dpjax.mixture import Latent
from dpjax.weights.base import UrnState

KEY = jax.random.key(0)
LINES = components.LinearRegression(np.zeros(2), 0.5, 3.0, 2.0)


class Renewing(Blocked):
    def _renewals(self, model, num_rows):
        return 64


def test_a_missing_cluster_is_born_and_the_total_weight_kept():
    random = np.random.default_rng(0)
    y = np.concatenate([random.normal(size=370), random.normal(3, 0.3, 30), [np.nan]])
    model = Mixture(weights.Dirichlet(1.0), components.Normal(0.0, 0.02, 2.0, 0.2))
    rows, _ = read_rows(model, y, None, ~np.isnan(y))
    before = np.array([1e-3, 1 - 1.11e-3, 1e-4, 1e-5], np.float32)
    atoms = {"mean": np.array([-9.0, 0.0, -9.0, -9.0]), "variance": np.ones(4)}
    latent = Latent(np.where(rows.mask, 1, -1), atoms, UrnState({}, 0.0, np.log(before)), {}, 0)

    seat = jax.jit(renewing.seat_after_renewals, static_argnums=4)
    state = seat(KEY, ChainState.at(latent), model, rows, 1000)
    after, labels = np.exp(state.weights.log_weights), np.asarray(state.labels)
    np.testing.assert_allclose([after.sum(), after[-1]], [1, before[-1]], rtol=1e-4)
    means = np.asarray(state.atoms["mean"])[labels]
    assert np.median(means[:370]) == 0
    assert np.median(means[370:400]) > 2
    assert labels[-1] == -1


@pytest.mark.long
@pytest.mark.parametrize("urn", [weights.PitmanYor(0.5, 0.25), weights.Normalized(1.0, 0.2)])
def test_the_sampler_matches_enumeration(urn):
    y, x = [-1.0, 0.0, 2.5, 0.5], [0.0, 1.0, -1.0, 0.5]
    testing.check_enumeration(KEY, Mixture(urn, LINES), Renewing(48, 0), y, x, num_sweeps=200)


def test_the_joint_test_passes_and_catches_a_planted_bug(monkeypatch, planting):
    model = Mixture(weights.PitmanYor(Gamma(3.0, 3.0), Uniform(0.0, 0.25)), LINES)

    def check(method):
        return testing.check_joint(KEY, model, method(48, 0), 8, jnp.linspace(-1, 1, 8))

    class Unweighed(Renewing):
        """A new class, so that the patch is not hidden by compiled code."""

    assert check(Renewing).keys() >= {"discount", "weight"}
    if planting:
        monkeypatch.setattr(renewing, "_log_prior_ratio", lambda *shifts: 0.0)
        with pytest.raises(AssertionError, match="wrong about the joint distribution"):
            check(Unweighed)
