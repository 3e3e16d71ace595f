"""Replications a second on whatever JAX finds: a GPU if there is one, otherwise every core.

Usage: device_throughput.py [BATCH_SIZE], to compare another width with the default.
"""

import functools
import sys

import jax
from _timing import seconds

import dpjax as dp
from dpjax import distributions, stopping

dp.use_all_cores()
prior = dp.DirichletProcess(distributions.Uniform(-100.0, 100.0), 3.0)
learner = dp.Learner(prior, stopping.PredictiveKL(0.01), max_samples=2048)
source = distributions.StudentT(3.0, 20.0, 3**-0.5)
study = functools.partial(
    dp.replicate,
    lambda key: learner.learn(key, source),
    jax.random.key(0),
    reduce=lambda run: run.num_samples,
    batch_size=int(sys.argv[1]) if sys.argv[1:] else None,
)

print(f"{jax.device_count()} x {jax.devices()[0].device_kind}, jax {jax.__version__}")
first, again = (seconds(functools.partial(study, 10**5)) for _ in range(2))
print(f"compilation: {first - again:.1f} s")
for count in 10**3, 10**4, 10**5, 10**6:
    elapsed = seconds(functools.partial(study, count))
    print(f"{count:>9,} runs: {elapsed:7.2f} s, {count / elapsed:9,.0f} a second")
