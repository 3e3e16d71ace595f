"""The hierarchical Pitman-Yor process (Teh 2006), with no truncation within groups.

A group's weights are not Dirichlet, but they are a normalized generalized gamma process of random
strength z (Pitman and Yor 1997, proposition 21). Given z the components are independent: one with n
rows has t tables with weight S(n, t) (z top) ** t, and its mass is Gamma(n - discount t) for those
tables plus a tilted stable variate of mean z top for all others. Given a group's T tables, z /
discount is Gamma(concentration / discount + T).
"""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement
from dpjax.core.tilted_stable import LEAST_INDEX, log_tilted_stable
from dpjax.core.variates import choose, log_gamma, open_uniform
from dpjax.distributions.learnable import Values
from dpjax.weights.hierarchical.base import Hierarchical, HierarchyState
from dpjax.weights.pitman_yor import PitmanYor


class HierarchicalPitmanYor(Hierarchical):
    """G_0 ~ PY(top_discount, top_concentration), and G_j ~ PY(discount, concentration, G_0).

    A distribution in place of any of the four numbers is its prior.

    Args:
        num_groups, column: as for `HierarchicalDirichlet`.
    """

    discount: Any = 0.0
    top_discount: Any = 0.0

    domains: ClassVar = {
        "concentration": (-1.0, math.inf),
        "discount": (0.0, 1.0),
        "top_concentration": (-1.0, math.inf),
        "top_discount": (0.0, 1.0),
    }
    may_be_zero: ClassVar = ("discount", "top_discount")

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        yield from self._within().requirements()
        for met, _ in self._top().requirements():
            yield met, "top_concentration must be above -top_discount"

    def simulate(self, key: Array, num_rows: int, x: Any, capacity: int) -> tuple[Array, Any]:
        """By the restaurant franchise, since a group's strength depends on its tables."""
        top_key, seat_key, strength_key, group_key = jax.random.split(key, 4)
        values, log_top = self._sample_top(top_key, capacity)
        part = self.given(values)

        def seat(seated: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            group, uniform = row
            counts, tables = seated[group]
            opening = part._within().opening_weight(tables.sum(), real(0))
            log_joining = jnp.log(counts - part.discount * tables)
            choice = choose(uniform, jnp.append(log_joining, jnp.log(opening) + log_top))
            opens, component = jnp.divmod(choice, capacity)
            # The spare last restaurant stays empty, for the rows of new groups.
            change = jnp.stack([1, opens]) * (group < self.num_groups)
            return seated.at[group, :, component].add(change), component

        rows = jax.vmap(self._group)(x), open_uniform(seat_key, (num_rows,))
        seated = jnp.zeros((self.num_groups + 1, 2, capacity), jnp.int32)
        seated, labels = lax.scan(seat, seated, rows)
        counts, tables = seated[:-1, 0], seated[:-1, 1]
        log_strengths = part._draw_strengths(strength_key, tables)
        return labels, self._draw(group_key, values, log_top, log_strengths, tables, counts)

    def _top(self) -> PitmanYor:
        return PitmanYor().replace(concentration=self.top_concentration, discount=self.top_discount)

    def _within(self) -> PitmanYor:
        return PitmanYor().replace(concentration=self.concentration, discount=self.discount)

    def _draw_masses(self, key: Array, log_priors: Array, counts: Array, tables: Array) -> Array:
        old_key, new_key = jax.random.split(key)
        old = log_gamma(old_key, counts - self.discount * tables)
        return jnp.logaddexp(old, log_tilted_stable(new_key, log_priors, real(self.discount)))

    def _draw_strengths(self, key: Array, tables: Array) -> Array:
        step = jnp.maximum(real(self.discount), LEAST_INDEX)
        shapes = self.concentration / step + jnp.maximum(tables.sum(1), 1)
        return jnp.log(step) + log_gamma(key, shapes)

    def _draw(
        self,
        key: Array,
        values: Values,
        log_top: Array,
        log_strengths: Array | None,
        tables: Array,
        counts: Array,
    ) -> HierarchyState:
        """An empty group seats an imaginary row, which allows any concentration above -discount."""
        component_key, mass_key = jax.random.split(key)
        chosen = choose(open_uniform(component_key, (len(counts),)), log_top[:, None])
        extra = ~counts.any(1, keepdims=True) & (chosen[:, None] == jnp.arange(len(log_top)))
        return super()._draw(
            mass_key, values, log_top, log_strengths, tables + extra, counts + extra
        )
