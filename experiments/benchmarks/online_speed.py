"""An online mixture's CPU time a sample and its state's size, from 1e5 to 1e7 samples."""

import time

import jax
from _clusters import three_clusters

import dpjax as dp

online = dp.OnlineMixture(dp.presets.dirichlet_mixture(three_clusters(1000, 2)))
state, new = online.init(), three_clusters(20_000, 2, seed=1000)
online.track_from(0, three_clusters(10**5, 2).reshape(100, 1000, 2))
for part in range(1, 101):
    batches, start = three_clusters(10**5, 2, seed=part).reshape(100, 1000, 2), time.process_time()
    path = online.track_from(0, batches, state=state)
    state = jax.block_until_ready(path.state)
    if part in (1, 10, 100):
        seconds = time.process_time() - start
        print(
            f"Up to {part * 10**5:,} samples, the last 1e5: {10 * seconds:.1f} "
            f"µs a sample, {sum(leaf.nbytes for leaf in jax.tree.leaves(state)):,} bytes, "
            f"{path.num_clusters[-1]} clusters, held-out {path.posterior.log_prob(new).mean():.4f}"
        )
