"""dpjax with ArviZ, NumPyro, BlackJAX and optax. Each library is imported only when it is used."""

from dpjax.interop.bridging import to_numpyro
from dpjax.interop.density import LogDensity, log_density
from dpjax.interop.export import to_arviz
from dpjax.interop.sticks import numpyro_log_weights

__all__ = ["LogDensity", "log_density", "numpyro_log_weights", "to_arviz", "to_numpyro"]
