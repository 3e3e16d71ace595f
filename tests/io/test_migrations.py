"""Files of format 1 under today's classes, and the fixture of format 2."""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest

import dpjax as dp
from dpjax import components, stopping
from dpjax.core.pytree import REGISTRY
from dpjax.io.migrations import FORMAT_VERSION, MIGRATIONS
from tests.programs import gaussian

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")

FOLDER = Path(__file__).parent
TABLE = pd.DataFrame({"a": np.sin(np.arange(12.0) ** 2), "b": np.cos(np.arange(12.0))})
DATA = {"dirichlet_mixture": (TABLE,), "local": (TABLE["a"], TABLE["b"])}
CONJUGATE = dp.Mixture(dp.weights.Dirichlet(1.0), components.Normal())
PROGRAM = dp.Mixture(dp.weights.Dirichlet(1.0), components.Program(gaussian))


def contents():
    """What `format_2.npz` holds."""
    with warnings.catch_warnings(action="ignore", category=dp.ConvergenceWarning):
        fits = {
            name: dp.infer(0, getattr(dp.presets, name)(*data), *data, num_chains=1, num_draws=4)
            for name, data in DATA.items()
        }
    scores = {name: fit.log_prob(*DATA[name]) for name, fit in fits.items()}
    saved = {"fits": fits, "scores": scores, "sequential": sequential(), "sweep": every_move()}
    return saved | {"likelihoods": likelihoods(), "subjects": fitted_subjects(CONJUGATE)}


def likelihoods():
    of_one = "Bernoulli", "Exponential", "HalfCauchy", "HalfNormal", "Poisson"
    of_two = "Beta", "Binomial", "InverseGamma", "Laplace", "NegativeBinomial", "Weibull"
    return [
        getattr(dp.distributions, name)(*arguments)
        for names, arguments in [(of_one, [0.25]), (of_two, [3.0, 0.25])]
        for name in names
    ]


def fitted_subjects(model):
    """With `PROGRAM`, what `format_2_program.npz` holds."""
    with warnings.catch_warnings(action="ignore", category=dp.ConvergenceWarning):
        x = TABLE["b"] if model is PROGRAM else None
        return dp.infer(0, model, TABLE["a"], x, 1, 20, 4, subjects=list("abcd") * 3)


def test_format_2_likelihoods_keep_their_parameters():
    assert repr(dp.load(FOLDER / "format_2.npz")["likelihoods"]) == repr(likelihoods())


def test_a_format_2_fit_knows_its_subjects():
    fit = dp.load(FOLDER / "format_2.npz")["subjects"]
    assert fit.subjects.tolist() == list("abcd")
    np.testing.assert_array_equal(fit.labels[..., :4], fit.labels[..., 4:8])


@pytest.mark.long
def test_a_format_2_program_extends():
    old = dp.load(FOLDER / "format_2_program.npz", like=PROGRAM)
    np.testing.assert_array_equal(dp.extend(old, 2).values["own"][:, :4], old.values["own"])


def every_move():
    kinds = [getattr(dp.moves, name) for name in dp.moves.__all__ if name[:4] != "Move"]
    return dp.inference.Sweep([kind(every=2) for kind in kinds], 24)


def test_a_format_2_sweep_has_its_moves():
    assert repr(dp.load(FOLDER / "format_2.npz")["sweep"]) == repr(every_move())


def sequential():
    prior = dp.DirichletProcess(dp.distributions.Normal(np.zeros(2)), 0.0)
    either = stopping.AnyOf(stopping.Best(0.01), stopping.ProportionPrecision(0.01))
    rule = stopping.AllOf(stopping.MeanPrecision(relative=0.1, correlated=True), either)
    return {
        "rule": rule,
        "state": dp.Learner(prior, rule.rules[0], 8).init(),
        "weighted": prior.update(TABLE[:6], log_weights=np.arange(6) / 6),
    }


def test_a_format_2_weighted_posterior_goes_on():
    saved = dp.load(FOLDER / "format_2.npz")["sequential"]["weighted"]
    longer = saved.update(TABLE[6:], log_weights=np.arange(6, 12) / 6)
    expected = np.average(TABLE, 0, np.exp(np.arange(12) / 6))
    np.testing.assert_allclose(longer.mean(), expected, atol=1e-6)


def test_a_format_1_run_counts_every_sample():
    run = dp.load(FOLDER / "format_1.npz")["run"]
    assert (run.effective_size, run.num_discarded, run.interval) == (run.num_samples, 0, None)
    assert ("was met" in run.reason) or not run.stopped


@pytest.mark.parametrize("name", DATA)
def test_format_2_fits_give_their_saved_scores(name):
    saved = dp.load(FOLDER / "format_2.npz")
    np.testing.assert_allclose(
        saved["fits"][name].log_prob(*DATA[name]), saved["scores"][name], 1e-3
    )


def test_the_last_migration_names_todays_classes():
    for name in dp.__all__:
        getattr(dp, name)
    assert MIGRATIONS[FORMAT_VERSION - 1].keys() <= REGISTRY.keys()


def test_a_format_1_chain_extends():
    old = dp.load(FOLDER / "format_1_mixtures.npz")["fits"][0]
    longer = dp.extend(old, 5)
    np.testing.assert_array_equal(longer.labels[:, :10], old.labels)
    assert longer.num_clusters.shape == (2, 15)


class Tilted(components.LinearRegression):
    tilt: Any = 0.0


def test_a_users_subclass_gains_the_fields_that_its_base_gained(tmp_path):
    fields = {"mean": {"numpy": "0"}, "matrix": {"numpy": "1"}, "tilt": 0.5}
    fields |= {"mean_count": 1.0, "shape": 2.0, "rate": 1.0}
    manifest = {"format": "dpjax", "version": 1, "tree": {"foreign": "Tilted", "fields": fields}}
    text = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    np.savez(tmp_path / "old.npz", manifest=text, **{"0": np.ones(2), "1": np.eye(2)})
    loaded = dp.load(tmp_path / "old.npz", like=Tilted(np.zeros(2), slope_count=3.0))
    assert (loaded.tilt, loaded.slope_count, loaded.mean.tolist()) == (0.5, None, [1, 1])
