"""The time and memory to fit and impute a table of 20 mixed columns, a tenth of its cells empty.

Each size runs in a process of its own, so its time includes compilation.
"""

import resource
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd

import dpjax as dp


def simulated(count):
    """Eight clusters: ten correlated numbers, two counts, two ordinals and six categories."""
    random = np.random.default_rng(0)
    centres, loadings = random.normal(size=(8, 14)), random.normal(size=(8, 14, 3)) / 2
    shares = [random.dirichlet(np.ones(size) / 2, 8) for size in (2, 2, 4, 6, 12, 40)]
    labels = random.choice(8, count, p=np.arange(1, 9) / 36)
    latent = np.einsum("ndf,nf->nd", loadings[labels], random.normal(size=(count, 3)))
    latent += centres[labels] + random.normal(size=latent.shape) / 2
    columns = [*latent.T[:6], *np.exp(latent.T[6:9]), 1 / (1 + np.exp(latent[:, 9]))]
    columns += [
        *random.poisson(np.exp(latent.T[10:12] / 2)),
        *np.clip(latent.T[12:] + 3, 1, 5) // 1,
    ]
    for each in shares:
        codes = (each[labels].cumsum(1) < random.random((count, 1))).sum(1)
        columns.append(np.char.add("level ", codes.astype(str)))
    return pd.DataFrame({f"c{place}": column for place, column in enumerate(columns)})


def run(count):
    warnings.simplefilter("ignore", dp.ConvergenceWarning)
    whole = simulated(count)
    gaps = np.random.default_rng(1).random(whole.shape) < 0.1
    table, start = whole.mask(gaps), time.perf_counter()
    fit = dp.fit(0, table)
    middle, filled, end = time.perf_counter(), fit.impute(table), time.perf_counter()
    error = (filled.c0 - whole.c0).abs().sum()
    error /= (whole.c0 - table.c0.median())[gaps[:, 0]].abs().sum()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{count:,} rows: fit {middle - start:.0f} s, impute {end - middle:.0f} s, peak "
        f"{peak:.1f} GB; {fit.num_clusters.mean():.0f} clusters, error {error:.2f} of the median's"
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        run(int(sys.argv[1]))
    else:
        for size in 10_000, 100_000:
            subprocess.run([sys.executable, __file__, str(size)], check=True)
