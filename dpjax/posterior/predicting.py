"""A fit's predictions, in the user's units."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dpjax.components.program.marginal import Marginal
from dpjax.core.arguments import read_level, read_values
from dpjax.core.keys import read_key
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, as_real, is_concrete, over_replications, require, require_size
from dpjax.data.reading import (
    as_column,
    as_new_covariates,
    as_responses,
    in_order,
    read_covariates,
    read_rows,
)
from dpjax.data.rows import Rows
from dpjax.data.units import as_numbers
from dpjax.mixture import Mixture
from dpjax.posterior import prediction
from dpjax.posterior.draws import Draws

INTEGRATED_DRAWS = 500

NO_MASK: Any = object()
"""In place of a mask, for a method that has no such argument to advise."""


class Predicting(Pytree):
    """The posterior predictive of a new row, and pointwise credible bands for the unknown F.

    Arguments hold rows as in `infer`. A single row of `y` or `x` may come without its leading axis,
    and then serves for all the rows of the other. For vector data, CDFs and quantiles are those of
    each coordinate by itself.
    """

    model: Mixture
    rows: Rows
    draws: Draws

    _describes_rows: ClassVar[bool] = True
    """Whether `rows` are data from the distribution that is predicted."""

    @over_replications
    def log_prob(self, y: Any, x: Any = None, *, mask: Any = None) -> Array:
        """The log predictive density or mass of each row.

        Args:
            y: shape [rows, ...], or one row.
            x: likewise, if the model has covariates.
            mask: as for `infer`. A masked row gets 0.

        Returns:
            Shape [rows], or [] if y and x are single rows.
        """
        return jax.device_put(self._on_rows(self._log_predictive, y, x, mask))

    def density(self, y: Any, x: Any = None) -> Any:
        """The predictive density or mass [rows], with `y` and `x` as for `log_prob`."""
        return _exp(self._log_density(y, x))

    @over_replications
    def _log_density(self, y: Any, x: Any) -> Array:
        return jax.device_put(self._on_rows(self._log_predictive, y, x, NO_MASK))

    @over_replications
    def density_interval(self, y: Any, x: Any = None, level: ArrayLike = 0.95) -> tuple[Any, Any]:
        """(low, high), each shaped as `density`, that hold F's density with probability `level`."""
        given, level = (self._bare, self._predictive_draws), read_level(level)
        ends = _exp(
            self._on_rows(
                lambda *row: prediction.log_prob_interval(*given, *row, level), y, x, NO_MASK
            )
        )
        return ends[..., 0], ends[..., 1]

    @over_replications
    def cdf(self, y: ArrayLike, x: Any = None) -> Array:
        """The predictive P(Y <= y); for vectors, of each coordinate by itself.

        Args:
            y: in any shape, which for vectors ends in D.
            x: if the model has covariates, one row for all the values, or one for each.

        Returns:
            The shape of y; for a single y and several rows of x, with those rows first.
        """
        return self._cdf(y, x, None)

    @over_replications
    def cdf_interval(
        self, y: ArrayLike, x: Any = None, level: ArrayLike = 0.95
    ) -> tuple[Array, Array]:
        """(low, high), each shaped as `cdf`, that hold F(y) with probability `level`."""
        low, high = self._cdf(y, x, read_level(level))
        return low, high

    def exceedance(self, y: ArrayLike, x: Any = None) -> Array:
        """The predictive P(Y > y), with the arguments and the shape of `cdf`."""
        return 1 - self.cdf(y, x)

    def exceedance_interval(
        self, y: ArrayLike, x: Any = None, level: ArrayLike = 0.95
    ) -> tuple[Array, Array]:
        """(low, high), each shaped as `cdf`, that hold 1 - F(y) with probability `level`."""
        low, high = self.cdf_interval(y, x, level)
        return 1 - high, 1 - low

    @over_replications
    def mean(self, x: Any = None) -> Any:
        """The predictive mean, shaped as a row of y; with `x` [rows, ...], one for each row."""
        x, places = self._covariates(x)
        means = prediction.mean(self._bare, self._predictive_draws, x, None)
        return self._outward(means if x is None or places else means[0])

    @over_replications
    def mean_interval(self, x: Any = None, level: ArrayLike = 0.95) -> tuple[Any, Any]:
        """(low, high), each shaped as `mean`, that hold F's mean with probability `level`."""
        x, places = self._covariates(x)
        ends = prediction.mean(self._bare, self._predictive_draws, x, read_level(level))
        low, high = self._outward(ends if x is None or places else ends[:, 0])
        return low, high

    @over_replications
    def quantile(self, probabilities: ArrayLike, x: Any = None) -> Any:
        """The predictive quantiles; for vectors, of each coordinate by itself.

        Args:
            probabilities: strictly between 0 and 1, in any shape.
            x: one row or several, if the model has covariates.

        Returns:
            Shape [rows of x, probabilities, coordinates], without the axes that do not apply.
        """
        return self._quantile(probabilities, x, None)

    @over_replications
    def quantile_interval(
        self, probabilities: ArrayLike, x: Any = None, level: ArrayLike = 0.95
    ) -> tuple[Any, Any]:
        """(low, high), each shaped as `quantile`, that hold F's with probability `level`."""
        low, high = self._quantile(probabilities, x, read_level(level))
        return low, high

    @over_replications
    def sample(self, key: Array, sample_shape: int | tuple[int, ...] = (), x: Any = None) -> Any:
        """Independent new rows from the predictive.

        Args:
            key: a JAX key, or an integer seed.
            sample_shape: how many to draw along each leading axis.
            x: one row or several, if the model has covariates.

        Returns:
            Shape [*sample_shape, rows of x, ...], without the axes that do not apply.
        """
        shape = (sample_shape,) if isinstance(sample_shape, int) else tuple(sample_shape)
        x, places = self._covariates(x)
        count = require_size("the number of samples", int(np.prod(shape + places)))
        tiled = jax.tree.map(
            lambda leaf: jnp.tile(leaf, (count // len(leaf),) + (1,) * (leaf.ndim - 1)), x
        )
        values = prediction.sample(self._bare, self._predictive_draws, read_key(key), tiled, count)
        return self._outward(
            jax.tree.map(lambda leaf: leaf.reshape(shape + places + leaf.shape[1:]), values)
        )

    @property
    def _bare(self) -> Mixture:
        return self.model._for_compiling(self.rows.x, self.rows.y)

    @property
    def _predictive_draws(self) -> Draws:
        """Fewer of them, if each needs an integral over a new subject's parameters."""
        if not isinstance(self._bare.components, Marginal):
            return self.draws
        step = -(-self.draws.overflow.size // INTEGRATED_DRAWS)
        return jax.tree.map(lambda leaf: leaf[:, ::step], self.draws)

    def _new_rows(self, y: Any, x: Any, mask: Any) -> tuple[Rows, Array, bool]:
        """New rows in the model's units, their status, and whether one came without its axis."""
        takes_mask = mask is not NO_MASK
        y, x, mask = in_order(self.model, y, self._keyed(x), mask if takes_mask else None)
        y = _as_fitted(as_responses(self.model, y), self.rows.y)
        x = _as_fitted(as_new_covariates(self.model, x, mask), self.rows.x)
        structure: Any = jax.tree.structure((y, x))
        if structure != jax.tree.structure((self.rows.y, self.rows.x)):
            raise ValueError(
                "y and x must have the structure that was fitted; x is needed only if it had one"
            )
        lone_y, lone_x = _is_one_row(y, self.rows.y), _is_one_row(x, self.rows.x)
        single = lone_y and (lone_x or x is None)
        fitted = [leaf.shape[1:] for leaf in jax.tree.leaves((self.rows.y, self.rows.x))]
        counts = (1,) if single else np.shape(jax.tree.leaves(x if lone_y else y)[0])
        if not counts:
            raise ValueError(f"the arrays of a row must have the shapes {fitted}; got a number")
        if lone_y:
            is_own = single or np.shape(mask)[:1] != counts[:1]
            y, mask = _repeated(y, counts[0]), _repeated(mask, counts[0]) if is_own else mask
        x = _repeated(x, counts[0]) if lone_x else x
        rows, status = read_rows(self.model, y, x, mask, takes_mask=takes_mask)
        given = [leaf.shape[1:] for leaf in jax.tree.leaves((rows.y, rows.x))]
        if given != fitted:
            raise ValueError(f"the arrays of a row must have the shapes {fitted}; got {given}")
        return rows, status, single

    def _log_predictive(self, y: Any, x: Any) -> Array:
        """Of rows in the model's units."""
        return prediction.log_prob(self._bare, self._predictive_draws, y, x)

    def _on_rows(self, log_density: Callable[..., Array], y: Any, x: Any, mask: Any) -> Array:
        rows, status, single = self._new_rows(y, x, mask)
        values = log_density(rows.y, rows.x)
        xp: Any = np if is_concrete(values, self.model) else jnp
        values = xp.asarray(values).T
        if self.model.units is not None:
            values = values - self.model.units._log_volume(rows.y)
        values = xp.where(xp.asarray(status) == 0, xp.where(rows.mask, values, 0), xp.nan).T
        return values[0] if single else values

    def _cdf(self, y: Any, x: Any, level: Any) -> Array:
        """With a level, the two ends are on a leading axis."""
        ordered = in_order(self.model, y, x)[0]
        values = read_values(as_numbers(self.model.units, ordered))
        # Without labels, y may have any shape, and the result has the same.
        y = values if ordered is y else _as_fitted(values, self.rows.y)
        shape = self._bare.components.row_shape or ()
        if shape and np.shape(y)[-1:] != shape:
            raise ValueError(f"y must have the shape [..., {shape[0]}]; got {list(np.shape(y))}")
        flat = real(y if self.model.units is None else self.model.units.inward(y)).reshape(
            -1, *shape
        )
        x, places = self._covariates(x)
        if places and np.shape(y) == shape:
            y = np.broadcast_to(0, places + shape)
            flat = jnp.broadcast_to(flat, y.shape)
        if not places:
            x = jax.tree.map(lambda leaf: jnp.repeat(leaf, len(flat), axis=0), x)
        if places and places != flat.shape[:1]:
            raise ValueError(f"y has {len(flat)} rows and x has {places[0]}; they need as many")
        values = prediction.cdf(self._bare, self._predictive_draws, flat, x, level)
        if level is None:
            return values.reshape(np.shape(y))
        return jnp.moveaxis(values, 1, 0).reshape(2, *np.shape(y))

    def _quantile(self, probabilities: Any, x: Any, level: Any) -> Any:
        """With a level, the two ends are on a leading axis."""
        wanted = as_real(probabilities, "probabilities")
        require([((wanted > 0) & (wanted < 1), "probabilities must lie strictly between 0 and 1")])
        x, places = self._covariates(x)
        flat = jnp.tile(real(wanted).ravel(), places or 1)
        x = jax.tree.map(lambda leaf: jnp.repeat(leaf, np.size(wanted), axis=0), x)
        values = prediction.quantile(self._bare, self._predictive_draws, flat, x, level)
        shape = places + np.shape(wanted) + (self._bare.components.row_shape or ())
        if level is None:
            return self._outward(values.reshape(shape))
        return self._outward(jnp.moveaxis(values, 1, 0).reshape(2, *shape))

    def _covariates(self, x: Any) -> tuple[Any, tuple[int, ...]]:
        """x with an axis of rows; and (its rows,), or () if it came with no such axis."""
        x = in_order(self.model, None, self._keyed(x))[1]
        x = _as_fitted(as_new_covariates(self.model, x), self.rows.x)
        lone = _is_one_row(x, self.rows.x)
        x = _repeated(x, 1) if lone else x
        fitted = [leaf.shape[1:] for leaf in jax.tree.leaves(self.rows.x)]
        leaves = jax.tree.leaves(x)
        if [np.shape(leaf)[1:] for leaf in leaves] != fitted or not all(map(np.ndim, leaves)):
            raise ValueError(
                f"x must hold rows of shape {fitted}, as fitted; got {jax.tree.map(np.shape, x)}"
                if fitted
                else "this model takes no x"
            )
        return read_covariates(self.model, x), tuple(len(leaf) for leaf in leaves[:1] if not lone)

    def _keyed(self, x: Any) -> Any:
        """If a dict was fitted, those of its entries from a dict or a table."""
        if not isinstance(self.rows.x, dict) or not hasattr(x, "keys"):
            return x
        if missing := [name for name in self.rows.x if name not in x]:
            raise ValueError(f"x lacks {missing[0]!r}; it was fitted with {list(self.rows.x)}")
        return {name: x[name] for name in self.rows.x}

    def _outward(self, values: Any) -> Any:
        return values if self.model.units is None else self.model.units.outward(values)


class Predictions(Predicting):
    """A fit's predictions for something other than its own new rows."""

    status: Array

    _is_saved: ClassVar = False


def _exp(values: Any) -> Any:
    """In float64 if the values are known, since a density in small units can overflow float32."""
    return np.exp(np.asarray(values, np.float64)) if is_concrete(values) else jnp.exp(values)


def _as_fitted(values: Any, fitted: Any) -> Any:
    """A table of one column as a vector, if that is what was fitted."""
    return as_column(values) if getattr(fitted, "ndim", 0) == 1 else values


def _is_one_row(values: Any, fitted: Any) -> bool:
    pairs = zip(jax.tree.leaves(values)[:1], jax.tree.leaves(fitted), strict=False)
    return any(np.shape(value) == rows.shape[1:] for value, rows in pairs)


def _repeated(row: Any, count: int) -> Any:
    def repeat(leaf: Any) -> Any:
        xp: Any = np if is_concrete(leaf) else jnp
        return xp.broadcast_to(xp.asarray(leaf), (count, *np.shape(leaf)))

    return jax.tree.map(repeat, row, is_leaf=lambda node: isinstance(node, list))
