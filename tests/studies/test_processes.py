"""Studies across real processes: other device counts, two hosts, and SIGKILL."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import dpjax as dp


def launch(*arguments, hash_seed=0):
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir,
        "JAX_PLATFORMS": "cpu",
        "PYTHONHASHSEED": str(hash_seed),
    }
    script = Path(__file__).with_name("study_script.py")
    return subprocess.Popen([sys.executable, script, *map(str, arguments)], env=environment)


def bits(file):
    return [jax.device_get(leaf).tobytes() for leaf in jax.tree.leaves(dp.load(file))]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    file = tmp_path_factory.mktemp("study") / "plain.npz"
    assert launch(file).wait(300) == 0
    return bits(file)


@pytest.mark.long
def test_a_killed_study_resumes_bit_for_bit_on_other_devices(tmp_path, expected):
    output, checkpoint = tmp_path / "out.npz", tmp_path / "checkpoint.npz"
    saved = 0
    for moment in "midway", "writing":
        process = launch(output, "--checkpoint", checkpoint, "--die", moment)
        assert process.wait(300) == -signal.SIGKILL
        assert saved < (saved := len(dp.load(checkpoint)["rows"][0])) < 999
    assert len(list(tmp_path.glob(".*unfinished"))) == 1
    assert launch(output, "--checkpoint", checkpoint, "--devices", 3).wait(300) == 0
    assert bits(output) == expected
    assert not list(tmp_path.glob(".*unfinished"))


@pytest.mark.long
def test_two_hosts_agree_with_one_and_resume_its_checkpoint(tmp_path, expected):
    checkpoint = tmp_path / "checkpoint.npz"
    launch(tmp_path / "unused.npz", "--checkpoint", checkpoint, "--die", "midway").wait(300)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        shared = "--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--checkpoint", checkpoint
    hosts = [launch(tmp_path / f"{rank}.npz", *shared, "--rank", rank) for rank in range(2)]
    try:
        assert [host.wait(300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    assert bits(tmp_path / "0.npz") == bits(tmp_path / "1.npz") == expected


@pytest.mark.long
def test_numpyro_s_changing_parameter_order_does_not_block_resuming(tmp_path):
    arguments = "--checkpoint", tmp_path / "checkpoint.npz", "--numpyro"
    for seed in range(4):
        assert launch(tmp_path / f"{seed}.npz", *arguments, hash_seed=seed).wait(300) == 0
    assert bits(tmp_path / "0.npz") == bits(tmp_path / "3.npz")


def test_all_cores_become_devices_unless_it_is_too_late():
    code = "import dpjax, jax; assert dpjax.use_all_cores() == jax.local_device_count('cpu')"
    subprocess.run([sys.executable, "-c", code], check=True)
    late = "import dpjax, jax; jax.devices(); dpjax.use_all_cores()"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(os.cpu_count() + 1)}
    result = subprocess.run([sys.executable, "-c", late], capture_output=True, env=environment)
    assert b"straight after the imports" in result.stderr
