import jax
import jax.numpy as jnp
import numpy as np

from dpjax.core.numerics import (
    LongSum,
    divide,
    first_true,
    from_ordered,
    invert,
    real,
    to_ordered,
)


def magnitudes(dtype):
    rng = np.random.default_rng(0)
    info = np.finfo(dtype)
    values = rng.choice([-1, 1], 200) * 2 ** rng.uniform(info.minexp, info.maxexp - 1, 200)
    return np.sort(np.r_[values, 0, info.tiny, info.max, -info.max].astype(dtype))


def test_ordered_codes_sort_as_floats_do(precision):
    values = np.r_[-np.inf, magnitudes(precision), np.inf].astype(precision)
    codes = np.asarray(jax.jit(to_ordered)(values))
    assert (codes[1:] > codes[:-1]).all()
    np.testing.assert_array_equal(jax.jit(from_ordered)(codes), values)
    assert len(set(jax.jit(to_ordered)(real([0.0, -0.0])).tolist())) == 1


def test_first_true_is_exact_at_any_magnitude(precision):
    @jax.jit
    @jax.vmap
    def search(target):
        return first_true(lambda x: x >= target, real(-np.inf), real(np.inf))

    targets = magnitudes(precision)
    np.testing.assert_array_equal(search(targets), targets)


def test_first_true_stays_within_its_bounds():
    found = first_true(lambda x: x >= real([-5, 5]), real([1, 1]), real([2, 2]))
    assert found.tolist() == [1, 2]


def test_invert_has_implicit_gradients(precision):
    def root(rate, target):
        return invert(lambda x: jnp.tanh(rate * x), target)

    targets = real([-0.9, 0.3, 2.0, -2.0])
    both = jax.jit(jax.vmap(jax.value_and_grad(root, (0, 1)), (None, 0)))
    value, (by_rate, by_target) = both(2.0, targets)
    exact = np.arctanh([-0.9, 0.3]) / 2
    close = {"rtol": 50 * np.finfo(precision).eps}
    np.testing.assert_allclose(value, [*exact, np.inf, -np.inf], **close)
    np.testing.assert_allclose(by_rate, [*(-exact / 2), 0, 0], **close)
    np.testing.assert_allclose(by_target, [0.5 / 0.19, 0.5 / 0.91, 0, 0], **close)


def test_invert_finds_the_left_end_of_a_step_and_keeps_nan():
    found = invert(jnp.floor, real([0, 2.5, 3, np.nan]))
    np.testing.assert_array_equal(found, [0, 3, 3, np.nan])


def test_long_sum_keeps_terms_that_a_plain_sum_loses(precision):
    term = np.finfo(precision).eps / 8

    @jax.jit
    def total(term):
        return jax.lax.fori_loop(0, 8000, lambda _, s: s.add(term), LongSum.of(1.0)).value

    assert total(real(term)) == 1 + 1000 * np.finfo(precision).eps


def test_divide_rounds_as_numpy_does(precision):
    counts = np.arange(200, dtype=precision)
    for total in counts[1:]:
        np.testing.assert_array_equal(jax.jit(divide)(counts, total), counts / total)


def test_divide_has_a_quotient_s_gradient():
    slopes = jax.jit(jax.grad(lambda *pair: divide(*pair).sum(), (0, 1)))(jnp.arange(3.0), 4.0)
    np.testing.assert_allclose(slopes[0], 1 / 4)
    np.testing.assert_allclose(slopes[1], -3 / 16)
