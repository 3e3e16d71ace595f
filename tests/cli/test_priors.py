import numpy as np
import pytest
from scipy import stats

from dpjax.cli.errors import InputError
from dpjax.cli.priors import Prior, choose_base, opening_length, parse_base

NOISE = np.random.default_rng(1).normal(size=30)


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("uniform:-1,3", stats.uniform(-1, 4)),
        ("Normal: 1, 2", stats.norm(1, 2)),
        ("student-t:3,1,2", stats.t(3, 1, 2)),
        ("cauchy:1,2", stats.cauchy(1, 2)),
        ("gamma:3,2", stats.gamma(3, scale=0.5)),
        ("lognormal:1,2", stats.lognorm(2, scale=np.e)),
    ],
)
def test_each_family_reads_its_parameters_in_order(text, reference, float64):
    base = Prior(parse_base(text), 1.0).process().base
    assert base.log_prob(0.7) == pytest.approx(reference.logpdf(0.7))


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (0, 1e-100), (0, 1e100), (1e12, 1), (-5, 1)])
def test_the_choice_follows_units_and_offset(offset, unit):
    base = choose_base(offset + unit * NOISE)
    mean, spread = base.parameters
    assert base.family == "normal"
    assert (mean - offset) / unit == pytest.approx(NOISE.mean(), abs=0.01)
    assert spread / unit == pytest.approx(NOISE.std(ddof=1), rel=0.01)
    assert parse_base(str(base)) == base


def test_one_outlier_hardly_matters():
    assert choose_base(np.append(NOISE, 1e9)).parameters[1] < 3 * NOISE.std()


def test_positive_samples_get_no_negative_weight():
    values = np.exp(NOISE / 2)
    base = choose_base(values)
    assert base.family == "gamma"
    assert base.parameters[0] / base.parameters[1] == pytest.approx(values.mean(), rel=0.01)


@pytest.mark.parametrize("value", [0.0, -3.7, 1e-200, 1e100])
def test_equal_samples_centre_the_base(value):
    mean, spread = choose_base(np.full(5, value)).parameters
    assert mean == value
    assert spread**2 > 0


def test_a_spread_that_underflows_is_refused():
    with pytest.raises(InputError, match="rescale"):
        choose_base(1e-200 * NOISE)


@pytest.mark.parametrize(
    ("equal", "expected"), [(1, 30), (29, 30), (30, 60), (99, 129), (100, 100)]
)
def test_the_opening_does_not_depend_on_how_much_has_arrived(equal, expected):
    values = np.concatenate([np.zeros(equal), np.arange(1, 100)])
    answers = [opening_length(values[:count], 100) for count in range(len(values))]
    assert {answer for count, answer in enumerate(answers) if answer <= count} == {expected}
