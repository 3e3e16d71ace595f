"""Ordinary and bad input: raised when concrete, flagged lane by lane when traced."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dpjax as dp
from dpjax import DirichletProcess, Status, StatusError
from dpjax.distributions import Gamma, Normal, Uniform

SAMPLES = np.array([1.0, 2.0, 3.0, 6.0])


def prior(concentration=0.0):
    return DirichletProcess(Uniform(0.0, 4.0), concentration, capacity=4)


class Column:
    """Like a pandas Series: an array whose indexing is by label."""

    def __array__(self, dtype=None, copy=None):
        return np.array([1, 2, 3, 6], object)

    def __getitem__(self, label):
        raise KeyError(label)


@pytest.mark.parametrize(
    "samples", [[1, 2, 3, 6], (1, 2.0, 3, 6), SAMPLES.astype(np.uint8), Column()], ids=type
)
def test_lists_integers_and_columns(samples):
    process = prior().update(samples)
    assert process.atoms.tolist() == [1, 2, 3, 6]
    assert process.cdf(samples).tolist() == [0.25, 0.5, 0.75, 1]


def test_an_empty_batch_and_padding_change_nothing():
    process = prior().update([]).update([1, 2, np.nan, np.inf], length=2)
    assert (process.num_atoms, process.mean(), process.status) == (2, 1.5, 0)


def test_samples_are_copied(precision):
    samples = SAMPLES.astype(precision)
    process = prior().update(samples)
    samples[:] = 0
    assert process.atoms.tolist() == [1, 2, 3, 6]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: prior().update([1, np.nan]), r"sample \[1\] is nan"),
        (lambda: prior().update([1, None]), r"sample \[1\] is nan"),
        (lambda: prior().update(-np.inf), "is -inf"),
        (lambda: prior().update(1e39), "not a finite float32"),
        (lambda: prior().update([1e30, -1e30, 0, 0]), "squares overflowed"),
        (lambda: prior().update(np.ones((4, 1))), r"shape \[samples\]"),
        (lambda: prior().update(SAMPLES, 5), "between 0 and the 4"),
        (lambda: prior().update(SAMPLES, 1.5), "integers"),
        (lambda: prior().update(SAMPLES).update(SAMPLES), "raise capacity="),
        (lambda: prior(-1), "concentration must be"),
        (lambda: prior(np.nan), "concentration must be"),
        (lambda: prior(1e39), "once rounded to float32"),
        (lambda: DirichletProcess(Uniform(1e9, 1e9 + 1)), "once rounded to float32"),
        (lambda: prior([1, 2]).mean(), "array of concentrations"),
        (lambda: DirichletProcess(Normal(), capacity=0), "capacity must be"),
        (lambda: DirichletProcess(Normal(np.zeros((2, 2)))), "scalars or vectors"),
        (lambda: prior().forget(1.5), "between 0 and 1"),
        (lambda: prior().forget([0.5, 0.5]), "one factor"),
        (lambda: prior().forget(0.5, DirichletProcess(Normal([0, 0]))), r"shape \(2,\)"),
        (lambda: prior().cdf(np.nan), "must not be NaN"),
        (lambda: prior().quantile(95), "between 0 and 1"),
        (lambda: prior().cdf_interval(1.0, 95), "such as 0.95"),
        (lambda: prior().dirichlet([2, 1]), "rise strictly"),
        (lambda: prior().dirichlet([]), "at least one"),
        (lambda: prior().expectation(), "tracked="),
        (lambda: prior(1.0).expectation(lambda x: jnp.log(x - 1)), "the function is NaN"),
    ],
)
def test_bad_concrete_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_growth_stops_at_the_last_count_that_float32_holds():
    nearly_full = DirichletProcess(Normal()).replace(num_atoms=np.int32(2**24 - 1))
    with pytest.raises(ValueError, match="at most 16,777,216 samples"):
        nearly_full.update(SAMPLES)


def test_bad_lanes_are_flagged_and_spare_the_others(precision):
    good = {"sample": 3.0, "length": 4, "concentration": 1.0, "shape": 2.0, "factor": 0.5}
    faults = [
        ({}, 0),
        ({"sample": np.nan}, Status.NONFINITE_SAMPLE),
        ({"sample": -np.inf}, Status.NONFINITE_SAMPLE),
        ({"sample": np.finfo(precision).max / 2}, Status.OVERFLOW),
        ({"length": 5}, Status.BUFFER_FULL),
        ({"length": -1}, Status.INVALID_SETTING),
        ({"concentration": -1.0}, Status.INVALID_SETTING),
        ({"concentration": np.nan}, Status.INVALID_SETTING),
        ({"shape": -1.0}, Status.INVALID_SETTING),
        ({"shape": np.nan}, Status.INVALID_SETTING),
        ({"factor": 2.0}, Status.INVALID_SETTING),
    ]

    @jax.jit
    @jax.vmap
    def learn(sample, length, concentration, shape, factor):
        process = DirichletProcess(Gamma(shape), concentration, capacity=4)
        return process.update([1.0, 2.0, sample, 6.0, 9.0], length).forget(factor)

    stack = learn(*(np.array([(good | fault)[name] for fault, _ in faults]) for name in good))
    assert stack.status.tolist() == [status for _, status in faults]
    assert stack.num_atoms[:3].tolist() == [4, 2, 2]
    assert stack.mean()[0] == pytest.approx((2 + 0.5 * 12) / 3)
    assert stack.quantile(0.5)[0] == 2
    with pytest.raises(StatusError, match="replications 1, 2: a sample was NaN"):
        dp.check(stack)


def test_flags_are_sticky():
    update = jax.jit(DirichletProcess.update)
    assert update(update(prior(), np.nan), 1.0).status == Status.NONFINITE_SAMPLE


def test_bad_traced_queries_give_nan():
    @jax.jit
    def ask(process, bad):
        intervals = process.mean_interval(bad), process.cdf_interval(1.0, bad)
        return jnp.hstack([*sum(intervals, ()), process.quantile(bad), process.dirichlet([2, bad])])

    assert np.isnan(np.asarray(ask(prior(1.0), -0.5))).all()


def test_a_constant_stream(precision):
    process = prior().update(np.full(4, 0.1))
    value = np.dtype(precision).type(0.1)
    assert (process.mean(), process.variance()) == (value, 0)
    assert process.quantile([0, 0.3, 0.5, 1]).tolist() == [value] * 4
    assert process.mean_interval() == (value, value)


def test_samples_outside_the_support_are_kept():
    process = prior(4.0).update([-5, 4, 9, 9])
    assert process.cdf([-5, 2, 4, 9]).tolist() == [1 / 8, 3 / 8, 6 / 8, 1]
    assert process.quantile([0, 0.25, 0.8, 1]).tolist() == [-5, 1, 9, 9]


def test_float32_moments_near_ten_thousand():
    samples = (1e4 + np.random.default_rng(0).normal(size=20_000)).astype(np.float32)
    start = DirichletProcess(Normal(), 0.0, capacity=len(samples))
    single, _ = jax.lax.scan(lambda process, x: (process.update(x), None), start, samples)
    for process in (single, start.update(samples)):
        assert abs(float(process.mean()) - samples.mean(dtype=float)) <= np.spacing(samples[0])
        assert process.variance() == pytest.approx(samples.var(dtype=float), rel=1e-4)


def test_samples_too_fine_for_float32_warn():
    with pytest.warns(UserWarning, match="float32 is too coarse"):
        prior().update(1e9 + SAMPLES)
