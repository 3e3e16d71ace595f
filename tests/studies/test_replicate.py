import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dpjax as dp
from dpjax import distributions, stopping
from dpjax.studies import launching

KEY = jax.random.key(0)
SOURCE = distributions.StudentT(3.0, 20.0, 0.577)


def learn(key, threshold=0.05, concentration=3.0):
    prior = dp.DirichletProcess(distributions.Uniform(-100.0, 100.0), concentration)
    return dp.Learner(prior, stopping.PredictiveKL(threshold), 256).learn(key, SOURCE)


def assert_identical(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


def test_replication_i_has_its_own_key_whatever_the_total():
    many, few = dp.replicate(learn, KEY, 300), dp.replicate(learn, KEY, 3)
    assert_identical(few, jax.tree.map(lambda leaf: leaf[:3], many))
    assert many.num_samples[299] == learn(jax.random.fold_in(KEY, 299)).num_samples
    assert many.posterior.mean().shape == (300,)


@pytest.mark.parametrize("key", [KEY, jax.random.PRNGKey(0), jax.random.key(0, impl="rbg")])
def test_any_kind_of_key_goes_in_and_comes_out(key):
    keys = dp.replicate(lambda key: {"key": key, "none": None, "empty": jnp.zeros(0)}, key, 5)
    assert keys["key"].dtype == key.dtype
    assert keys["empty"].shape == (5, 0)
    assert jnp.all(keys["key"][4] == jax.random.fold_in(key, 4))


@pytest.mark.parametrize("batch_size", [None, 1, 5])
def test_a_grid_is_traced_once_and_shares_its_keys(batch_size):
    traces = []

    def function(key, scale, shift):
        traces.append(1)
        return scale * jax.random.normal(key) + shift

    grid = {"scale": [1, 2, 3], "shift": np.array([[0.0, 1.0], [5.0, 7.0]])}
    results = dp.replicate(function, KEY, 7, grid=grid, batch_size=batch_size)
    draws = np.array([jax.random.normal(jax.random.fold_in(KEY, i)) for i in range(7)])
    expected = np.outer(draws, grid["scale"])[..., None, None] + grid["shift"]
    np.testing.assert_allclose(results, expected, atol=1e-6)
    assert len(traces) == 1


@pytest.mark.long
def test_flags_never_raise_and_a_reducer_cannot_hide_them():
    grid = {"threshold": [0.05, -1.0]}
    with pytest.warns(RuntimeWarning, match=r"replications \(0, 1\), \(1, 1\): a traced argument"):
        counts = dp.replicate(learn, KEY, 2, grid=grid, reduce=lambda run: run.num_samples)
    assert np.all(counts[:, 0] >= 30)

    def overfull(key):
        process = dp.DirichletProcess(SOURCE, capacity=2)
        return process.update(jnp.zeros(3), 2 + jax.random.bernoulli(key))

    processes = dp.replicate(overfull, KEY, 40, reduce=lambda process: [process])
    for consumer in dp.check, dp.summarize:
        with pytest.raises(dp.StatusError, match="more: the buffer of atoms was full"):
            consumer(processes)


@pytest.mark.long
def test_it_composes_with_jit_vmap_and_grad():
    def study(scale, key=KEY):
        return dp.replicate(lambda key: (scale * jax.random.normal(key)) ** 2, key, 150).mean()

    expected = study(2.0)
    np.testing.assert_allclose(jax.jit(lambda: study(2.0))(), expected, rtol=1e-5)
    np.testing.assert_allclose(jax.vmap(study)(jnp.array([2.0]))[0], expected, rtol=1e-5)
    np.testing.assert_allclose(jax.vmap(study, (None, 0))(2.0, KEY[None])[0], expected, rtol=1e-5)
    np.testing.assert_allclose(jax.grad(study)(2.0), expected, rtol=1e-5)


@pytest.mark.parametrize("wrap", [lambda inner: inner, jax.jit], ids=["plain", "jit"])
def test_a_changed_closure_is_never_served_old_code(wrap):
    held = {}

    def function(key):
        look_up = wrap(lambda index: jnp.asarray(held["table"])[index])
        return look_up(jax.random.randint(key, (), 4000, 5000))

    for value in 1.0, 2.0:
        held["table"] = np.where(np.arange(10_000) // 1000 == 4, value, np.arange(10_000))
        assert np.all(dp.replicate(function, KEY, 3) == value)


def test_progress_goes_to_standard_error(capsys):
    dp.replicate(jax.random.normal, KEY, 300, progress=True)
    output = capsys.readouterr()
    assert (output.out, "/300" in output.err) == ("", True)


def test_summaries_have_standard_errors():
    values = np.random.default_rng(0).normal(1e4, 2, (400, 2)).astype(np.float32)
    estimate = dp.summarize({"x": values})["x"]
    np.testing.assert_allclose(estimate.mean, values.mean(0, dtype=float))
    np.testing.assert_allclose(estimate.standard_error, values.std(0, ddof=1, dtype=float) / 20)
    assert str(dp.summarize([1.0, 3.0])) == "2.0 ± 1.0"
    with pytest.raises(ValueError, match=r"results\['x'\] is not finite in replication 1"):
        dp.summarize({"x": [1.0, np.nan]})


def test_bad_requests_fail_at_once():
    for options, message in [
        ({"num_replications": 0}, "num_replications must be"),
        ({"num_replications": 10**9}, "keep less with reduce="),
        ({"num_replications": 2, "grid": {"threshold": []}}, "non-empty list"),
        ({"num_replications": 2, "grid": {"threshold": "a"}}, "non-empty list"),
    ]:
        with pytest.raises(ValueError, match=message):
            dp.replicate(learn, KEY, **options)


@pytest.mark.parametrize(("size", "width"), [(4, 128), (2**18, 4), (2**21, 1)])
def test_the_default_batch_narrows_as_the_arrays_grow(tmp_path, size, width):
    def last(key):
        return jnp.full(size, jax.random.normal(key))[-1]

    results = dp.replicate(last, KEY, 5, checkpoint=tmp_path / "study.npz")
    assert dp.load(tmp_path / "study.npz")["study"]["batch size"] == width
    np.testing.assert_allclose(results[4], jax.random.normal(jax.random.fold_in(KEY, 4)), rtol=1e-6)


def is_compiled_anew(function):
    misses = launching._compiled_for.cache_info().misses
    dp.replicate(function, KEY, 2)
    return launching._compiled_for.cache_info().misses > misses


def test_a_fresh_function_finds_its_code():
    def fresh():
        smooth = jax.custom_jvp(lambda x: jnp.tanh(x))
        smooth.defjvps(lambda tangent, *_: tangent)
        return lambda key: smooth(learn(key).posterior.mean())

    assert [is_compiled_anew(fresh()) for _ in range(2)] == [True, False]


def test_programs_that_differ_in_one_respect_share_no_code():
    def on_host(value):
        shape = jax.ShapeDtypeStruct((), jnp.float32)
        return jax.pure_callback(lambda: np.float32(value), shape, vmap_method="sequential")

    table = np.arange(3.0)
    cases = [
        (lambda x, y: x - y, 2),
        (lambda x, y: y - x, -2),
        (lambda x, y: x**2, 9),
        (lambda x, y: x**3, 27),
        (lambda x, y: y / 0.0, np.inf),
        (lambda x, y: y / -0.0, -np.inf),
        (lambda x, y: jax.jit(lambda y: (y * table).sum())(y), 3),
        (lambda x, y: jax.jit(lambda y: (y * (2 * table)).sum())(y), 6),
        (lambda x, y: on_host(4), 4),
        (lambda x, y: on_host(5), 5),
    ]
    for function, expected in cases:
        results = dp.replicate(
            lambda key, x, y, function=function: function(x, y),
            KEY,
            1,
            grid={"x": [3.0], "y": [1.0]},
        )
        assert results.item() == expected


def test_code_follows_the_generator_s_configuration():
    for partitionable in True, False:
        with jax.threefry_partitionable(partitionable):
            drawn = dp.replicate(lambda key: jax.random.bits(key, (3,)), KEY, 1)[0]
            np.testing.assert_array_equal(drawn, jax.random.bits(jax.random.fold_in(KEY, 0), (3,)))


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
@pytest.mark.parametrize("is_typed", [True, pytest.param(False, marks=pytest.mark.long)])
def test_rbg_keys_give_each_replication_its_own_draws(impl, is_typed):
    def draw(key, scale):
        return scale * jax.random.uniform(key, (2,))

    with jax.default_prng_impl(impl):
        key = jax.random.key(0) if is_typed else jax.random.PRNGKey(0)
        results = dp.replicate(draw, key, 5, grid={"scale": [1.0, 2.0]}, batch_size=4)
        alone = np.array([draw(jax.random.fold_in(key, i), 1.0) for i in range(5)])
    np.testing.assert_array_equal(results, np.stack([alone, 2 * alone], axis=1))
