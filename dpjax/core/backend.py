"""The kind of machine that a program is for."""

import jax

DEVICE_ENTRIES = 2**24
"""The size of one chain's temporary arrays on an accelerator: enough to keep it busy."""


def on_cpu() -> bool:
    """A CPU wants blocks that stay in cache, and an accelerator a few large steps."""
    chosen = jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen) == "cpu"
