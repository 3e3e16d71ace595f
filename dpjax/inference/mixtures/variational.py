"""Mean-field inference with sticks (Blei and Jordan 2006), on minibatches (Hoffman et al. 2013)."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from dpjax.components.columns import unwrapped
from dpjax.components.statistics import posterior_atoms
from dpjax.components.subjects import BySubject
from dpjax.core.lanes import when
from dpjax.core.numerics import real
from dpjax.core.problems import Option, Problem
from dpjax.core.pytree import Pytree, require, require_size, static
from dpjax.core.special import log_rising
from dpjax.core.status import Status, flag
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.inference.mixtures.method import Info, Method
from dpjax.mixture import Mixture
from dpjax.moves.base import needs_conjugate
from dpjax.moves.base_measure import served_by_statistics, update_from_statistics
from dpjax.moves.for_weights.beta_sticks import stick_counts
from dpjax.moves.seeding import seed_labels
from dpjax.moves.weight_update import log_stick_likelihood
from dpjax.weights import BetaSticks

_MERGE_EVERY, _REDRAW_EVERY = 3, 4


class VariationalState(Pytree):
    """The approximate posterior, as each component's expected sufficient statistics.

    Attributes:
        totals: each component's size and then its flattened statistics, shape [K, 1 + S], largest
            first.
        values: the weights' learned hyperparameters, as point estimates.
        first_batch: the uniforms that choose the batch on which the clusters are found.
        component_values: the components' hyperparameters: one draw, given `totals`.
    """

    totals: Array
    values: Values
    first_batch: Array
    sweep: Array
    status: Array
    component_values: Values

    @property
    def num_clusters(self) -> Array:
        return jnp.sum(self.totals[..., 0] >= 0.5, axis=-1)


class Variational(Method):
    """Fit conjugate components to large data, under Dirichlet, Pitman-Yor or other Beta sticks.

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
        if not isinstance(model.weights, BetaSticks):
            raise ValueError(
                Problem(
                    "Variational needs Dirichlet, PitmanYor or BetaSticks weights",
                    "use ",
                    Option("method", "blocked"),
                )
            )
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
        shares = seed_labels(uniforms[size:], batch) == jnp.arange(self.capacity)[:, None]
        values, own = model.weights.central_values(), model.components.central_values()
        counted = counted_rows(model.replace(components=model.components.given(own)), batch)
        totals = _sorted(jnp.matmul(real(shares), counted, precision="highest"))
        return VariationalState(totals, values, uniforms[:size], jnp.int32(0), jnp.int32(0), own)

    def _step(
        self, key: Array, state: VariationalState, model: Any, rows: Rows
    ) -> tuple[Any, Info]:
        state, info = self._refitted(key, state, model, rows)
        if state.component_values:
            due = redraws_after(state.sweep, len(state.totals))
            state = when(due, lambda old: with_new_hyperparameters(key, old, model), state)
        return state, info

    def _refitted(
        self, key: Array, state: VariationalState, model: Any, rows: Rows
    ) -> tuple[Any, Info]:
        """A step for all but the components' hyperparameters."""
        capacity, model = len(state.totals), as_fitted(model, state)
        age = state.sweep - _search_steps(capacity)
        refining = (age >= 0) & (rows.count > len(state.first_batch))
        fresh = open_uniform(key, state.first_batch.shape)
        batch = rows.subsample(jnp.where(refining, fresh, state.first_batch))
        counted = counted_rows(model, batch)
        log_joint = log_expected(model, state, counted)
        shares = jax.nn.softmax(log_joint, axis=0) * batch.mask
        totals = jnp.matmul(shares, counted, precision="highest")
        urn = model.weights.given(state.values)
        bound = _log_evidence(model, urn, totals) + special.entr(shares).sum()

        due = (age < 0) & (state.sweep % _MERGE_EVERY == _MERGE_EVERY - 1)
        totals = when(due, lambda totals: _best_merge(model, urn, totals, shares), totals)
        # The rate falls so that the result is about an average over the later batches.
        rate = jnp.where(refining, 4 / (4 + jnp.maximum(age, 0)), 1)
        scale = jnp.where(refining, rows.count / batch.count, 1)
        totals = _sorted((1 - rate) * state.totals + rate * scale * totals)

        def log_likelihood(part: BetaSticks) -> Array:
            counts = stick_counts(totals[:, 0])
            return log_stick_likelihood(*part.stick_parameters(capacity - 1), *counts)

        values = when(
            due | (state.sweep % 16 == 0),
            lambda values: model.weights.update_values(None, values, log_likelihood),
            state.values,
        )
        status = state.status | flag(~jnp.isfinite(totals).all(), Status.NUMERICAL)
        state = state.replace(totals=totals, values=values, sweep=state.sweep + 1, status=status)
        crowded = (age >= 0) & (2 * state.num_clusters > capacity)
        return state, Info(state.num_clusters, crowded.astype(jnp.int32), bound)


def redraws_after(num_steps: Any, capacity: int) -> Any:
    """Whether the hyperparameters are drawn after so many steps. Settled clusters need it less."""
    return (num_steps <= _search_steps(capacity)) | (num_steps % _REDRAW_EVERY == 0)


def with_new_hyperparameters(key: Array, state: VariationalState, model: Any) -> VariationalState:
    atom_key, value_key = jax.random.split(jax.random.fold_in(key, 1))
    components, values, sizes = model.components, state.component_values, state.totals[:, 0]
    statistics = jax.vmap(components.given(values).unpack_statistics)(state.totals)
    atoms = posterior_atoms(atom_key, components.given(values), statistics)
    values, statistics, _ = update_from_statistics(
        components, value_key, values, atoms, statistics, None, sizes >= 0.5
    )
    totals = jax.vmap(components.pack_statistics)(sizes, statistics)
    status = state.status | flag(~jnp.isfinite(totals).all(), Status.NUMERICAL)
    return state.replace(totals=totals, component_values=values, status=status)


def as_fitted(model: Any, state: VariationalState) -> Any:
    """The model with the state's hyperparameters in its components."""
    return model.replace(components=model.components.given(state.component_values))


def _search_steps(capacity: int) -> int:
    return 3 * _MERGE_EVERY * capacity


def log_expected(model: Any, state: VariationalState, counted: Array) -> Array:
    """E log(weight times likelihood) [K, N] for rows' statistics [N, 1 + S].

    The marginal likelihood is the posterior's log normalizer, so its gradient is the expected
    natural parameter. The same holds for the sticks, and one derivative serves every component.
    """
    urn = model.weights.given(state.values)
    natural = jax.grad(lambda totals: _log_evidence(model, urn, totals))(state.totals)
    return jnp.matmul(natural, counted.T, precision="highest")


def counted_rows(model: Any, rows: Rows) -> Array:
    return jax.vmap(model.components.row_statistics)(rows.y, rows.x)


def _sorted(totals: Array) -> Array:
    return totals[jnp.argsort(-totals[:, 0])]


def _log_marginals(model: Any, totals: Array) -> Array:
    components = model.components
    return jax.vmap(components.log_marginal)(jax.vmap(components.unpack_statistics)(totals))


def _log_sticks(urn: Any, sizes: Array) -> Array:
    """The log probability of labels with these component sizes, the sticks integrated out."""
    (taken, left), (took, passed) = urn.stick_parameters(len(sizes) - 1), stick_counts(sizes)
    each = log_rising(
        jnp.stack([taken, left, taken + left]), jnp.stack([took, passed, took + passed])
    )
    return jnp.sum(each[0] + each[1] - each[2])


def _log_evidence(model: Any, urn: Any, totals: Array) -> Array:
    return _log_marginals(model, totals).sum() + _log_sticks(urn, totals[:, 0])


def _best_merge(model: Any, urn: Any, totals: Array, shares: Array) -> Array:
    """Merge the pair that most raises the bound, if any does (Hughes and Sudderth 2013).

    Each component's candidates are the four that it shares most rows with, which keeps the cost
    linear.
    """
    capacity, indices = len(totals), jnp.arange(len(totals))
    overlaps = jnp.matmul(shares, shares.T, precision="highest") / (totals[:, 0] + 1)
    _, partners = jax.lax.top_k(
        jnp.where(indices[:, None] == indices, -1, overlaps), min(4, capacity - 1)
    )
    # Each component is also paired with itself, which gives the unmerged terms from the same code.
    first = jnp.concatenate([indices, jnp.repeat(indices, partners.shape[1])])
    second = jnp.concatenate([indices, partners.ravel()])
    paired = real(first != second)[:, None]
    terms = _log_marginals(model, totals[first] + paired * totals[second])
    terms += special.entr(shares[first] + paired * shares[second]).sum(1)

    def merged(totals: Array, kept: Array, emptied: Array) -> Array:
        return totals.at[emptied].set(0).at[kept].add(totals[emptied])

    sticks = jax.vmap(lambda *pair: _log_sticks(urn, -jnp.sort(-merged(totals[:, 0], *pair))))(
        first, second
    )
    gains = terms - terms[first] - terms[second] + sticks - sticks[0]
    in_use = (first != second) & (jnp.minimum(totals[first, 0], totals[second, 0]) > 1e-3)
    gains = jnp.where(in_use, gains, -jnp.inf)
    best = jnp.argmax(gains)
    return jnp.where(gains[best] > 0, merged(totals, first[best], second[best]), totals)
