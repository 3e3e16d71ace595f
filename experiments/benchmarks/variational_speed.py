"""The variational method against scikit-learn's on 100,000 x 2, each in a new process."""

import json
import sys
import time
import warnings

import numpy as np
from _clusters import three_clusters
from _timing import in_new_process


def ours(train, test):
    import jax

    import dpjax as dp

    jax.config.update("jax_enable_compilation_cache", False)
    infer, preset = dp.infer, dp.presets.dirichlet_mixture
    start = time.perf_counter()
    fit = jax.block_until_ready(
        infer(jax.random.key(0), preset(train), train, method="variational")
    )
    seconds = time.perf_counter() - start
    return seconds, np.asarray(fit.log_prob(test), float).mean(), fit.num_clusters[0, 0]


def theirs(train, test):
    from sklearn.mixture import BayesianGaussianMixture

    warnings.simplefilter("ignore")
    start = time.perf_counter()
    fit = BayesianGaussianMixture(n_components=20, random_state=0).fit(train)
    seconds = time.perf_counter() - start
    return seconds, fit.score(test), len(np.unique(fit.predict(train)))


if sys.argv[1:]:
    contender = ours if sys.argv[1] == "dpjax" else theirs
    print(
        json.dumps(
            [
                float(v)
                for v in contender(three_clusters(10**5, 2), three_clusters(20_000, 2, seed=1))
            ]
        )
    )
else:
    rounds = [
        {name: in_new_process(__file__, name) for name in ("dpjax", "sklearn")} for _ in range(3)
    ]
    for name in "dpjax", "sklearn":
        seconds, density, clusters = np.median([each[name] for each in rounds], axis=0)
        print(
            f"{name}: {seconds:.1f} s, held-out log density {density:.4f}, {clusters:.0f} clusters"
        )
    speed = np.median([each["sklearn"][0] / each["dpjax"][0] for each in rounds])
    print(f"dpjax is {speed:.1f} times as fast, compilation included")
