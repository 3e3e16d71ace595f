"""Where the experiments write, and how they set JAX up."""

from pathlib import Path

import jax

OUTPUT = Path(__file__).parent / "output"


def set_up(float64: bool = True) -> None:
    """Choose the precision, use a compilation cache, and make the output folder."""
    jax.config.update("jax_enable_x64", float64)
    jax.config.update("jax_compilation_cache_dir", str(OUTPUT.parent.parent / ".cache" / "jax"))
    OUTPUT.mkdir(exist_ok=True)


def save_figure(figure, name: str) -> None:
    figure.savefig(OUTPUT / name, dpi=110)
    print(f"wrote {OUTPUT / name}")


def save_text(text: str, name: str) -> None:
    (OUTPUT / name).write_text(text + "\n", encoding="utf-8")
    print(f"wrote {OUTPUT / name}")
