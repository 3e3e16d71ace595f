"""Merged posteriors against the exact weighted samples."""

import jax
import numpy as np
import pytest

import dpjax as dp
from dpjax.distributions import Normal
from dpjax.sequential.tracking.merging import fitted

TAILS = np.array([1e-4, 1e-3, 1e-2])


@pytest.mark.parametrize("factor", [1.0, 0.995])
@pytest.mark.parametrize(("shape", "slack"), [((), 0.1), ((2,), 0.4)])
def test_both_tails_of_every_coordinate_survive(precision, factor, shape, slack):
    rng = np.random.default_rng(0)
    size = (500, 100, *shape)
    batches = (rng.choice([-1, 1], size) * (1 + rng.pareto(1.5, size))).astype(precision)
    prior = dp.DirichletProcess(Normal(np.zeros(shape), 1.0), 0.0)
    posterior = dp.Tracker(dp.Learner(prior), factor).track_from(batches).posterior
    weights = np.repeat(factor ** np.arange(500)[::-1], 100)
    weights /= weights.sum()
    for axis, values in enumerate(batches.reshape(50_000, -1).T):
        marginal = posterior.marginal(axis) if shape else posterior
        low, high = np.asarray(marginal.quantile([TAILS, 1 - TAILS]))[..., None]
        for strictly, or_at in (values < low, values <= low), (values > high, values >= high):
            assert np.all(strictly @ weights <= (1 + slack) * TAILS)
            assert np.all(or_at @ weights >= (1 - slack) * TAILS)
        grid = np.quantile(values, np.linspace(0, 1, 50), method="lower")
        error = np.abs(marginal.cdf(grid) - (values <= grid[:, None]) @ weights).max()
        assert error <= posterior.cdf_error


@pytest.mark.parametrize("shape", [(), (2,)])
def test_atoms_that_have_lost_all_weight_merge_to_nothing(shape):
    prior = dp.DirichletProcess(Normal(np.ones(shape), 1.0), 1.0)
    faded = prior.update(np.arange(8.0 * np.prod(shape)).reshape(8, *shape)).forget(0.0)
    path = dp.Tracker(dp.Learner(faded), 0.5, capacity=4).track_from(np.ones((1, 1, *shape)))
    assert (path.posterior.weights.sum(), path.cdf_error[0]) == (1, 0)


@pytest.mark.parametrize("digits", [1, 7], ids=["ties", "distinct"])
def test_each_atom_gives_its_weight_to_the_nearest_one_kept(precision, digits):
    rng = np.random.default_rng(0)
    atoms = (rng.normal(size=600).round(digits) * 2**14).round().astype(precision)
    atoms[:320].sort()
    weights = (rng.choice([0, 1, 2, 40], 600) / 4).astype(precision)
    weights[-1] = 1
    process = dp.DirichletProcess(Normal(), 0.0).update(atoms)

    def merge(weights):
        return fitted(process._with(weights=weights), 512)

    merged = jax.jit(merge)(weights)
    kept = np.asarray(merged.atoms[:320])
    assert np.all(np.diff(kept) >= 0)
    assert set(kept) <= set(atoms[weights > 0])
    nearest = kept[np.abs(atoms[:, None] - kept).argmin(1)]
    grid = np.unique(atoms)[:, None]
    below = (kept <= grid) @ np.asarray(merged.weights[:320])
    np.testing.assert_array_equal(below, (nearest <= grid) @ weights)
    assert merged.misplaced_weight == np.abs(below - (atoms <= grid) @ weights).max()
    slopes = jax.jit(jax.grad(lambda weights: merge(weights).weights @ merged.atoms))(weights)
    np.testing.assert_array_equal(slopes[weights > 0], nearest[weights > 0])
