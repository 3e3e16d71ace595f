"""Effective draws a second for logistic random effects: dpjax, NumPyro's NUTS and NIMBLE.

Each runs in a new process on one core. NIMBLE is left out unless Rscript can load it.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from _timing import in_new_process
from scipy import special, stats

import dpjax as dp
from dpjax.distributions import Bernoulli, HalfNormal, Normal
from dpjax.posterior.diagnostics import effective_size

sys.path.append(str(Path(__file__).parent.parent))
from _nimble import has_nimble, run_nimble

NUM_SUBJECTS, NUM_ROWS, NUM_ATOMS = 500, 10, 20
GRID = np.linspace(-2.5, 2.5, 11)


def data(seed):
    """Two kinds of subject; a covariate of the row, the time, and a treatment of the subject."""
    random, ids = np.random.default_rng(seed), np.repeat(np.arange(NUM_SUBJECTS), NUM_ROWS)
    effects = random.normal(np.where(random.random(NUM_SUBJECTS) < 0.6, -1.5, 1.5), 0.5)
    times, treated = np.linspace(0, 1, NUM_ROWS), random.integers(0, 2, NUM_SUBJECTS)
    x = np.column_stack([random.normal(size=len(ids)), np.tile(times, NUM_SUBJECTS), treated[ids]])
    return (
        1.0 * (random.random(len(ids)) < special.expit(effects[ids] + x @ [0.8, -0.5, 0.6])),
        x,
        ids,
    )


def logistic(draw, x):
    slopes = draw.shared("slopes", Normal(np.zeros(3), 2.0))
    spread = draw.shared("spread", HalfNormal(1.0))
    level = draw.cluster("level", Normal(0.0, 3.0))
    return Bernoulli(logits=draw.subject("own", Normal(level, spread)) + x @ slopes)


def timed(run):
    """The second call's result and time, and what the first took beyond that."""
    times = []
    for key in 1, 0:
        start = time.perf_counter()
        result = jax.block_until_ready(run(jax.random.key(key)))
        times.append(time.perf_counter() - start)
    return result, max(times[0] - times[1], 0), times[1]


def by_dpjax(y, x, ids):
    model = dp.Mixture(dp.weights.Dirichlet(1.0), dp.components.Program(logistic))
    fit, *seconds = timed(lambda key: dp.infer(key, model, y, x, subjects=ids))
    weights = np.exp(fit.draws.weights.log_weights)
    return fit.values["slopes"], fit.values["spread"], fit.draws.atoms["level"], weights, *seconds


def by_numpyro(y, x, ids, centred):
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    def model():
        slopes = numpyro.sample("slopes", dist.Normal(jnp.zeros(3), 2.0))
        spread = numpyro.sample("spread", dist.HalfNormal(1.0))
        level = numpyro.sample("level", dist.Normal(jnp.zeros(NUM_ATOMS), 3.0))
        sticks = numpyro.sample("sticks", dist.Beta(jnp.ones(NUM_ATOMS - 1), 1.0))
        weights = numpyro.deterministic(
            "weights", jnp.append(sticks, 1) * jnp.append(1, jnp.cumprod(1 - sticks))
        )
        mix = partial(dist.MixtureSameFamily, dist.Categorical(weights))
        fixed = (x @ slopes).reshape(NUM_SUBJECTS, NUM_ROWS)
        if centred:
            own = numpyro.sample("own", mix(dist.Normal(level, spread)).expand([NUM_SUBJECTS]))
            rows = dist.Bernoulli(logits=own[:, None] + fixed)
        else:
            offset = spread * numpyro.sample("offset", dist.Normal(jnp.zeros(NUM_SUBJECTS), 1.0))
            logits = (offset[:, None] + level)[..., None] + fixed[:, None]
            rows = mix(dist.Bernoulli(logits=logits).to_event(1))
        numpyro.sample("y", rows, obs=y.reshape(fixed.shape))

    # One compiled function for all chains; NumPyro's own loop would compile again for each.
    def chain(key):
        sampler = MCMC(NUTS(model), num_warmup=500, num_samples=1000, progress_bar=False)
        sampler.run(key)
        return [sampler.get_samples()[name] for name in ("slopes", "spread", "level", "weights")]

    numpyro.enable_validation(False)
    keys, start = jax.random.split(jax.random.key(0), 4), time.perf_counter()
    compiled = jax.jit(lambda keys: jax.lax.map(chain, keys)).lower(keys).compile()
    compiling, start = time.perf_counter() - start, time.perf_counter()
    return *jax.block_until_ready(compiled(keys)), compiling, time.perf_counter() - start


def by_nimble(y, x, ids):
    return run_nimble(y, x, ids, "logistic", 0.0, 3.0, iterations=4000)


SAMPLERS = {
    "dpjax": by_dpjax,
    "NumPyro, centred": partial(by_numpyro, centred=True),
    "NumPyro, non-centred": partial(by_numpyro, centred=False),
    "NIMBLE": by_nimble,
}


def measure(name, seed):
    *draws, compiling, running = SAMPLERS[name](*data(seed))
    slopes, spread, levels, weights = (np.asarray(each, float) for each in draws)
    densities = [np.sum(weights * stats.norm.pdf(at, levels, spread[..., None]), -1) for at in GRID]
    shared = [*np.moveaxis(slopes, -1, 0), spread]
    return {
        "compiling": compiling,
        "running": running,
        "shared": [effective_size(each) for each in shared],
        "density": [effective_size(each) for each in densities],
        "means": [each.mean() for each in shared],
    }


def main(seed=0):
    names = [name for name in SAMPLERS if name != "NIMBLE" or has_nimble()]
    found = {name: in_new_process(__file__, name, seed, num_cores=1) for name in names}
    rates = {}
    for name, each in found.items():
        worst = np.array([min(each["shared"]), min(each["density"])])
        rates[name] = np.r_[worst / each["running"], worst / (each["running"] + each["compiling"])]
        print(
            f"{name}: {each['compiling']:.0f} s to compile and {each['running']:.0f} s to run; "
            f"effective draws {np.round(each['shared'])}, and {worst[1]:.0f} of the density; "
            f"means {np.round(each['means'], 3)}"
        )
    print("A second: worst shared parameter, density, and both with compilation")
    for name, rate in rates.items():
        print(f"{name:20}", rate.round(2))
    print("Times the better peer:", (rates.pop("dpjax") / np.max([*rates.values()], 0)).round(1))


if __name__ == "__main__":
    if len(sys.argv) > 2:
        print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
    else:
        main(*map(int, sys.argv[1:]))
