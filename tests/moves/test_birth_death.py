"""The moves on small clusters, which `Blocked` makes only on many rows with covariates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dpjax import Mixture, components, testing, weights
from dpjax.data.reading import read_rows
from dpjax.distributions import Gamma, Uniform
from dpjax.inference import Sweep
from dpjax.mixture import Latent
from dpjax.moves import AtomUpdate, BirthDeath, RestrictedScans, WeightUpdate, birth_death
from dpjax.moves.state import ChainState
from dpjax.weights.base import UrnState

KEY = jax.random.key(0)
LINES = components.LinearRegression(np.zeros(2), 0.5, 3.0, 2.0)


def sweep(kind=BirthDeath):
    return Sweep([kind(64), RestrictedScans(), WeightUpdate(), AtomUpdate()], 48)


def test_a_missing_cluster_is_born_and_the_total_weight_kept():
    random = np.random.default_rng(0)
    y = np.concatenate([random.normal(size=370), random.normal(3, 0.3, 30), [np.nan]])
    model = Mixture(weights.Dirichlet(1.0), components.Normal(0.0, 0.02, 2.0, 0.2))
    rows, _ = read_rows(model, y, None, ~np.isnan(y))
    before = np.array([1e-3, 1 - 1.11e-3, 1e-4, 1e-5], np.float32)
    atoms = {"mean": np.array([-9.0, 0.0, -9.0, -9.0]), "variance": np.ones(4)}
    latent = Latent(np.where(rows.mask, 1, -1), atoms, UrnState({}, 0.0, np.log(before)), {}, 0)

    state, info = jax.jit(BirthDeath.step)(
        BirthDeath(1000), KEY, ChainState._at(latent), model, rows
    )
    assert 0 < info.accepted < info.proposed == 1000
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
    testing.check_enumeration(KEY, Mixture(urn, LINES), sweep(), y, x, num_sweeps=200)


def test_the_joint_test_passes_and_catches_a_planted_bug(monkeypatch, planting):
    model = Mixture(weights.PitmanYor(Gamma(3.0, 3.0), Uniform(0.0, 0.25)), LINES)

    def check(kind):
        return testing.check_joint(KEY, model, sweep(kind), 8, jnp.linspace(-1, 1, 8))

    class Unweighed(BirthDeath):
        """A new class, so that the patch is not hidden by compiled code."""

    assert check(BirthDeath).keys() >= {"discount", "weight"}
    if planting:
        monkeypatch.setattr(birth_death, "_log_prior_ratio", lambda *shifts: 0.0)
        with pytest.raises(AssertionError, match="wrong about the joint distribution"):
            check(Unweighed)
