"""Side-by-side timing, and fresh processes for settings that JAX fixes at start-up."""

import json
import os
import resource
import subprocess
import sys
import time

import jax
import numpy as np


def seconds(function):
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def alternate(contenders, repeats):
    """For each contender, the time to compile and the times of interleaved later calls."""
    first = {name: seconds(function) for name, function in contenders.items()}
    times = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, function in contenders.items():
            times[name].append(seconds(function))
    return {
        name: {"compile": max(first[name] - np.median(times[name]), 0), "times": times[name]}
        for name in contenders
    }


def ratio(slow, fast):
    """The median of the ratios within each round."""
    return float(np.median(np.divide(slow["times"], fast["times"])))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def available_cores():
    return sorted(os.sched_getaffinity(0))


def in_new_process(script, *arguments, num_cores=None):
    """What `script` prints as JSON when confined to so many cores (Linux only)."""
    cores = available_cores()[:num_cores]
    output = subprocess.run(
        [sys.executable, script, *map(str, arguments)],
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(output.stdout)
