"""Saved fits of the models with covariates, groups, times or text keep their predictions."""

import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import dpjax as dp
from dpjax import components, inference, presets, weights
from dpjax.data.reading import read_covariates
from dpjax.data.units import ColumnUnits
from dpjax.distributions import Uniform

FIXTURE = Path(__file__).with_name("format_1_dependent.npz")
X = np.repeat(np.arange(4.0), 3)
Y, TOKENS = np.sin(np.arange(12.0) ** 2) + X, np.array([0, 1, 2, 0, 1, 1, 0, 1, 2, 2])
FIELDS, COUNTS = Y.reshape(3, 4), np.arange(12).reshape(4, 3)
NAMES, DATES = (
    np.repeat(list("abcé"), 3),
    np.datetime64("2020-01-01") + (7 * X.astype(int)).astype("m8[D]"),
)
FRAME = pd.DataFrame({"a": X, "b": -X})
PRESETS = "linked_base", "single_p", "local", "order_based", "probit_sticks", "hierarchical"
DATA = dict.fromkeys((*PRESETS, "spatial_gamma", "polya_urn"), (Y, X))
DATA |= {"sites": (FIELDS,), "topics": (COUNTS,), "memoizer": (TOKENS,)}


def contents():
    """What the fixture holds."""
    key, unit = jax.random.key(0), Uniform(0.0, 1.0)
    models = {name: getattr(presets, name)(Y, X) for name, data in DATA.items() if data[0] is Y}
    models["sites"] = presets.single_p(FIELDS, sites=np.arange(4.0))
    models |= {"topics": dp.TopicModel(3), "memoizer": dp.SequenceMemoizer(3)}
    with warnings.catch_warnings(action="ignore", category=dp.ConvergenceWarning):
        fits = {
            name: dp.infer(key, model, *DATA[name], num_chains=1, num_warmup=60, num_draws=4)
            for name, model in models.items()
        }
    urn, method = models["polya_urn"], inference.Particle(4, 8)
    filtered = method.step(key, method.init(key, urn), urn, Y, X)[0]
    nested = weights.Nested(weights.KernelSticks(unit), width=4)
    gibbs, text = inference.Franchise(), dp.NGram(3)
    tree = text.index(TOKENS)
    return {
        "fits": fits,
        "scores": {name: fit.log_prob(*DATA[name]) for name, fit in fits.items()},
        "filter": [method, filtered, method.forecast(key, filtered, urn, 2)],
        "kriged": dp.krige(fits["sites"], num_draws=2),
        "steps": [text, gibbs.step(key, gibbs.init(key, text, tree), text)],
        "simulated": [
            text.simulate(key, 3),
            models["topics"].simulate(key, 2, lengths=2, capacity=64),
            dp.Mixture(nested, components.Normal()).sample_measure(key, np.zeros(1), capacity=17),
            nested.sample_state(key, 17),
        ],
        "methods": [inference.ParticleMetropolis(), inference.TopicGibbs()],
        "parts": [
            nested,
            weights.BetaOdds(),
            weights.UniformCorrelation(1.0),
            weights.HierarchicalPitmanYor(2),
            weights.Windows([0.0, 1.0]),
            weights.Cover(np.ones((1, 1))),
            components.MovingNormal(),
            presets.single_p(Y, X, atoms="anova"),
        ],
    }


def labelled_models():
    """What `format_1_labels.npz` holds."""
    framed = presets.single_p(Y, FRAME, atoms="linear").replace(
        covariate_units=ColumnUnits(names=("a", "b"))
    )
    return [presets.hierarchical(Y, NAMES), presets.polya_urn(Y, DATES), framed]


def test_format_1_models_still_read_names_and_dates():
    named, dated, framed = dp.load(FIXTURE.with_name("format_1_labels.npz"))
    np.testing.assert_array_equal(read_covariates(named, NAMES), X)
    np.testing.assert_array_equal(read_covariates(dated, DATES), X)
    np.testing.assert_array_equal(read_covariates(framed, FRAME[["b", "a"]]), FRAME)


WIDE = {"spatial_gamma": (Y, np.column_stack([X, X % 2])), "linked_base": (Y.reshape(6, 2), X[::2])}


def wide_fits():
    """What `format_2_plane.npz` holds: fits to places and to vectors, each with its scores."""
    with warnings.catch_warnings(action="ignore", category=dp.ConvergenceWarning):
        fits = {
            n: dp.infer(0, getattr(presets, n)(*data), *data, 1, 60, 4) for n, data in WIDE.items()
        }
    return {name: (fit, fit.log_prob(*WIDE[name])) for name, fit in fits.items()}


@pytest.mark.parametrize("name", WIDE)
def test_format_2_places_and_vectors_give_their_saved_scores(name):
    fit, scores = dp.load(FIXTURE.with_name("format_2_plane.npz"))[name]
    np.testing.assert_allclose(fit.log_prob(*WIDE[name]), scores, 1e-3, 1e-3)


@pytest.fixture(scope="module")
def saved():
    return dp.load(FIXTURE)


# Two predictions draw variates, and seeded draws differ between versions of JAX.
@pytest.mark.parametrize("name", DATA)
def test_format_1_fits_give_their_saved_scores(saved, name):
    scores, is_random = saved["fits"][name].log_prob(*DATA[name]), name in ("topics", "polya_urn")
    np.testing.assert_allclose(scores, saved["scores"][name], 1e-3, 3.0 if is_random else 1e-3)
