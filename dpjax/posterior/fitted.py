"""What every result of `infer` offers."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from dpjax.core.pytree import Pytree, is_concrete, over_replications
from dpjax.distributions.learnable import Values
from dpjax.posterior.diagnostics import Diagnostics, hyperparameter_traces, require_one_known


class Fitted(Pytree):
    """The base of every kind of fit.

    Attributes:
        model: as it was given to `infer`.
        method: the one that made the fit, with its final truncation level.
        values: the draws [chains, draws, ...] of each learned hyperparameter, by name.
        status: failure flags; see `dpjax.check`.
    """

    # Each kind has these as fields or as properties, and its fields' order is its own.
    if TYPE_CHECKING:

        @property
        def model(self) -> Any: ...
        @property
        def method(self) -> Any: ...
        @property
        def values(self) -> Values: ...
        @property
        def status(self) -> Array: ...

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A dataclass's own would print every draw.
        cls.__repr__ = Fitted.__repr__  # type: ignore[method-assign]

    @over_replications
    def traces(self) -> dict[str, Any]:
        """The quantities to watch, which do not depend on how the clusters are numbered.

        Returns:
            Arrays [chains, draws] by name: the fit's main count first, and each entry of each
            hyperparameter among the rest. A fit that has no draws has none.
        """
        counts = {
            name: np.asarray(trace) if is_concrete(trace) else trace
            for name, trace in self._own_traces().items()
        }
        return counts | self._value_traces()

    @over_replications
    def diagnostics(self) -> Diagnostics:
        """The mean, spread, R-hat and effective sample size of each of the `traces`."""
        return Diagnostics._of(self.traces())

    def summary(self) -> str:
        """The model, the method and the sizes, then a table of the `diagnostics`."""
        require_one_known(self)
        found = self.diagnostics()
        table = ["", *found._table(self._has_chains)] if found.mean else []
        return "\n".join(self._heading() + table)

    def __repr__(self) -> str:
        kind, method = type(self).__name__, type(self.method).__name__
        return f"<{kind} of {self._extent} by {method}; see .summary()>"

    @property
    def _has_chains(self) -> bool:
        """Whether Markov chains made the draws, so that their mixing is in question."""
        return True

    @property
    def _convergence_warning(self) -> str:
        """What `infer` and `extend` warn of; empty if all is well."""
        return self.diagnostics().trouble if self._has_chains else ""

    @property
    def _extent(self) -> str:
        shape = np.shape(next(iter(self._own_traces().values())))
        return f"{' x '.join(map(str, shape))} draws"

    def _own_traces(self) -> dict[str, Any]:
        """The `traces` other than hyperparameters."""
        return {}

    def _value_traces(self) -> dict[str, Any]:
        return hyperparameter_traces(self.values)

    def _heading(self) -> list[str]:
        """The lines of the `summary` above its table."""
        raise NotImplementedError
