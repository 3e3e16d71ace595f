import jax
import numpy as np
import pytest

from dpjax import Status, StatusError, check
from dpjax.core.pytree import Pytree
from dpjax.core.status import checked, flag_invalid
from dpjax.distributions import Normal


class Result(Pytree):
    status: np.ndarray


@pytest.mark.parametrize("status", list(Status))
def test_every_flag_raises_with_advice(status):
    with pytest.raises(StatusError, match=r"^(?!replication).+; .+$"):
        check(Result(np.int32(status)))


def test_check_names_each_cause_with_its_replications():
    both = Status.NONFINITE_SAMPLE | Status.BUFFER_FULL
    results = {"runs": [Result(np.array([0, Status.NONFINITE_SAMPLE, 0, both]))], "other": 1.0}
    with pytest.raises(StatusError) as caught:
        check(results)
    first, second = str(caught.value).splitlines()
    assert first.startswith("replications 1, 3: a sample was NaN")
    assert second == "replication 3: the buffer of atoms was full; raise capacity="


def test_check_shortens_long_lists_and_indexes_grids():
    with pytest.raises(StatusError, match="8, 9 and 1,990 more: "):
        check(Result(np.ones(2000, int)))
    with pytest.raises(StatusError, match=r"replication \(1, 0\): "):
        check(Result(np.array([[0, 0], [1, 0]])))


def test_clear_and_traced_results_pass_through_checked():
    clear = Result(np.zeros(3, int))
    assert checked(clear) is clear
    assert jax.jit(checked)(Result(np.int32(1))).status == 1
    with pytest.raises(TypeError, match="return the results from jit"):
        jax.jit(check)(clear)


def test_invalid_traced_settings_are_flagged_lane_by_lane():
    flags = jax.jit(jax.vmap(lambda scale: flag_invalid([Normal(0.0, scale)])))
    assert flags(np.array([1, -1, np.nan, 2])).tolist() == [0, 2, 2, 0]
