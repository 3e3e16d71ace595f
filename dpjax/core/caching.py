"""Keep compiled programs on disk, for the next process."""

import os

import jax
from jax.experimental.compilation_cache import compilation_cache


def use_compilation_cache(folder: str | os.PathLike[str] | None = None) -> str:
    """Save each program that JAX compiles from now on, and load those that are already saved.

    The files are run as code, so only you should be able to write to the folder. It is safe to
    delete.

    Args:
        folder: by default JAX's own, if one is set, and otherwise `dpjax` in the user's cache.

    Returns:
        The folder.
    """
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    present = jax.config.values["jax_compilation_cache_dir"]
    chosen = os.path.expanduser(folder or present or os.path.join(home, "dpjax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    if chosen != present:
        jax.config.update("jax_compilation_cache_dir", chosen)
        # JAX looks for a cache once, at its first compilation.
        compilation_cache.reset_cache()
    return chosen
