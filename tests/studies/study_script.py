"""A user's study, which the tests launch, kill and launch again.

Usage: study_script.py OUTPUT [--checkpoint FILE] [--die WHEN] [--coordinator ADDRESS --rank N]
"""

import argparse
import itertools
import os
import signal

import jax
import numpyro.distributions as numpyro

import dpjax as dp
from dpjax import distributions, stopping

parser = argparse.ArgumentParser()
parser.add_argument("output")
parser.add_argument("--checkpoint")
parser.add_argument("--die", choices=["midway", "writing"])
parser.add_argument("--coordinator")
parser.add_argument("--rank", type=int)
parser.add_argument("--devices", type=int, default=1)
parser.add_argument("--numpyro", action="store_true")
options = parser.parse_args()

jax.config.update("jax_num_cpu_devices", options.devices)
if options.coordinator:
    jax.distributed.initialize(
        options.coordinator,
        2,
        options.rank,
        coordinator_bind_address=options.coordinator,
        cluster_detection_method="deactivate",
    )

if options.die:
    calls, original = itertools.count(), os.replace if options.die == "midway" else os.fsync

    def fatal(*arguments):
        original(*arguments)
        if next(calls) == 2:
            if options.die == "writing":
                os.ftruncate(arguments[0], 1000)
            os.kill(os.getpid(), signal.SIGKILL)

    setattr(os, original.__name__, fatal)

source = (numpyro if options.numpyro else distributions).Normal(20.0, 0.5)
prior = dp.DirichletProcess(distributions.Uniform(-100.0, 100.0), 3.0)


def study(key, threshold):
    return dp.Learner(prior, stopping.PredictiveKL(threshold), 256).learn(key, source)


runs = dp.replicate(
    study,
    jax.random.key(0),
    333,
    grid={"threshold": [0.1, 0.05, 0.03]},
    checkpoint=options.checkpoint,
    checkpoint_seconds=0,
)
dp.save(options.output, runs)
