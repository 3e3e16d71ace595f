"""Shared programs for similar sizes, and chains that lengthen themselves."""

import contextlib
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import dpjax as dp
from dpjax import components, inference, weights
from dpjax.inference.mixtures import lengthening
from dpjax.inference.mixtures.padding import round_size
from tests.inference.test_driver import assert_same, interrupted_at, until_done

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")

MODEL = dp.Mixture(weights.Dirichlet(1.0), components.Normal(0.0, 0.1))
Y = np.random.default_rng(0).normal(np.tile([-4.0, 4.0], 10))
METHOD = inference.Blocked(24)


@contextlib.contextmanager
def compilations():
    names = []

    def listen(event, _, **about):
        names.extend([about.get("fun_name")] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_round_sizes_are_few_stable_and_tight():
    counts = np.arange(1, 100_100)
    sizes = np.array([round_size(int(count)) for count in counts])
    assert np.all((counts <= sizes) & ((sizes <= 1.125 * counts) | (counts < 100)))
    assert all(round_size(int(size)) == size for size in set(sizes))
    assert len(set(sizes[:100_000])) < 200
    assert [round_size(count) for count in (200, 201, 1000, 1001)] == [200, 225, 1000, 1100]


def test_one_more_row_compiles_nothing_and_the_padding_never_shows():
    dp.infer(0, MODEL, Y[:17], method=METHOD).log_prob(Y[:12])
    with compilations() as names:
        fit = dp.infer(0, MODEL, Y[:18], method=METHOD)
        fit.log_prob(Y[:13])
    assert names == []
    assert fit.labels.shape[-1] == fit.state.labels.shape[-1] == len(fit.rows) == 18
    np.testing.assert_array_equal(fit.draws.sizes.sum(-1), 18)
    masked = dp.infer(0, MODEL, Y, mask=np.arange(20) < 18, method=METHOD)
    assert_same(fit.draws, masked.draws)


def test_a_padded_fit_extends_as_one_longer_run():
    short, whole = (
        dp.infer(0, MODEL, Y[:17], num_draws=count, method=METHOD) for count in (100, 200)
    )
    assert_same(dp.extend(short, 100), whole)


def test_a_users_part_gets_no_rows_that_it_was_not_given():
    seen = set()

    class Watching(weights.Dirichlet):
        def update(self, key, state, labels, sizes, x):
            seen.add(len(labels))
            return super().update(key, state, labels, sizes, x)

    jax.eval_shape(
        lambda key: dp.infer(key, MODEL.replace(weights=Watching()), Y[:17]), jax.random.key(0)
    )
    assert seen == {17}


@pytest.fixture
def never_good(monkeypatch):
    monkeypatch.setattr(lengthening, "_GOOD_R_HAT", 0.0)
    monkeypatch.setattr(lengthening, "MOST_SWEEPS", 4600)


def test_chains_that_agree_stop_and_others_spend_the_budget(request):
    fit = dp.infer(0, MODEL, Y, method=METHOD)
    assert (fit.thin, fit.state.sweep[0]) == (1, 1500)
    request.getfixturevalue("never_good")
    longer = dp.infer(0, MODEL, Y, method=METHOD)
    assert (longer.thin, longer.state.sweep[0]) == (3, 4500)
    given = dp.infer(0, MODEL, Y, num_warmup=1500, thin=3, method=METHOD)
    assert_same((longer.draws, longer.labels), (given.draws, given.labels))


@pytest.mark.parametrize("size", [{"num_warmup": 500}, {"num_draws": 1000}, {"thin": 1}])
def test_explicit_sizes_are_obeyed(never_good, size):
    assert dp.infer(0, MODEL, Y, method=METHOD, **size).state.sweep[0] == 1500


def test_lengthened_chains_resume(never_good, monkeypatch, tmp_path):
    whole = dp.infer(0, MODEL, Y, method=METHOD)
    interrupted_at(monkeypatch, 12)
    resumed, count = until_done(
        lambda: dp.infer(0, MODEL, Y, method=METHOD, checkpoint=tmp_path / "c.npz")
    )
    assert count > 1
    assert_same(resumed, whole)


def test_a_second_process_loads_what_the_first_compiled(tmp_path):
    program = """
import sys, jax, dpjax as dp
jax.numpy.zeros(3)
dp.use_compilation_cache(sys.argv[1])
jax.monitoring.register_event_listener(lambda event, **_: print(event))
dp.DirichletProcess(dp.distributions.Normal()).update([1.0, 2.0])
"""
    command = [sys.executable, "-c", program, os.fspath(tmp_path)]
    first, second = (subprocess.check_output(command, text=True) for _ in range(2))
    assert ("cache_hits" in first, "cache_misses" in first) == (False, True)
    assert ("cache_hits" in second, "cache_misses" in second) == (True, False)
