"""Every combination of weights, components and method, through jit, vmap, padding and saving."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats

import dpjax as dp
from dpjax import components, distributions, inference, weights

ROWS, REAL_ROWS, DRAWS = 12, 9, 6


def laplace_density(atom, y, x=None):
    return stats.laplace.logpdf(y, atom["centre"])


def laplace_row(key, atom, x=None):
    return atom["centre"] + jax.random.laplace(key)


URNS = {
    "dirichlet": weights.Dirichlet(distributions.Gamma(2.0, 2.0)),
    "pitman_yor": weights.PitmanYor(1.0, 0.1),
    "normalized": weights.Normalized(1.0, 0.1),
}
_places = distributions.Uniform(-3.0, 3.0)
WEIGHTS = URNS | {
    "kernel": weights.KernelSticks(_places, bandwidth=8.0, concentration=0.3),
    "local": weights.LocalDirichlet(_places, radius=4.0, concentration=0.3),
    "nested": weights.Nested(
        weights.KernelSticks(_places, bandwidth=8.0, concentration=0.3), 0.1, width=4
    ),
    "ordered": weights.OrderBased(-3.0, 3.0, 0.5, 0.5),
    "probit": weights.ProbitSticks(
        np.linspace(-2.0, 2.0, 3), length_scale=1.0, nugget=0.5, concentration=0.5
    ),
}
_random = np.random.default_rng(0)
_reals, _counts = _random.normal(size=(ROWS, 2)), _random.integers(3, size=(ROWS, 3)).astype(float)
COMPONENTS = {
    "normal": (components.Normal(), _reals[:, 0], None),
    "diagonal": (components.Normal(np.zeros(2)), _reals, None),
    "full": (components.MultivariateNormal(np.zeros(2)), _reals, None),
    "regression": (components.LinearRegression(np.zeros(2)), _reals[:, 0], _reals[:, 1]),
    "poisson": (components.Poisson(), _counts[:, 0], None),
    "bernoulli": (components.Bernoulli(np.ones(3)), _counts % 2, None),
    "categorical": (components.Categorical(3), _counts[:, 0], None),
    "multinomial": (components.Multinomial(3), _counts, None),
    "custom": (
        components.Custom({"centre": distributions.Normal()}, laplace_density, laplace_row),
        _reals[:, 0],
        None,
    ),
}
METHODS = ["blocked", "collapsed", "slice", "variational"]


def refusal(urn, part, method):
    """The message for a combination that is not supported."""
    if urn not in URNS and method != "blocked" and (urn, method) != ("probit", "variational"):
        return 'use method="blocked"'
    if part == "custom" and method in ("collapsed", "variational"):
        return 'Custom components do not allow; use method="blocked"'
    if urn == "normalized" and method == "variational":
        return 'ProbitSticks weights, not Normalized; use method="blocked"'
    return None


TABLE = list(itertools.product(WEIGHTS, COMPONENTS, METHODS))


def parts(urn, part):
    """The model, y and x."""
    emission, y, x = COMPONENTS[part]
    return dp.Mixture(WEIGHTS[urn], emission), y, x if urn in URNS else _reals[:, 1]


def study(urn, part, method):
    """The model, a batched function that fits and predicts, and arguments for three lanes.

    The first two lanes differ only in their padding, and the third has another key.
    """
    (model, y, x), mask = parts(urn, part), np.arange(ROWS) % 4 > 0

    def padded(values):
        lanes = np.stack([values] * 3)
        lanes[0, ~mask], lanes[1, ~mask] = np.nan, -1e30
        return lanes

    def run(seed, y, x, mask):
        fit = dp.infer(jax.random.key(seed), model, y, x, 2, 5, DRAWS, method=method, mask=mask)
        return fit, fit.log_prob(y, x, mask=mask)

    arguments = np.array([0, 0, 1]), *jax.tree.map(padded, (y, x)), np.stack([mask] * 3)
    return model, jax.vmap(run), arguments


def plain(tree):
    def unwrapped(leaf):
        is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf)

    return [unwrapped(leaf) for leaf in jax.tree.leaves(tree)]


@pytest.mark.parametrize("case", [case for case in TABLE if refusal(*case)], ids="-".join)
def test_an_unsupported_combination_names_a_remedy(case):
    with pytest.raises(ValueError, match=refusal(*case)):
        dp.infer(jax.random.key(0), *parts(*case[:2]), method=case[2])


def test_unsupported_arguments_name_a_remedy():
    key, y = jax.random.key(0), _reals[:, 0]
    learned = dp.Mixture(weights.Dirichlet(), components.Normal(shape=distributions.Gamma(1.0)))
    with pytest.raises(ValueError, match="cannot learn the components' shape; give it a number"):
        dp.infer(key, learned, y, method="variational")
    probit = dp.Mixture(WEIGHTS["probit"], components.Normal())
    with pytest.raises(ValueError, match="split-merge moves need"):
        dp.infer(key, probit, y, y, method=inference.Blocked(split_merge_every=1))


@pytest.mark.parametrize(
    "case",
    [case for case in TABLE if not refusal(*case)],
    ids="-".join,
)
@pytest.mark.long
def test_runs(case, tmp_path):
    model, run, arguments = study(*case)
    # These programs run for an instant, so optimizing them would only cost time.
    quickly = {"xla_backend_optimization_level": 0}
    fits, log_probs = jax.jit(run, compiler_options=quickly)(*arguments)
    dp.check(fits)
    mask, log_probs, labels = arguments[-1][0], np.asarray(log_probs), np.asarray(fits.labels)
    assert np.isfinite(log_probs).all()
    assert (log_probs[:, ~mask] == 0).all()
    assert ((labels >= 0) == mask).all()
    if case[2] != "variational":
        assert (np.asarray(fits.draws.sizes).sum(-1) == REAL_ROWS).all()
    last = jax.tree.map(lambda leaf: np.asarray(leaf)[0, 0, -1], fits.draws.weights)
    log_weights = jax.jit(type(model.weights).log_weights)(model.weights, last, 0.0)
    np.testing.assert_allclose(np.exp(log_weights).sum(), 1, atol=1e-4)
    np.testing.assert_array_equal(labels[0], labels[1])
    np.testing.assert_allclose(log_probs[0], log_probs[1], rtol=1e-5)
    assert (log_probs[0] != log_probs[2]).any()

    dp.save(tmp_path / "fits.npz", fits)
    loaded = dp.load(tmp_path / "fits.npz", like=model if case[1] == "custom" else None)
    assert jax.tree.structure(loaded) == jax.tree.structure(fits)
    for before, after in zip(plain(fits), plain(loaded), strict=True):
        np.testing.assert_array_equal(before, after, strict=True)
