"""Whole jobs on this machine's accelerator beside its CPU, as a table for the manual.

Usage: device_table.py [SCALE]. A scale below 1 shrinks the jobs. With no accelerator, the table
has the CPU alone.
"""

import json
import os
import subprocess
import sys
import warnings

import jax
import numpy as np
from _clusters import three_clusters
from _timing import seconds

import dpjax as dp
from dpjax import distributions, stopping


def jobs(scale):
    runs, rows, many, fits = (max(int(scale * each), 4) for each in (10**5, 10**4, 10**6, 64))
    learner = dp.Learner(
        dp.DirichletProcess(distributions.Uniform(-100.0, 100.0), 3.0),
        stopping.PredictiveKL(0.01),
        2048,
    )

    def stop(key):
        return learner.learn(key, distributions.StudentT(3.0, 20.0, 3**-0.5)).num_samples

    def fit_and_score(y, **options):
        return dp.infer(0, dp.presets.dirichlet_mixture(y), y, **options).log_prob(y[: 10**4])

    def study(key):
        y = jax.random.t(key, 3.0, (100,))
        return dp.infer(key, dp.presets.dirichlet_mixture(y), y, num_chains=1).num_clusters.mean()

    chain, large = three_clusters(rows, 2), three_clusters(many, 2)
    return {
        f"{runs:,} stopping runs": lambda: dp.replicate(stop, 0, runs),
        f"A chain's fit of {rows:,} x 2, and scores": lambda: fit_and_score(chain, thin=1),
        f"A variational fit of {many:,} x 2, and scores": lambda: fit_and_score(
            large, method="variational"
        ),
        f"A study of {fits} fits of 100 rows": lambda: dp.replicate(study, 0, fits),
    }


def measured(scale, platform):
    environment = os.environ | {"JAX_PLATFORMS": platform, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    return json.loads(
        subprocess.check_output([sys.executable, __file__, scale, "run"], env=environment)
    )


scale = sys.argv[1] if sys.argv[1:] else "1"
if sys.argv[2:]:
    warnings.simplefilter("ignore", dp.ConvergenceWarning)
    dp.use_all_cores()
    times = {name: [seconds(job), seconds(job)] for name, job in jobs(float(scale)).items()}
    print(json.dumps([jax.devices()[0].device_kind, times]))
else:
    columns = dict([measured(scale, "")])
    if "cpu" not in columns:
        columns |= dict([measured(scale, "cpu")])
    print(f"jax {jax.__version__}, {os.cpu_count()} cores; seconds, with compilation in brackets\n")
    print("| Job |", " | ".join(columns), "| The CPU's time over the first |")
    print("|---|" + "--:|" * (len(columns) + 1))
    for name in columns["cpu"]:
        first, again = np.transpose([each[name] for each in columns.values()])
        cells = (
            f"{warm:.2f} ({max(cold - warm, 0):.0f})"
            for cold, warm in zip(first, again, strict=True)
        )
        print(f"| {name} |", " | ".join(cells), f"| {again[-1] / again[0]:.1f} |")
