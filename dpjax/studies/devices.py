"""Make the CPU's cores available to `replicate`."""

import os

import jax


def use_all_cores() -> int:
    """Give JAX one CPU device for each core that this process may use, and return their number.

    Call it before any array is made. An accelerator, if there is one, stays the default.
    """
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    try:
        jax.config.update("jax_num_cpu_devices", count)
    except RuntimeError:
        if len(jax.local_devices(backend="cpu")) != count:
            raise RuntimeError(
                "JAX has already started; call dpjax.use_all_cores() straight after the imports, "
                f"or set JAX_NUM_CPU_DEVICES={count} in the environment"
            ) from None
    return count
