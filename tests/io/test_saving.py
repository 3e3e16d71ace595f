import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as numpyro
import pytest

import dpjax as dp
from dpjax import components, distributions, inference, stopping, weights
from dpjax.core.keys import plain
from dpjax.core.pytree import REGISTRY, saved_name

FIXTURE = Path(__file__).with_name("format_1.npz")
MIXTURES = FIXTURE.with_name("format_1_mixtures.npz")
BATCHES = np.sin(np.arange(120.0) ** 2).reshape(6, 20)


def tracker():
    prior = dp.DirichletProcess(distributions.Uniform(-2.0, 2.0), 3.0)
    learner = dp.Learner(prior, stopping.PredictiveKL(0.001), 20)
    return dp.Tracker(learner, 0.75, capacity=32, max_vertices=64)


def everything():
    """What the fixture holds."""
    ours, cells = tracker(), stopping.FixedCells([0.0])
    vector = dp.DirichletProcess(distributions.Normal(np.zeros(2), 1.0))
    return {
        "tracker": ours,
        "path": ours.track_from(BATCHES[:3]),
        "step": ours.forget(ours.observe(ours.init(), 0.5)[0]),
        "run": ours.learner.learn_from(BATCHES[0], trace=True),
        "tuned": dp.tune(ours, BATCHES, num_steps=2),
        "score": ours.score(BATCHES),
        "estimate": dp.summarize([1.0, 2.0]),
        "marginal": vector.marginal(1),
        "rules": [
            stopping.Never(),
            stopping.DirichletKL(smoother=stopping.Adaptive()),
            stopping.ReverseKL(),
            stopping.LookAhead(partition=cells),
            stopping.MaxEntropy(),
            stopping.MeanPrecision(0.1),
            stopping.QuantilePrecision([0.1, 0.9], 0.1),
        ],
        "distributions": (
            distributions.StudentT(3.0),
            distributions.Cauchy(),
            distributions.Gamma(2.0),
            distributions.LogNormal(),
            distributions.Discrete([1.0, 2.0], [0.5, 0.5]),
        ),
        "keys": [jax.random.split(jax.random.key(1)), jax.random.key(1, impl="rbg")],
        "plain": {1: None, 2: [True, "é", -np.inf, np.int8(3), np.arange(3.0)]},
    }


def assert_identical(first, second):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for ours, theirs in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        assert getattr(ours, "dtype", type(ours)) == getattr(theirs, "dtype", type(theirs))
        np.testing.assert_array_equal(plain(ours), plain(theirs))


def test_round_trip(tmp_path):
    value = everything()
    dp.save(tmp_path / "no_suffix", value)
    assert_identical(dp.load(tmp_path / "no_suffix"), value)
    assert os.listdir(tmp_path) == ["no_suffix"]


def test_format_1_still_opens_and_continues():
    saved = dp.load(FIXTURE)
    continued = saved["tracker"].track_from(BATCHES[3:], state=saved["path"].state)
    np.testing.assert_allclose(continued.mean, tracker().track_from(BATCHES).mean[3:], atol=1e-6)
    np.testing.assert_allclose(saved["run"].posterior.mean(), BATCHES[0].sum() / 23, atol=1e-6)
    assert saved["plain"][2][1] == "é"


def test_the_fixtures_cover_every_class_that_can_be_saved():
    for name in dp.__all__:
        getattr(dp, name)
    files = FIXTURE.parent.glob("format_*.npz")
    manifest = "".join(np.load(file)["manifest"].tobytes().decode() for file in files)
    abstract = {
        saved_name(base)
        for kind in REGISTRY.values()
        for base in kind.__bases__
        if base in REGISTRY.values()
    }
    missing = {name for name in REGISTRY if f'"class": "{name}"' not in manifest}
    needs_template = {"Foreign", "Simulator", "components.Custom", "components.Program"}
    working_objects = {"Predictive", "LogDensity", "Stop", "Tracking"}
    working_objects |= {"AtSite", "Basis", "Census", "ChoiceLayout", "Runs", "Subsets", "Text"}
    working_objects |= {"components.WithoutColumn", "components.ConjugateWithoutColumn"}
    assert missing - abstract <= needs_template | working_objects


def test_foreign_parts_come_from_a_template(tmp_path):
    def square(x):
        return x**2

    def prior(loc):
        return dp.DirichletProcess(numpyro.Normal(loc, 2.0), 1.0, tracked=square)

    posterior = prior(5.0).update([1.0, 2.0])
    dp.save(tmp_path / "a.npz", {"posterior": posterior})
    with pytest.raises(
        ValueError, match=r"\['posterior'\].measure.parts\[0\].traced is Normal.*like="
    ):
        dp.load(tmp_path / "a.npz")
    loaded = dp.load(tmp_path / "a.npz", like=prior(0.0))["posterior"]
    np.testing.assert_allclose(loaded.mean(), 8 / 3, rtol=1e-6)
    assert loaded.tracked is square


@pytest.mark.long
def test_numpyro_parameters_keep_their_names_between_processes(tmp_path):
    code = (
        "import sys, dpjax, numpyro.distributions as d\n"
        "old = dpjax.load(sys.argv[1], like=d.StudentT(1.0))\n"
        "assert (old.df, old.loc, old.scale) == (3, 5, 7)"
    )
    dp.save(tmp_path / "t.npz", numpyro.StudentT(3.0, 5.0, 7.0))
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run(
            [sys.executable, "-c", code, tmp_path / "t.npz"], env=environment, check=True
        )


def test_float64_is_never_rounded_silently(tmp_path):
    with jax.enable_x64(True):
        dp.save(tmp_path / "a.npz", jnp.array([0.1]))
        assert dp.load(tmp_path / "a.npz")[0] == 0.1
    with pytest.raises(ValueError, match=r"float64.*jax_enable_x64"):
        dp.load(tmp_path / "a.npz")


def test_any_damage_is_reported_or_harmless(tmp_path):
    file, value = tmp_path / "a.npz", {"x": np.arange(5.0), "base": distributions.Normal()}
    dp.save(file, value)
    good = file.read_bytes()
    versions = [good[:cut] for cut in range(0, len(good), 37)]
    versions += [good[:i] + bytes([good[i] ^ 0x55]) + good[i + 1 :] for i in range(len(good))]
    messages = []
    for version in versions:
        file.write_bytes(version)
        try:
            assert_identical(dp.load(file), value)
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > len(versions) / 2
    assert all("is damaged" in message for message in messages)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"format": "dpjax", "version": 99}, "has format 99.*upgrade dpjax"),
        ({"format": "dpjax", "version": 1, "tree": {"class": "os.system", "fields": {}}}, "lacks"),
        ({"format": "dpjax", "version": 1, "tree": {"jax": "7"}}, "damaged"),
        ({"format": "other"}, "did not save it"),
    ],
)
def test_manifests_that_cannot_be_read(tmp_path, manifest, message):
    np.savez(tmp_path / "a.npz", manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8))
    with pytest.raises(ValueError, match=message):
        dp.load(tmp_path / "a.npz")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    file = tmp_path / "a.npz"
    dp.save(file, "old")
    with pytest.raises(TypeError, match=r"value\[1\] is a set"):
        dp.save(file, [1, {2}])

    def full_disk(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        dp.save(file, "new")
    assert (dp.load(file), os.listdir(tmp_path)) == ("old", ["a.npz"])


def fitted_mixtures():
    """What the second fixture holds."""
    y, key = BATCHES[0], jax.random.key(0)
    model = dp.presets.dirichlet_mixture(y)
    with warnings.catch_warnings(action="ignore", category=dp.ConvergenceWarning):
        fits = [
            dp.infer(key, model, y, None, 2, 10, 10, method=m) for m in ("collapsed", "variational")
        ]
    measure = weights.GeneralizedGamma()
    return {
        "fits": fits,
        "simulated": model.simulate(key, 3),
        "methods": [inference.Blocked(), inference.Slice(16)],
        "weights": [weights.PitmanYor(), measure, measure.normalized(), measure.sample(key, 2)],
        "components": [
            components.MultivariateNormal(np.zeros(2)),
            components.LinearRegression(np.zeros(2)),
            components.Poisson(),
            components.Bernoulli(),
            components.Categorical(2),
            components.Multinomial(2),
        ],
    }


def test_format_1_fits_still_open_and_predict():
    for fit in dp.load(MIXTURES)["fits"]:
        assert fit.partition().shape == (20,)
        np.testing.assert_allclose(fit.model.units.outward(fit.rows.y), BATCHES[0], atol=1e-6)
    grid = np.linspace(-30, 30, 3001)
    np.testing.assert_allclose(np.trapezoid(fit.density(grid), grid), 1, atol=0.01)
