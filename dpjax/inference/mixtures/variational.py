"""Mean-field inference with sticks (Blei and Jordan 2006), on minibatches (Hoffman et al. 2013)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from dpjax.components.columns import unwrapped
from dpjax.components.subjects import BySubject
from dpjax.core.lanes import when
from dpjax.core.numerics import real
from dpjax.core.problems import Option, Problem
from dpjax.core.pytree import Pytree, require, require_size, static
from dpjax.core.status import Status, flag
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.inference.mixtures.factors.base import (
    MERGE_EVERY,
    Factor,
    Statistics,
    Step,
    factor_for,
    over_parts,
    pooled,
)
from dpjax.inference.mixtures.method import Info, Method
from dpjax.mixture import Mixture
from dpjax.moves.base import needs_conjugate
from dpjax.moves.base_measure import served_by_statistics, update_from_statistics
from dpjax.moves.seeding import seed_labels

_REDRAW_EVERY = 4


class VariationalState(Pytree):
    """The approximate posterior, as each component's expected sufficient statistics.

    Attributes:
        totals: each component's size and then its flattened statistics, shape [K, 1 + S], in
            the order that the weights' factor keeps.
        values: the weights' learned hyperparameters, as point estimates.
        first_batch: the uniforms that choose the batch on which the clusters are found.
        component_values: the components' hyperparameters: one draw, given `totals`.
        weight_statistics: what the weights' factor keeps besides the sizes.
    """

    totals: Array
    values: Values
    first_batch: Array
    sweep: Array
    status: Array
    component_values: Values
    weight_statistics: Statistics

    @property
    def num_clusters(self) -> Array:
        return jnp.sum(self.totals[..., 0] >= 0.5, axis=-1)


class Variational(Method):
    """Fit conjugate components to large data.

    The weights may be `Dirichlet`, `PitmanYor`, other `BetaSticks`, `HierarchicalDirichlet` or
    `ProbitSticks`.

    It first finds the clusters on one batch, starting from `capacity` seeds and merging any pair
    that raises the bound. Natural-gradient steps on fresh batches then refine them. A cluster too
    rare to show in one batch can be missed, and intervals are too narrow where clusters overlap.

    `overflow` is 1 if over half of the components are still in use after the search.

    Args:
        capacity: the truncation level.
        batch_size: the rows in a batch.
        num_steps: by default 9 for each component to search, then ten passes' worth to refine.
    """

    batch_size: int = static(default=4096)
    num_steps: int | None = static(default=None)

    def __post_init__(self) -> None:
        require_size("batch_size", self.batch_size)
        if self.num_steps is not None:
            require_size("num_steps", self.num_steps)
        super().__post_init__()

    def _require_support(self, model: Mixture) -> None:
        super()._require_support(model)
        require([needs_conjugate(self, model)])
        factor_for(model.weights)
        if isinstance(model.components, BySubject):
            raise ValueError(
                Problem("Variational takes no subjects", "use ", Option("method", "blocked"))
            )
        components, _ = unwrapped(model.components)
        if others := components.priors.keys() - served_by_statistics(components):
            raise ValueError(
                Problem(
                    f"Variational cannot learn the components' {min(others)}",
                    "give it a number, or use ",
                    Option("method", "blocked"),
                )
            )

    def _steps_wanted(self, capacity: int, num_rows: int) -> int:
        return self.num_steps or _search_steps(capacity) + max(
            100, 10 * num_rows // self.batch_size
        )

    def _capacity_wanted(self, model: Mixture, num_rows: int) -> int:
        return 32

    def _start(self, key: Array, model: Mixture, rows: Rows) -> VariationalState:
        assert self.capacity is not None
        size = min(self.batch_size, len(rows))
        uniforms = open_uniform(key, (size + self.capacity - 1,))
        batch = rows.subsample(uniforms[:size])
        labels = seed_labels(uniforms[size:], _without_groups(model, batch))
        shares = real(labels == jnp.arange(self.capacity)[:, None])
        shares = shares[jnp.argsort(-shares.sum(1))]
        values, own = model.weights.central_values(), model.components.central_values()
        counted = counted_rows(model.replace(components=model.components.given(own)), batch)
        totals, zero = jnp.matmul(shares, counted, precision="highest"), jnp.int32(0)
        state = VariationalState(totals, values, uniforms[:size], zero, zero, own, {})
        return state.replace(weight_statistics=factor_in(model, state, batch.x).start(shares))

    def _step(
        self, key: Array, state: VariationalState, model: Any, rows: Rows
    ) -> tuple[Any, Info]:
        state, info = refitted(state, model, rows, natural_parameters(model, state))

        def redraw(state: VariationalState) -> VariationalState:
            return with_new_hyperparameters(key, state, model, atom_sampler(model, state)(key))

        if state.component_values:
            state = when(redraws_after(state.sweep, len(state.totals)), redraw, state)
        return state, info


def refitted(
    state: VariationalState, model: Any, rows: Rows, natural: Array
) -> tuple[VariationalState, Info]:
    """A step for all but the components' hyperparameters, given their `natural_parameters`."""
    capacity, model = len(state.totals), as_fitted(model, state)
    age, size = state.sweep - _search_steps(capacity), len(state.first_batch)
    refining = (age >= 0) & (rows.count > size)
    # Each batch takes the next row of every stratum, so that a pass sees all rows about once.
    passes = jnp.where(refining, (age + 1) * (size / rows.count), 0)
    batch = rows.subsample((state.first_batch + passes % 1) % 1)
    counted, factor = counted_rows(model, batch), factor_in(model, state, batch.x)
    shares = factor.shares(jnp.matmul(natural, counted.T, precision="highest")) * batch.mask
    totals = jnp.matmul(shares, counted, precision="highest")
    bound = _log_marginals(model, totals).sum() + special.entr(shares).sum()
    bound += factor.bound(shares)

    may_merge, places = (
        (age < 0) & (state.sweep % MERGE_EVERY == MERGE_EVERY - 1),
        jnp.arange(capacity),
    )
    targets = when(may_merge, lambda _: _best_merge(model, factor, totals, shares), places)
    merges = real(targets == places[:, None])
    # The rate falls so that the result is about an average over the later batches.
    rate = jnp.where(refining, 4 / (4 + jnp.maximum(age, 0)), 1)
    scale = jnp.where(refining, rows.count / batch.count, 1)
    totals = (1 - rate) * state.totals + rate * scale * jnp.matmul(
        merges, totals, precision="highest"
    )
    order = factor.order(totals[:, 0])
    totals, moves = totals[order], merges[order]
    shares = jnp.matmul(moves, shares, precision="highest")
    values, statistics = factor.updated(
        Step(moves, order, shares, totals[:, 0], rate, scale, state.sweep, may_merge)
    )
    finite = jnp.stack([jnp.isfinite(each).all() for each in (totals, *statistics.values())])
    state = state.replace(
        totals=totals,
        values=values,
        weight_statistics=statistics,
        sweep=state.sweep + 1,
        status=state.status | flag(~finite.all(), Status.NUMERICAL),
    )
    crowded = (age >= 0) & (2 * state.num_clusters > capacity)
    return state, Info(state.num_clusters, crowded.astype(jnp.int32), bound)


def redraws_after(num_steps: Any, capacity: int) -> Any:
    """Whether the hyperparameters are drawn after so many steps. Settled clusters need it less."""
    return (num_steps <= _search_steps(capacity)) | (num_steps % _REDRAW_EVERY == 0)


def atom_sampler(model: Any, state: VariationalState) -> Callable[[Array], Any]:
    """A function from a key to an atom for each component."""
    components = as_fitted(model, state).components
    posteriors = jax.vmap(lambda own: components.posterior(components.unpack_statistics(own)))(
        state.totals
    )
    sample = jax.vmap(components.sample_posterior)
    return lambda key: sample(jax.random.split(key, len(state.totals)), posteriors)


def with_new_hyperparameters(
    key: Array, state: VariationalState, model: Any, atoms: Any
) -> VariationalState:
    """The `atoms` may have been drawn with the same key, whose first splits are left to them."""
    key = jax.random.fold_in(key, np.uint32(2**31))
    components, values, sizes = model.components, state.component_values, state.totals[:, 0]
    statistics = jax.vmap(components.given(values).unpack_statistics)(state.totals)
    values, statistics, _ = update_from_statistics(
        components, key, values, atoms, statistics, None, sizes >= 0.5
    )
    totals = jax.vmap(components.pack_statistics)(sizes, statistics)
    status = state.status | flag(~jnp.isfinite(totals).all(), Status.NUMERICAL)
    return state.replace(totals=totals, component_values=values, status=status)


def as_fitted(model: Any, state: VariationalState) -> Any:
    """The model with the state's hyperparameters in its components."""
    return model.replace(components=model.components.given(state.component_values))


def factor_in(model: Any, state: VariationalState, x: Any) -> Factor:
    """The state's approximation to the weights, for a batch with these covariates."""
    kind = factor_for(model.weights)
    return kind(model.weights, state.values, state.totals[:, 0], state.weight_statistics, x)


def natural_parameters(model: Any, state: VariationalState) -> Array:
    """Shape [K, 1 + S]; their product with a row's statistics is its expected log likelihood.

    The marginal likelihood is the posterior's log normalizer, so its gradient is the expected
    natural parameter, and one derivative serves every kind of component.
    """
    model = as_fitted(model, state)
    return jax.grad(lambda totals: _log_marginals(model, totals).sum())(state.totals)


def counted_rows(model: Any, rows: Rows) -> Array:
    return jax.vmap(model.components.row_statistics)(rows.y, rows.x)


def _search_steps(capacity: int) -> int:
    return 3 * MERGE_EVERY * capacity


def _without_groups(model: Any, rows: Rows) -> Rows:
    """With zeros for any group codes, which say nothing of how near two rows are."""
    if (column := model.weights.group_column) is None:
        return rows
    return rows.replace(x=rows.x.reshape(len(rows), -1).at[:, column].set(0))


def _log_marginals(model: Any, totals: Array) -> Array:
    components = model.components
    return jax.vmap(components.log_marginal)(jax.vmap(components.unpack_statistics)(totals))


def _best_merge(model: Any, factor: Factor, totals: Array, shares: Array) -> Array:
    """Where each component's rows go [K], if the pair that most raises the bound is merged.

    The merge is Hughes and Sudderth's (2013). Each component's candidates are the four that it
    shares most rows with, which keeps the cost linear.
    """
    capacity, indices, sizes = len(totals), jnp.arange(len(totals)), totals[:, 0]
    overlaps = jnp.matmul(shares, shares.T, precision="highest") / (sizes + 1)
    _, partners = jax.lax.top_k(
        jnp.where(indices[:, None] == indices, -1, overlaps), min(4, capacity - 1)
    )
    # Each component is also paired with itself, which gives the unmerged terms from the same code.
    first = jnp.concatenate([indices, jnp.repeat(indices, partners.shape[1])])
    second = jnp.concatenate([indices, partners.ravel()])
    terms = _log_marginals(model, pooled(totals, first, second))
    terms += special.entr(pooled(shares, first, second)).sum(1)
    gains = over_parts(terms, first, second) + factor.merge_gains(shares, first, second)
    in_use = (first != second) & (jnp.minimum(sizes[first], sizes[second]) > 1e-3)
    gains = jnp.where(in_use, gains, -jnp.inf)
    best = jnp.argmax(gains)
    one, other = first[best], second[best]
    larger = jnp.where(sizes[one] >= sizes[other], one, other)
    return jnp.where((gains.max() > 0) & (indices == one + other - larger), larger, indices)
