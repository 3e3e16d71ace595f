"""Stick-breaking in a fixed order, where the share that each stick takes depends on x.

A row's density is A + R (p f + (1 - p) B): A from the earlier sticks, which leave the mass R; this
stick's share p and likelihood f; and B from the later ones. With those kept for every row, changing
a stick or swapping it with its neighbour costs one pass over the rows, with the labels summed out.
"""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from dpjax.core.lanes import select
from dpjax.core.pytree import Pytree, Requirement
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.distributions.walking import walk
from dpjax.weights.dependent import LOG_FLOOR, Dependent, relative_fits

_THOROUGH_STICKS = 16
_EXCHANGES = (24, 8, 4, 2, 2, 2, 1, 1, 1, 1, 1, 1)
"""The tries that each pair of neighbours gets in a sweep, from the front."""


class StickState(Pytree):
    """The learned `values`, a row of real numbers for each of K - 1 `sticks`, and `shared` work."""

    values: Values
    sticks: Array
    shared: Any


class Sticks(Dependent):
    """w_k(x) = p_k(x) prod_{l < k} (1 - p_l(x)), for independent sticks.

    A stick is a row of S real numbers. A subclass gives `sample_sticks`, `log_stick_prior`, `share`
    and `idle`, and is then fitted by Metropolis moves with the labels summed out. Each setting in
    `domains` may be learned.
    """

    _num_moves: ClassVar[int] = 4
    """Proposals for each early stick in a sweep: one from the prior, and random walks.

    Few rows reach the later sticks, so those get only the first.
    """

    def sample_sticks(self, key: Array, count: int) -> Array:
        """Shape [count, S], from the prior."""
        raise NotImplementedError

    def log_stick_prior(self, stick: Array) -> Array:
        """The log density of one stick, up to terms free of it and of the learned settings."""
        raise NotImplementedError

    def _log_delay(self, stick: Array) -> Array:
        """What each place further back adds to `log_stick_prior`, as a discount makes it do."""
        return jnp.zeros((), float)

    def _shared(self) -> Any:
        """Whatever `share` needs that follows from the settings alone."""
        return None

    def share(self, shared: Any, stick: Array, x: Array) -> Array:
        """p(x) for one stick [S] and one row. `shared` is None in a direct subclass."""
        raise NotImplementedError

    def idle(self, stick: Array) -> Array:
        """The stick, changed so that it takes nothing anywhere."""
        raise NotImplementedError

    def _step_sizes(self) -> Any:
        """For each of a stick's S numbers, about the longest random walk step worth trying."""
        return 2.0

    def _balanced(
        self, sticks: Array, shares: tuple[Array, Array], reach: Array
    ) -> tuple[Array, Array, Any]:
        """A walk's end, perhaps adjusted; its shares; and the log Jacobian of the adjustment.

        Args:
            sticks: before and after the step, shape [2, S], with their `shares` [N].
            reach: the mass [N] that is left for this stick.
        """
        return sticks[1], shares[1], 0.0

    def _carrying(self, key: Array, sticks: Array, x: Array) -> Callable[[Any], tuple[Array, Any]]:
        """From this part with other `_shaping` settings: the sticks to go with them, and the log
        Jacobian of that change, or minus infinity if it could not be undone."""
        return lambda other: (sticks, 0.0)

    def _exchanges(
        self, key: Array, count: int, shares_of: Callable[[Array], Array]
    ) -> Callable[..., tuple[Array, Array, Array]] | None:
        """`count` proposals that swap two neighbours and change them to suit their new places.

        The function takes the proposal's index, the sticks [2, S], their shares [2, N], and the
        mass [N] that reaches them. It gives the two in the other order, their shares, and the log
        ratio of priors, proposals and volumes.
        """
        return None

    def _state_of(self, values: Values, sticks: Array) -> StickState:
        return StickState(values, sticks, self.given(values)._shared())

    def sample_state(self, key: Array, capacity: int) -> StickState:
        value_key, stick_key = jax.random.split(key)
        values = self.draw_values(value_key)
        return self._state_of(values, self.given(values).sample_sticks(stick_key, capacity - 1))

    def start(self, key: Array, labels: Array, x: Any, capacity: int) -> StickState:
        values = self.central_values()
        return self._state_of(values, self.given(values).sample_sticks(key, capacity - 1))

    def update(
        self, key: Array, state: StickState, labels: Array, sizes: Array, x: Any
    ) -> tuple[StickState, Array]:
        """Sticks and settings have already moved in the seating, so a subclass need add nothing."""
        return state, jnp.arange(len(sizes), dtype=jnp.int32)

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        yield x is not None, f"{type(self).__name__} needs covariates; pass x"

    def log_weights(self, state: StickState, x: Any) -> Array:
        given = self.given(state.values)
        shares = jax.vmap(lambda stick: given.share(state.shared, stick, x))(state.sticks)
        # A product with a triangle is several times as fast as XLA's running sum.
        earlier = jnp.tri(len(shares) + 1, len(shares), -1, dtype=shares.dtype)
        log_left = jnp.maximum(jnp.log1p(-shares), LOG_FLOOR)
        return jnp.pad(jnp.log(shares), (0, 1)) + jnp.matmul(earlier, log_left, precision="highest")

    def grown(self, state: StickState, capacity: int) -> StickState:
        spare = jnp.tile(self.idle(state.sticks[-1]), (capacity - 1 - len(state.sticks), 1))
        return state.replace(sticks=jnp.concatenate([state.sticks, spare]))

    def _shares(self, shared: Any, sticks: Array, x: Array) -> Array:
        """Shape [sticks, N], for rows of x."""
        return jax.vmap(lambda stick: jax.vmap(lambda x: self.share(shared, stick, x))(x))(sticks)

    def _shares_at(self, shared: Any, x: Array) -> Callable[[Array], Array]:
        """`shares` as a function of the sticks, so that work on the rows need be done only once."""
        return lambda sticks: self._shares(shared, sticks, x)

    def _explore(
        self, key: Array, state: StickState, log_fits: Array, rows: Rows
    ) -> tuple[StickState, Array]:
        return self._reseat(key, state, log_fits, rows)[:2]

    def _reseat(
        self, key: Array, state: StickState, log_fits: Array, rows: Rows
    ) -> tuple[StickState, Array, Array]:
        value_key, stick_key, seat_key = jax.random.split(key, 3)
        fits = relative_fits(log_fits, rows)
        state = self._move_settings(value_key, state, fits, rows.x)
        given = self.given(state.values)
        sticks, order, through, total = given._move_sticks(stick_key, state, fits, rows.x)
        target = open_uniform(seat_key, (len(rows),)) * total
        return state.replace(sticks=sticks), order, jnp.sum(through < target, 0, dtype=jnp.int32)

    def _move_settings(self, key: Array, state: StickState, fits: Array, x: Array) -> StickState:
        """A Metropolis walk on the `_shaping` settings, or on all if none are named."""
        names = self._shaping or self.domains
        priors = {name: prior for name, prior in self.priors.items() if name in names}
        if not priors:
            return state
        carry_key, walk_key = jax.random.split(key)
        carried = self.given(state.values)._carrying(carry_key, state.sticks, x)

        def evaluate(settings: Values) -> tuple[Array, StickState]:
            given = self.given(state.values | settings)
            sticks, log_jacobian = carried(given)
            new = self._state_of(state.values | settings, sticks)
            densities = _onward(given._shares(new.shared, sticks, x), fits)[0]
            log_prior = jax.vmap(given.log_stick_prior)(sticks).sum() + log_jacobian
            return log_prior + jnp.log(densities).sum(), new

        return walk(walk_key, priors, state.values, evaluate, (), 0.02, least_steps=3)[1]

    def _move_sticks(
        self, key: Array, state: StickState, fits: Array, x: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Take the sticks in turn: move each, then offer it a swap with the one held before it.

        Returns:
            The sticks, their order, each row's running totals [K - 1, N] of density, and its whole.
        """
        fresh_key, walk_key, choice_key, exchange_key, chance_key = jax.random.split(key, 5)
        (count, width), moves = state.sticks.shape, self._num_moves
        shares_of = self._shares_at(state.shared, x)
        shares = shares_of(state.sticks)
        uniforms = open_uniform(choice_key, (count, moves, 3))
        normals = ndtri(open_uniform(walk_key, (count, moves, width)))
        # Half of the walks move one number, and half move them all.
        lone = jnp.floor(2 * width * uniforms[..., 1:2])
        steps = normals * self._step_sizes() * 30 ** -uniforms[..., :1]
        steps *= (lone >= width) | (lone == jnp.arange(width))
        steps = steps.at[:, 0].set(self.sample_sticks(fresh_key, count))
        log_chances = jnp.log(uniforms[..., 2])
        swap_chances = jax.scipy.special.logit(uniforms[:, 0, 0])
        tries = jnp.asarray(np.cumsum(np.pad([0, 0, *_EXCHANGES], (0, count))), jnp.int32)
        exchange = self._exchanges(exchange_key, sum(_EXCHANGES), shares_of)
        exchange_chances = jnp.log(open_uniform(chance_key, (sum(_EXCHANGES),)))

        def visit(carry: Any, item: Any) -> tuple[Any, Any]:
            before, left, held = carry
            slot, stick, share, fit, later, steps, log_chances, swap_chance = item
            held_slot, _, held_share, held_fit = held
            reach = left * (1 - held_share)
            rest = before + left * held_share * held_fit

            def density(share: Array) -> Array:
                return rest + reach * (share * fit + (1 - share) * later)

            def move(index: Array, current: Any) -> Any:
                stick, share = current
                new = jnp.where(index == 0, 0, stick) + steps[index]
                new, new_share, log_jacobian = self._balanced(
                    jnp.stack([stick, new]), (share, shares_of(new[None])[0]), reach
                )
                log_priors = jax.vmap(self.log_stick_prior)(pair := jnp.stack([stick, new]))
                log_priors += slot * jax.vmap(self._log_delay)(pair)
                gain = jnp.where(index == 0, 0, log_priors[1] - log_priors[0]) + log_jacobian
                gain += jnp.log(density(new_share) / density(share)).sum()
                return select(log_chances[index] < gain, (new, new_share), current)

            stick, share = lax.fori_loop(
                0, jnp.where(slot < _THOROUGH_STICKS, moves, 1), move, (stick, share)
            )
            pair = held, (slot, stick, share, fit)

            def log_gain(new: Any, old: Any) -> Array:
                densities = [
                    before + left * (p * f + (1 - p) * (q * g + (1 - q) * later))
                    for (_, _, p, f), (_, _, q, g) in (new, old)
                ]
                return jnp.log(densities[0] / densities[1]).sum()

            def try_exchange(index: Array, old: Any) -> Any:
                assert exchange is not None
                sticks, shares = (jnp.stack([each[part] for each in old]) for part in (1, 2))
                sticks, shares, gain = exchange(index, sticks, shares, left)
                new = [(old[1 - i][0], sticks[i], shares[i], old[1 - i][3]) for i in (0, 1)]
                return select(exchange_chances[index] < gain + log_gain(new, old), tuple(new), old)

            if exchange is not None:
                pair = lax.fori_loop(tries[slot], tries[slot + 1], try_exchange, pair)
            swap_chance += jnp.diff(jax.vmap(self._log_delay)(jnp.stack([p[1] for p in pair])))[0]
            swap = (held_slot >= 0) & (swap_chance < log_gain(pair[::-1], pair))
            (slot, stick, share, fit), held = select(swap, pair[::-1], pair)
            through = before + left * share * fit
            return (through, left * (1 - share), held), (slot, stick, through)

        nothing = jnp.zeros_like(fits[0])
        start = nothing, nothing + 1, (jnp.int32(-1), state.sticks[0], nothing, nothing)
        slots, later = jnp.arange(count, dtype=jnp.int32), _onward(shares, fits)[1]
        items = slots, state.sticks, shares, fits[:-1], later, steps, log_chances, swap_chances
        (before, left, held), (order, sticks, through) = lax.scan(visit, start, items)
        slot, stick, share, fit = held
        order = jnp.concatenate([order[1:], jnp.stack([slot, jnp.int32(count)])])
        last = before + left * share * fit
        # The totals' order does not matter, so the last can replace the empty first.
        through, total = through.at[0].set(last), last + left * (1 - share) * fits[-1]
        return jnp.concatenate([sticks[1:], stick[None]]), order, through, total


def _onward(shares: Array, fits: Array) -> tuple[Array, Array]:
    """Each row's density [N], and its density [K - 1, N] given that it passes each stick."""

    def step(later: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
        share, fit = item
        return share * fit + (1 - share) * later, later

    return lax.scan(step, fits[-1], (shares, fits[:-1]), reverse=True)
