"""Summaries of a traced or stacked fit, against those of the same fit on the host."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import dpjax as dp
from dpjax.posterior import partitions, traced_partitions
from dpjax.posterior.diagnostics import Diagnostics
from tests.posterior import small
from tests.programs import gaussian

pytestmark = pytest.mark.filterwarnings(
    "ignore:.* is unreliable", "ignore::dpjax.ConvergenceWarning"
)
long = pytest.mark.long


@pytest.mark.parametrize("loss", ["vi", pytest.param("binder", marks=long)])
def test_the_search_does_as_well_as_the_hosts(loss, precision):
    random, present, cost = np.random.default_rng(0), np.arange(70) % 7 > 0, partitions.LOSSES[loss]
    for noise in 0.0, 0.1, 0.3, 0.5, 0.7:
        truth = random.choice(4, 70, p=[0.5, 0.3, 0.15, 0.05])
        draws = np.where(random.random((41, 70)) < noise, random.integers(6, size=(41, 70)), truth)
        draws = np.array([random.permutation(6)[draw] for draw in draws])
        found = np.asarray(traced_partitions.best_partition(np.where(present, draws, -1), loss, 6))
        assert np.all(found[~present] == -1)
        assert np.all(np.diff(np.bincount(found[present])) <= 0)
        found, draws = found[present], draws[:, present]
        known = partitions.best_partition(draws, loss)
        losses = [partitions.expected_loss(labels, draws, cost) for labels in (found, known)]
        assert losses[0] == pytest.approx(losses[1], rel=1e-4 if noise < 0.5 else 0.01)


@pytest.mark.parametrize("length", [201, pytest.param(3, marks=long), pytest.param(4, marks=long)])
def test_diagnostics_of_awkward_traces(length, precision):
    noise = np.random.default_rng(0).normal(size=(4, length))
    traces = {
        "sticky": signal.lfilter([1], [1, -0.9], noise),
        "alternating": signal.lfilter([1], [1, 0.4], noise),
        "whole numbers": np.round(noise).astype(np.int32),
        "stretched": noise * [[1], [1], [1], [6]],
        "constant": np.ones_like(noise),
        "undefined": np.where(noise == noise.max(), np.nan, noise),
    }
    traced, known = jax.jit(Diagnostics._of)(traces), Diagnostics._of(traces)
    jax.tree.map(lambda found, wanted: assert_allclose(found, wanted, 5e-3, 1e-6), traced, known)


def summaries(fit):
    criteria = [fit.waic()] + ([fit.lpml()] if hasattr(fit, "lpml") else [])
    return fit.partition(), fit.co_clustering([0, 1, 2, -1]), criteria, fit.diagnostics()


def assert_alike(traced, fit, present):
    labels, pairs, criteria, diagnostics = summaries(fit)
    assert_array_equal(traced[0], labels)
    assert_allclose(traced[1], pairs, atol=1e-6)
    for found, wanted in zip(traced[2], criteria, strict=True):
        assert type(wanted.total) is float
        assert found.predicts == wanted.predicts
        assert not np.any(found.pointwise[~present])
        found = found.replace(pointwise=found.pointwise[present])
        assert_allclose(*(np.hstack(jax.tree.leaves(each)) for each in (found, wanted)), 1e-3, 1e-4)
    for measure in "mean", "r_hat", "effective_size":
        found, wanted = getattr(traced[3], measure), getattr(diagnostics, measure)
        probes = [value for name, value in wanted.items() if name.startswith("log_density")]
        assert_allclose([found[f"log_density[{i}]"] for i in (0, 6)], [probes[0], probes[-1]], 0.01)
        for name in wanted.keys() & found.keys():
            assert_allclose(found[name], wanted[name], 0.01, err_msg=name)


def test_a_traced_fit_with_a_masked_row():
    assert_alike(jax.jit(summaries)(small.fit()), small.fit(), small.MASK)


@long
def test_stacked_fits():
    fits = [small.fit(), small.fit(concentration=0.1)]
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *fits)
    found = summaries(stacked)
    for place, fit in enumerate(fits):
        assert_alike(jax.tree.map(lambda leaf, place=place: leaf[place], found), fit, small.MASK)
    assert stacked.traces()["num_clusters"].shape == (2, 4, 2000)
    for function in type(stacked).summary, dp.plot.chains, dp.interop.to_arviz:
        with pytest.raises(TypeError, match="for one fit"):
            function(stacked)


def test_bad_arguments_are_refused_while_tracing():
    with pytest.raises(ValueError, match="loss must be one of"):
        jax.eval_shape(lambda fit: fit.partition("rand"), small.fit())
    with pytest.raises(IndexError):
        jax.eval_shape(lambda fit: fit.co_clustering([5]), small.fit())


@long
@pytest.mark.parametrize("kind", ["variational", "urn", "subjects", "program"])
def test_other_kinds_of_fit(kind):
    random, ids = np.random.default_rng(0), np.arange(40) // 2
    y, x = random.normal(np.where(ids % 3, 5.0, -5.0)), random.normal(size=40)
    present = np.arange(40) != 2
    model, options = dp.presets.dirichlet_mixture(y), {"num_draws": 100, "mask": present}
    if kind == "variational":
        fit = dp.infer(0, model, y, method=kind, **options)
    elif kind == "urn":
        fit = dp.infer(0, dp.presets.polya_urn(y, ids // 5), y, ids // 5, 2, 50, **options)
    else:
        if kind == "program":
            model = dp.Mixture(dp.weights.Dirichlet(0.3), dp.components.Program(gaussian))
        fit = dp.infer(
            0, model, y, x if kind == "program" else None, 2, 50, subjects=ids, **options
        )
        present = np.ones(20, bool)
        by_row = jax.jit(lambda fit: fit.waic("rows").total)(fit)
        assert_allclose(by_row, fit.waic("rows").total, 1e-4)
    assert_alike(jax.jit(summaries)(fit), fit, present)
