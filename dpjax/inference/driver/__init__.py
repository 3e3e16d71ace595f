"""The one driver of every Markov chain. A kind of chain is a `Kernel`."""

from dpjax.inference.driver.kernel import TOO_SHARP, Chains, Kernel, Layout, next_capacity
from dpjax.inference.driver.running import extend_chains, run_chains

__all__ = [
    "TOO_SHARP",
    "Chains",
    "Kernel",
    "Layout",
    "extend_chains",
    "next_capacity",
    "run_chains",
]
