"""Truncated stick weights as a function of their logits, which keep their digits in float32."""

import jax
from jax import Array

from dpjax.core.promotion import promoting
from dpjax.core.pytree import require_size
from dpjax.core.sticks import log_stick_weights
from dpjax.weights.beta_sticks import BetaSticks


@promoting
def numpyro_log_weights(name: str, weights: BetaSticks, capacity: int) -> Array:
    """Inside a NumPyro model, log weights [capacity]; the last is all that the others leave.

    The sample site `name` holds the logits [capacity - 1] of the sticks. The hyperparameters of
    `weights` may be NumPyro samples.

    Args:
        name: of the sample site.
        weights: `Dirichlet` or `PitmanYor`, with no priors on their hyperparameters.
        capacity: the truncation level, at least 2.
    """
    try:
        import numpyro
    except ImportError as error:
        raise ImportError("numpyro_log_weights needs NumPyro; run pip install numpyro") from error
    from dpjax.interop.logit_beta import LogitBeta

    require_sticks(weights)
    if weights.priors:
        learned = next(iter(weights.priors))
        raise ValueError(f"draw {learned} with numpyro.sample, and give the weights its value")
    shapes = weights.stick_parameters(require_size("capacity", capacity, low=2) - 1)
    return log_weights_of(numpyro.sample(name, LogitBeta(*shapes).to_event(1)))


def require_sticks(weights: object) -> None:
    if not isinstance(weights, BetaSticks):
        raise TypeError(
            "this needs independent sticks, so weights.Dirichlet, PitmanYor or BetaSticks; "
            f"got {type(weights).__name__}"
        )


def log_weights_of(logits: Array) -> Array:
    """Log weights [..., K + 1] from the logits [..., K] of the sticks."""
    each = jax.numpy.vectorize(log_stick_weights, signature="(k),(k)->(m)")
    return each(jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits))
