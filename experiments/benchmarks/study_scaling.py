"""Study 6.1 under `replicate`: two cores against one, growth with the total, and peak memory."""

import functools
import json
import sys

import jax
import numpy as np
from _timing import alternate, in_new_process, peak_megabytes, ratio, seconds

import dpjax as dp
from dpjax import distributions, stopping


def study(count):
    prior = dp.DirichletProcess(distributions.Uniform(-100.0, 100.0), 3.0)
    learner = dp.Learner(prior, stopping.PredictiveKL(0.01), max_samples=2048)
    source = distributions.StudentT(3.0, 20.0, 3**-0.5)
    return dp.replicate(
        lambda key: learner.learn(key, source),
        jax.random.key(0),
        count,
        reduce=lambda run: run.num_samples,
    )


def measure(task):
    dp.use_all_cores()
    if task == "cores":
        study(1000)
        return seconds(lambda: study(100_000))
    if task == "growth":
        times = alternate({count: functools.partial(study, count) for count in (10**4, 10**5)}, 3)
        return ratio(times[10**5], times[10**4])
    return {"seconds": seconds(lambda: study(10**6)), "megabytes": peak_megabytes()}


if sys.argv[1:]:
    print(json.dumps(measure(sys.argv[1])))
else:
    rounds = [[in_new_process(__file__, "cores", num_cores=n) for n in (1, 2)] for _ in range(3)]
    one, two = np.transpose(rounds)
    print(
        f"1e5 runs: {np.median(two):.1f} s on two cores, "
        f"{np.median(one / two):.2f} times one's speed"
    )
    print(f"1e5 runs take {in_new_process(__file__, 'growth'):.1f} times as long as 1e4")
    million = in_new_process(__file__, "million")
    print(
        "1e6 runs: {seconds:.0f} s with compilation, {megabytes:.0f} MB at most".format(**million)
    )
