"""Algorithm 1 on 1,024 runs of 1,280 stored samples, against C and against a plain JAX scan."""

import ctypes
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from _timing import alternate, available_cores, in_new_process, ratio
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import dpjax as dp
from dpjax import distributions, stopping

RUNS, LENGTH, REPEATS = 1024, 1280, 9
LOW, HIGH, CONCENTRATION, THRESHOLD, MIN_SAMPLES = -100.0, 100.0, 3.0, 0.01, 30


def c_baseline(samples):
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("algorithm1.c"), Path(folder, "algorithm1.so")
        flags = ["-O3", "-march=native", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, source, "-o", built, "-lm"], check=True)
        function = ctypes.CDLL(str(built)).stopping_numbers
    long, double, array = ctypes.c_long, ctypes.c_double, np.ctypeslib.ndpointer(flags="C")
    function.argtypes = [array, long, long, double, double, double, double, long, array]

    def run():
        counts = np.zeros(RUNS, np.int64)
        function(samples, RUNS, LENGTH, LOW, HIGH, CONCENTRATION, THRESHOLD, MIN_SAMPLES, counts)
        return counts

    return run


def plain_scan(samples):
    """The obvious JAX version: insert one sample at a time into a sorted buffer."""
    places = jnp.arange(LENGTH + 1)

    def step(carry, item):
        (vertices, a, b), (n, x) = carry, item
        place = jnp.searchsorted(vertices, x, side="right")
        ties = place - jnp.searchsorted(vertices, x)
        count = CONCENTRATION * (vertices[place] - x) / (HIGH - LOW) + ties
        total = CONCENTRATION + n
        divergence = jnp.log1p(-1 / total) + (1 + count) / total * jnp.log1p(1 / count)
        a, b = a + jnp.log(divergence) * jnp.log(n), b + jnp.log(n) ** 2
        shifted = jnp.where(places == place, x, jnp.roll(vertices, 1))
        stop = (n >= MIN_SAMPLES) & (a / b * jnp.log(n) < jnp.log(THRESHOLD))
        return (jnp.where(places < place, vertices, shifted), a, b), stop

    start = jnp.full(LENGTH + 1, HIGH, samples.dtype), 0.0, 0.0
    _, stops = jax.lax.scan(step, start, (jnp.arange(1.0, LENGTH + 1), samples))
    return jnp.where(stops.any(), stops.argmax() + 1, LENGTH)


def measure():
    jax.config.update("jax_num_cpu_devices", len(available_cores()))
    mesh, rows = Mesh(np.array(jax.devices("cpu")), "runs"), PartitionSpec("runs")
    draws = 20 + 3**-0.5 * np.random.default_rng(0).standard_t(3, (RUNS, LENGTH))
    # The C program needs every value inside the support.
    samples = np.clip(draws, LOW + 1, HIGH - 1)

    def learner(concentration=CONCENTRATION):
        prior = dp.DirichletProcess(distributions.Uniform(LOW, HIGH), concentration)
        return dp.Learner(prior, stopping.PredictiveKL(THRESHOLD, MIN_SAMPLES), LENGTH)

    def stored(row):
        return learner().learn_from(row).num_samples

    def drawn(seed):
        source = distributions.StudentT(3.0, 20.0, 3**-0.5)
        return learner().learn(jax.random.key(seed), source).num_samples

    def tracked(seed):
        source = distributions.Normal(np.linspace(0, 0.1, 100), 0.3**0.5)
        return dp.Tracker(learner(5.0), 0.7).track(jax.random.key(seed), source).num_samples.sum()

    def contender(function, inputs, sharded=True, x64=False):
        batched = jax.vmap(function)
        if sharded:
            batched = jax.shard_map(
                batched, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False
            )
        with jax.enable_x64(x64):
            inputs = jnp.array(inputs.copy())
            inputs = jax.device_put(
                inputs, NamedSharding(mesh, rows) if sharded else mesh.devices[0]
            )
        compiled = jax.jit(batched)

        def run():
            with jax.enable_x64(x64):
                return compiled(inputs)

        return run

    contenders = {
        "C, one core": c_baseline(samples),
        "plain vmap of a scan": contender(plain_scan, samples, sharded=False),
        "float32, vmap": contender(stored, samples, sharded=False),
        "float32, a device a core": contender(stored, samples),
        "float64, a device a core": contender(stored, samples, x64=True),
        "float32, sampling included": contender(drawn, np.arange(RUNS)),
        "float32, Algorithm 2": contender(tracked, np.arange(16 * mesh.size)),
    }
    results = alternate(contenders, REPEATS)
    counts = {name: np.asarray(run()) for name, run in contenders.items()}
    np.testing.assert_array_equal(counts["float64, a device a core"], counts["C, one core"])
    for name, result in results.items():
        result["samples"] = int(counts[name].sum())
        result["times"] = [time / result["samples"] for time in result["times"]]
    return results


def report(num_cores):
    results = in_new_process(__file__, "measure", num_cores=num_cores)
    print(f"\n{num_cores} core(s)".ljust(30), "ns a sample  times C  times plain  compile (s)")
    for name, result in results.items():
        print(
            f"{name:29} {1e9 * np.median(result['times']):11.1f}"
            f" {ratio(results['C, one core'], result):8.2f}"
            f" {ratio(results['plain vmap of a scan'], result):12.1f} {result['compile']:12.1f}"
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure()))
    else:
        report(min(2, len(available_cores())))
        report(1)
