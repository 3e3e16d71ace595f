"""The driver: its calls change nothing, and interrupted chains resume from a checkpoint."""

import _thread
import functools
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import dpjax as dp
from dpjax import components, distributions, inference, weights
from dpjax.core.keys import plain
from dpjax.core.lanes import in_turn
from dpjax.inference.driver import Kernel, checkpoint, loop, run_chains, running
from dpjax.inference.fitting import Options
from dpjax.inference.mixtures import chains as mixture_chains
from dpjax.io.digests import Digest
from tests.posterior import small

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
long = pytest.mark.long

KEY = jax.random.key(0)


def assert_same(first, second):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for pair in zip(*map(jax.tree.leaves, (plain(first), plain(second))), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


class Walk(Kernel):
    """A random walk that grows when it strays, and whose state gains an entry each time."""

    capacity: int = dp.static(default=2)
    arrangement: str = dp.static(default="threads")

    blank_report = np.int32(0)
    block_size = 4
    layout = property(lambda self: self.arrangement)

    def start(self, keys):
        return {size: jnp.zeros(len(keys)) for size in range(2, self.capacity + 1)}

    def step(self, key, number, state, report):
        return state | {2: state[2] + jax.random.normal(key)}, report + 1

    def record(self, key, state, report):
        return {"place": state[2], "sweeps": report, "noise": jax.random.normal(key)}, state[2]

    def make_room(self, chains):
        return 4

    def capacity_wanted(self, chains, state, draws):
        due = self.capacity < 3 or (self.capacity < 4 and chains.num_draws >= 4)
        return self.capacity + 1 if due else None

    def resized(self, capacity):
        return self.replace(capacity=capacity)

    def grown(self, keys, state):
        return state | {self.capacity: state[2]}

    def padded(self, kept, old):
        return kept


def walked(layout="threads", key=KEY, **options):
    kernel = Walk(None, None, None, arrangement=layout)
    chains = run_chains(kernel, key, (2, 6, 10, 3), Options(**options))
    return chains.state, chains.kept[0]


def interrupted_at(monkeypatch, count):
    """Ctrl-C comes at every `count`-th call of the compiled loop."""
    calls, usual = itertools.count(1), running._Runner._advanced

    def advanced(self, chains):
        if next(calls) % count == 0:
            raise KeyboardInterrupt
        return usual(self, chains)

    monkeypatch.setattr(running._Runner, "_advanced", advanced)


def until_done(call):
    for interruptions in range(1000):
        try:
            return call(), interruptions
        except KeyboardInterrupt:
            pass
    raise AssertionError("the chains make no progress")


@pytest.mark.parametrize("layout", ["threads", "vmap", "map"])
def test_the_loop_is_the_plain_one_however_it_is_cut(layout, monkeypatch):
    state, (draws, snapshots) = whole = walked(layout)
    keys = jax.random.split(KEY, (2, 2))[0]
    steps = [[jax.random.normal(jax.random.fold_in(key, n)) for n in range(36)] for key in keys]
    np.testing.assert_allclose(draws["place"], np.cumsum(steps, 1)[:, 8::3], atol=1e-5)
    np.testing.assert_array_equal(draws["sweeps"], 3)
    np.testing.assert_array_equal(snapshots, draws["place"][:, 3::4])
    assert sorted(state) == [2, 3, 4]
    monkeypatch.setattr(running, "_CALL_SECONDS", 0)
    assert_same(walked(layout), whole)


def test_the_traced_loop_gives_the_hosts_draws():
    (draws, snapshots), host = jax.jit(lambda key: walked(key=key))(KEY)[1], walked()[1]
    np.testing.assert_allclose(snapshots, host[1], atol=1e-5)
    for name in "place", "noise":
        np.testing.assert_allclose(draws[name], host[0][name], atol=1e-5)


def test_chains_resume_from_every_sweep(monkeypatch, tmp_path):
    whole = walked()
    monkeypatch.setattr(running, "_CALL_SECONDS", 0)
    monkeypatch.setattr(running, "_TRIAL_SWEEPS", 1)
    interrupted_at(monkeypatch, 2)
    resumed, interruptions = until_done(lambda: walked(checkpoint=tmp_path / "file"))
    assert interruptions == 36 + 4 + 12 - 1
    assert_same(resumed, whole)


def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


# The second wakes no waiting thread, like a signal that comes just before the wait begins.
@pytest.mark.parametrize("interrupt", [press_ctrl_c, _thread.interrupt_main])
def test_ctrl_c_does_not_wait_for_the_threads(interrupt):
    entered, released = threading.Event(), threading.Event()

    def stall():
        if not entered.is_set():
            entered.set()
            interrupt()
        if not released.wait(120):
            waited.append(True)

    class Stalling(Walk):
        def step(self, key, number, state, report):
            jax.debug.callback(stall)
            return super().step(key, number, state, report)

    waited, usual = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_chains(Stalling(None, None, None), KEY, (1, 0, 1, 2**24), Options())
    finally:
        released.set()
        signal.signal(signal.SIGINT, usual)
    assert not waited


def test_calls_shrink_when_sweeps_are_slow(monkeypatch):
    clock, lengths, usual = [0.0], [], loop.Loop.__call__

    def call(self, keys, state, report, first, count, head, thin):
        lengths.append(head + (count - 1) * thin)
        clock[0] += 0.1 * lengths[-1]
        return usual(self, keys, state, report, first, count, head, thin)

    monkeypatch.setattr(loop.Loop, "__call__", call)
    monkeypatch.setattr(running.time, "perf_counter", lambda: clock[0])
    run_chains(Walk(None, None, None, 4), KEY, (2, 0, 2, 100), Options())
    assert sum(lengths) == 200
    assert max(lengths) == 5


def test_lapack_is_found_at_any_depth():
    def nested(function):
        def program(matrix):
            return lax.fori_loop(0, 2, lambda i, m: lax.cond(i > 0, function, abs, m), matrix)

        return loop.calls_lapack(jax.make_jaxpr(jax.jit(program))(np.eye(3)).jaxpr)

    assert nested(jnp.linalg.cholesky)
    assert nested(in_turn(jnp.linalg.inv))
    assert nested(lambda matrix: jnp.linalg.eigh(matrix)[1])
    assert not nested(lambda matrix: matrix @ matrix)


def mixture(file, **changes):
    call = {"key": 0, "model": small.model(), "y": small.Y, "mask": small.MASK}
    call |= {"num_warmup": 20, "num_draws": 30, "method": small.METHOD}
    return dp.infer(**call | changes, checkpoint=file)


def custom(file, scale=1.0, num_draws=20):
    def log_density(atom, y):
        return jax.scipy.stats.norm.logpdf(y, atom["centre"], scale)

    part = components.Custom({"centre": distributions.Normal(0.0, 5.0)}, log_density)
    model, y = dp.Mixture(weights.Dirichlet(0.5), part), np.linspace(-4, 4, 40)
    return dp.infer(0, model, y, None, 2, 20, num_draws, checkpoint=file)


def switching(file):
    y = np.random.default_rng(0).normal(20.0 * (np.arange(1200) % 30), 0.5)
    model = dp.Mixture(weights.Dirichlet(0.3), components.Normal(300.0, 1e-5, 4.0, 1.0))
    fit = dp.infer(0, model, y, None, 2, 1000, 100, checkpoint=file)
    assert isinstance(fit.method, inference.Collapsed)
    return fit


def urn(file):
    model = dp.PolyaUrn(weights.Evolving(3.0, 0.8), components.Normal())
    y, x = np.linspace(-4, 4, 12), np.arange(12) // 3
    method = inference.UrnGibbs(2)
    fit = dp.infer(0, model, y, x, 2, 0, 25, method=method, thin=3, checkpoint=file)
    assert fit.method.capacity > 2
    return fit


def topics(file):
    counts = np.random.default_rng(0).poisson(3 * np.kron(np.eye(4), np.ones((5, 5))))
    model, method = dp.TopicModel(20, weights.Dirichlet(5.0)), inference.TopicGibbs(3, 1)
    fit = dp.infer(0, model, counts, None, 2, 8, 40, method=method, checkpoint=file)
    assert fit.state.capacity > 3
    return fit


def language(file):
    texts, method = [[0, 1, 1, 0], [0, 1, 1, 0, 0]], inference.Franchise(6)
    model = dp.SequenceMemoizer(3)
    return dp.infer(0, model, texts, None, 2, 10, 13, thin=2, method=method, checkpoint=file)


@functools.cache
def short_fit():
    return small.run(130)


def extension(file):
    return dp.extend(short_fit(), 130, checkpoint=file)


@pytest.mark.parametrize(
    "call",
    [
        mixture,
        extension,
        language,
        *(pytest.param(each, marks=long) for each in (switching, urn, topics)),
    ],
)
def test_an_interrupted_fit_is_the_uninterrupted_one(call, monkeypatch, tmp_path):
    monkeypatch.setattr(mixture_chains, "MOST_BLOCKED_CAPACITY", 16)
    whole, file = call(None), tmp_path / "file"
    interrupted_at(monkeypatch, 4)
    resumed, interruptions = until_done(lambda: call(file))
    assert interruptions
    assert_same(resumed, whole)
    before = file.read_bytes()
    monkeypatch.setattr(running, "Loop", None)
    assert_same(call(file), whole)
    assert file.read_bytes() == before


def test_a_file_of_another_call_is_refused_and_left_alone(tmp_path):
    mixture(file := tmp_path / "file")
    before = file.read_bytes()
    for changes, cause in [
        ({"key": 1}, r"\(other key\)"),
        ({"model": small.model(concentration=3.0)}, r"\(other model\)"),
        ({"y": small.Y + 1}, r"\(other data\)"),
        ({"method": inference.Collapsed(24)}, r"\(other method\)"),
        ({"num_draws": 31}, "num_draws: 30 there, 31 here"),
        ({"thin": 2, "num_chains": 3}, "num_chains: 4 there, 3 here; thin: 1 there, 2 here"),
    ]:
        with pytest.raises(ValueError, match=cause):
            mixture(file, **changes)
    with jax.enable_x64(True), pytest.raises(ValueError, match="float32 there, float64 here"):
        mixture(file)
    with pytest.raises(ValueError, match="one of infer"):
        extension(file)
    assert file.read_bytes() == before

    middle = len(before) // 2
    for damaged in before[:middle], before[:middle] + bytes(400) + before[middle + 400 :], b"":
        file.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            mixture(file)
        assert file.read_bytes() == damaged
    dp.save(file, small.model())
    with pytest.raises(ValueError, match="not a checkpoint"):
        mixture(file)
    assert os.listdir(tmp_path) == ["file"]


def test_what_cannot_be_checkpointed_is_refused(tmp_path):
    file, model = tmp_path / "file", dp.PolyaUrn(weights.Evolving(), components.Normal())
    plain_model = dp.Mixture(weights.Dirichlet(), components.Normal())
    with pytest.raises(ValueError, match="Variational is not one"):
        mixture(file, model=plain_model, method="variational")
    with pytest.raises(ValueError, match="Particle is not one"):
        dp.infer(0, model, [0.0, 1.0], [0.0, 1.0], method="particle", checkpoint=file)
    with pytest.raises(TypeError, match="not under jit"):
        jax.jit(lambda: mixture(file))()
    with pytest.raises(TypeError, match="not under jit"):
        jax.vmap(lambda key: walked(key=key, checkpoint=file))(jax.random.split(KEY))
    with pytest.raises(TypeError, match="file's name"):
        mixture(True)
    with pytest.raises(FileNotFoundError, match="no folder"):
        mixture(tmp_path / "absent" / "file")
    assert not os.listdir(tmp_path)


def test_a_slow_disk_is_written_to_less_often(monkeypatch, tmp_path):
    clock, writes, usual = [0.0], [], running._Runner._advanced

    def spend(seconds, result=None):
        clock[0] += seconds
        return result

    monkeypatch.setattr(running, "_CALL_SECONDS", 0)
    monkeypatch.setattr(running._Runner, "_advanced", lambda *args: spend(4, usual(*args)))
    monkeypatch.setattr(checkpoint.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(checkpoint, "save", lambda *_: writes.append(spend(3)))
    walked(checkpoint=tmp_path / "file")
    assert len(writes) > 2
    assert 3 * len(writes) < 0.15 * clock[0]


def test_digests_see_static_fields_and_know_their_limits():
    assert Digest(inference.Franchise(6)).text != Digest(inference.Franchise(7)).text
    assert Digest(Walk(None, 1, 2, 3)).text != Digest(Walk(None, 1, 2, 4)).text
    assert Digest(np.ones(3, "f4")).text == Digest(jnp.ones(3, "f4")).text
    assert not Digest(small.model()).is_partial
    assert Digest({"function": lambda: 1}).is_partial


@long
def test_a_killed_process_resumes_with_a_users_function(tmp_path):
    file, count = tmp_path / "file", 30_000
    script = f"from tests.inference.test_driver import custom; custom({str(file)!r}, 1.0, {count})"
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) as child:
        while child.poll() is None and not (file.exists() and dp.load(file)["kept"]):
            time.sleep(0.05)
        child.kill()
    assert 0 < dp.load(file)["counts"]["num_draws"] < count
    with pytest.raises(ValueError, match="function or class of yours has changed"):
        custom(file, 1.1, count)
    resumed, whole = custom(file, 1.0, count), custom(None, 1.0, count)
    assert_same(resumed.replace(model=None), whole.replace(model=None))
