import jax
import jax.numpy as jnp
import numpy as np

from dpjax.core.lanes import max_over_lanes, only_where, when


def test_the_maximum_spans_nested_vmaps():
    values = jnp.arange(24).reshape(2, 3, 4)
    np.testing.assert_array_equal(jax.vmap(jax.vmap(max_over_lanes))(values), np.full((2, 3), 23))


def test_a_lane_changes_only_on_its_own_condition():
    def step(value):
        odd = value % 2 == 1
        return when(odd, lambda x: only_where(odd, lambda y: 10 * y, x), value)

    np.testing.assert_array_equal(jax.vmap(step)(jnp.arange(4)), [0, 10, 2, 30])
    np.testing.assert_array_equal(jax.vmap(step)(jnp.array([2, 4])), [2, 4])


def test_a_branch_that_no_lane_takes_is_not_run():
    calls = []

    def change(value):
        jax.debug.callback(lambda: calls.append(1))
        return value + 1

    run = jax.jit(jax.vmap(lambda value: when(value > 5, change, value)))
    run(jnp.arange(3)).block_until_ready()
    assert not calls
    run(jnp.arange(3) + 5).block_until_ready()
    assert calls
