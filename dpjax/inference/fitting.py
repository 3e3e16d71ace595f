"""Where each kind of model registers the functions behind `infer` and `extend`."""

import dataclasses
import functools
import os
from typing import Any

from jax import Array

from dpjax.core.pytree import require_size

_LEAST = {"num_chains": 1, "num_warmup": 0, "num_draws": 1, "thin": 1}


@dataclasses.dataclass(frozen=True)
class Options:
    """The optional arguments of `infer`; each is None if the user left it out."""

    num_chains: int | None = None
    num_warmup: int | None = None
    num_draws: int | None = None
    thin: int | None = None
    method: Any = None
    mask: Any = None
    progress: bool | None = None
    checkpoint: str | os.PathLike[str] | None = None
    subjects: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise TypeError(f"checkpoint must be a file's name; got {self.checkpoint!r}")

    def refuse_checkpoint(self, method: Any) -> None:
        """For a method that is no Markov chain."""
        if self.checkpoint is not None:
            raise ValueError(
                f"checkpoint= is for Markov chains, and {type(method).__name__} is not one; drop "
                "it, and keep the finished fit with dpjax.save"
            )

    @property
    def leave_length_open(self) -> bool:
        return self.num_warmup is self.num_draws is self.thin is None

    def sizes(
        self, num_chains: int, num_warmup: int, num_draws: int, thin: int = 1
    ) -> tuple[int, ...]:
        """The four sizes in this order, checked; the arguments are the model's own defaults."""
        defaults = num_chains, num_warmup, num_draws, thin
        return tuple(
            require_size(name, default if (given := getattr(self, name)) is None else given, least)
            for (name, least), default in zip(_LEAST.items(), defaults, strict=True)
        )


@functools.singledispatch
def fit_model(model: Any, key: Array, y: Any, x: Any, options: Options) -> Any:
    """Fit a model. A new kind joins `infer` by `@fit_model.register(Kind)` on such a function."""
    raise TypeError(
        "the model must be a dpjax.Mixture or another of dpjax's models, such as one from "
        f"dpjax.presets; got {type(model).__name__}"
    )


@functools.singledispatch
def extend_fit(fit: Any, num_draws: int, options: Options) -> Any:
    """Lengthen a fit's chains. A kind of fit joins `extend` by `@extend_fit.register(Kind)`."""
    raise ValueError(f"extend cannot continue a {type(fit).__name__}; it takes a result of infer")
