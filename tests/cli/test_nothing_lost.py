"""Locks, failed writes and Ctrl-C leave the old files, and let the run be repeated."""

import errno
import gc
import io
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from matplotlib.figure import Figure

from dpjax.cli import interrupts, main, outputs, stop
from dpjax.cli.errors import InputError
from dpjax.cli.track import command as track
from dpjax.cli.track import state as state_module

VALUES = np.random.default_rng(0).normal(size=200)


@pytest.fixture(autouse=True)
def interruptible():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state.npz"


@pytest.fixture
def second(cli, write, state):
    """The arguments of a second day's run, and a rerun that first finds the state untouched."""
    cli.text("track", write(VALUES[:100]), "--batch", 7, "--state", state)
    before = state.read_bytes()
    arguments = ["track", str(write(VALUES[100:])), "--state", str(state)]

    def repeat():
        assert state.read_bytes() == before
        assert not list(state.parent.glob("*.unfinished"))
        cli.capsys.readouterr()
        return cli.json(*arguments)["state"]["num_samples"]

    return arguments, repeat


def interrupt_in_a_collection():
    def callback(*_):
        gc.callbacks.remove(callback)
        signal.raise_signal(signal.SIGINT)

    gc.callbacks.append(callback)
    gc.collect(0)


def preceded(monkeypatch, owner, name, action):
    usual = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: (action(), usual(*a, **k))[1])


def test_a_state_in_use_is_refused_under_any_name(cli, second, state, float64):
    arguments, repeat = second
    (link := state.with_name("link.npz")).symlink_to(state)
    with state_module.StateFile(link):
        assert "locked by another run" in cli.error(*arguments)
    assert repeat() == 200


def test_a_killed_run_leaves_no_lock(cli, second, state):
    arguments, repeat = second
    script = "import filelock, sys\nwith filelock.FileLock(sys.argv[1]): input('held\\n')"
    line = [sys.executable, "-c", script, state.with_name(".state.npz.lock")]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert "locked" in cli.error(*arguments)
        holder.kill()
    assert repeat() == 200


@pytest.mark.parametrize(("code", "status"), [(errno.ENOSPC, 2), (errno.EPIPE, 141), (None, 2)])
def test_the_state_waits_for_the_report(second, monkeypatch, code, status):
    class Failing(io.StringIO):
        def flush(self):
            raise OSError(code, os.strerror(code))

        def close(self):
            pass

    arguments, repeat = second
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", code and Failing())
        assert main(arguments) == status
    assert repeat() == 200


def test_no_report_is_given_if_the_state_cannot_be_written(cli, second, monkeypatch):
    def save(file, value):
        file.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    arguments, repeat = second
    with monkeypatch.context() as patch:
        patch.setattr(state_module, "save", save)
        assert "is unchanged" in cli.error(*arguments)
    assert repeat() == 200


@pytest.mark.parametrize(("owner", "step"), [(track, "follow"), (state_module, "save")])
def test_a_swallowed_interrupt_keeps_the_state(cli, second, monkeypatch, owner, step):
    arguments, repeat = second
    with monkeypatch.context() as patch:
        preceded(patch, owner, step, interrupt_in_a_collection)
        assert main(arguments) == 130
    assert cli.capsys.readouterr() == ("", "")
    assert repeat() == 200


def test_a_swallowed_interrupt_comes_again(monkeypatch):
    finished = []

    def work(options):
        interrupt_in_a_collection()
        for _ in range(6000):
            threading.Event().wait(0.01)
        finished.append(True)

    monkeypatch.setattr(stop, "run", work)
    assert (main(["stop", "-"]), finished) == (130, [])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_an_interrupt_that_became_another_error_is_still_one(monkeypatch):
    def work(options):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError("initialization failed") from None

    monkeypatch.setattr(stop, "run", work)
    assert main(["stop", "-"]) == 130


def test_an_interrupt_ends_a_process_that_waits_for_its_pipe():
    script = (
        "import signal, dpjax.cli, dpjax.cli.feeds as feeds\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "feeds.interrupts.check = lambda: print('waiting', flush=True)\n"
        "dpjax.cli.main()"
    )
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script, "stop", "-"], **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")


def test_an_interrupt_after_the_state_advanced_is_too_late(cli, second, monkeypatch):
    preceded(monkeypatch, state_module.StateFile, "__exit__", interrupt_in_a_collection)
    assert cli.json(*second[0])["state"]["num_samples"] == 200


def test_a_failed_plot_leaves_the_old_plot_and_state(cli, second, write, monkeypatch):
    def savefig(figure, file, **options):
        file.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    (arguments, repeat), old = second, write("old", "plot.png")
    monkeypatch.setattr(Figure, "savefig", savefig)
    assert "plot.png: No space left" in cli.error(*arguments, "--plot", old)
    assert old.read_text() == "old"
    assert repeat() == 200


def test_an_output_is_replaced_whole_or_not_at_all(write, tmp_path):
    old = write("old", "labels.npy")
    old.chmod(0o640)
    (link := tmp_path / "link.npy").symlink_to(old)

    def replace(action):
        with interrupts.watching(False), outputs.writing("--labels", link) as unfinished:
            unfinished.write_text("new")
            action()

    with pytest.raises(KeyboardInterrupt):
        replace(interrupt_in_a_collection)
    assert (old.read_text(), set(tmp_path.iterdir())) == ("old", {old, link})
    replace(lambda: None)
    assert (old.read_text(), old.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o640, True)


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "fit.npz")
    with pytest.raises(InputError, match="a device or a pipe"):
        outputs.check_outputs({"--save": pipe}, [])
