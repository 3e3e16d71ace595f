import dataclasses
import types
from typing import NamedTuple

import jax
import numpy as np
import pytest

from dpjax import Status, StatusError, check, replicate, summarize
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


def test_invalid_traced_arguments_are_flagged_lane_by_lane():
    flags = jax.jit(jax.vmap(lambda scale: flag_invalid([Normal(0.0, scale)])))
    assert flags(np.array([1, -1, np.nan, 2])).tolist() == [0, 2, 2, 0]


class Pair(NamedTuple):
    mean: float
    status: np.ndarray


@dataclasses.dataclass
class Unregistered:
    status: np.ndarray


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Registered:
    status: np.ndarray


@pytest.mark.parametrize(
    "wrap",
    [
        lambda status: status,
        lambda status: {"mean": 1.0, "status": status},
        lambda status: {"status": {"first": 0 * status, "second": status}},
        lambda status: [(Pair(1.0, status),)],
        lambda status: {"inner": Unregistered(status)},
        lambda status: Unregistered(Registered(status)),
        lambda status: Unregistered(Result(status)),
        lambda status: types.SimpleNamespace(status=status),
    ],
)
def test_a_status_is_found_without_its_result(wrap):
    check(wrap(np.zeros(2, np.int32)))
    with pytest.raises(StatusError, match="replication 1: the buffer"):
        check(wrap(np.array([0, Status.BUFFER_FULL], np.int32)))


def test_other_things_are_not_taken_for_flags():
    check([{"status": each} for each in ("ok", 1.0, True, None, 404, np.array([-1, 1]))])
    check({"count": np.array([1, 2], np.int32)})
    assert summarize(np.array([1, 3], np.int32)).mean == 2


def test_a_status_with_no_name_draws_a_warning():
    with pytest.warns(RuntimeWarning, match="return it by name"):
        check((1.0, np.int32(1)))


def test_a_reducer_may_keep_the_status_alone():
    def trial(key):
        return Result(jax.numpy.int32(1))

    kept = replicate(trial, 0, 2, reduce=lambda result: {"status": result.status})
    for consumer in check, summarize:
        with pytest.raises(StatusError, match="replications 0, 1: a sample"):
            consumer(kept)
    with pytest.warns(RuntimeWarning, match="dropped failure flags"):
        replicate(lambda key: Pair(1.0, trial(key).status), 0, 2, reduce=lambda pair: pair.mean)
