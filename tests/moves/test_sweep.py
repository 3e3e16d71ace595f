"""A list of moves as a method: its order, its refusals and its acceptance rates."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dpjax as dp
from dpjax import components, moves, weights
from dpjax.inference import Sweep, default_sweep

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")

KEY, Y = jax.random.key(0), np.arange(12.0) % 5
MODEL = dp.Mixture(weights.Dirichlet(), components.Poisson())


class Coin(moves.Move):
    """Changes nothing. It reports a share of 4 proposals after warm-up, and all of them in it."""

    heads: Any = 1

    def step(self, key, state, model, data):
        return state, moves.MoveInfo(jnp.where(state.sweep < state.num_warmup, 4, self.heads), 4)


def names(sweep):
    return " ".join(type(move).__name__ for move in sweep.moves)


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ([moves.Assignment()], "Assignment"),
        ([moves.SplitMerge(), Coin()], "SplitMerge WeightUpdate AtomUpdate Coin"),
        ([moves.SplitMerge(), moves.AtomUpdate()], "SplitMerge AtomUpdate WeightUpdate"),
        ([moves.SliceAssignment()] * 2, "SliceAssignment SliceAssignment WeightUpdate"),
        (
            [moves.SliceAssignment(), moves.WeightUpdate(every=2)],
            "SliceAssignment WeightUpdate WeightUpdate",
        ),
    ],
)
def test_what_a_move_integrates_out_is_drawn_before_it_is_read(listed, expected):
    assert names(Sweep(listed)) == names(Sweep(Sweep(listed).moves)) == expected


def test_the_default_sweep_gives_the_default_fit():
    sweep = default_sweep(MODEL, Y)
    assert names(sweep) == "CollapsedAssignment WeightUpdate AtomUpdate"
    plain, listed = (dp.infer(KEY, MODEL, Y, None, 2, 5, 9, method=each) for each in (None, sweep))
    np.testing.assert_array_equal(listed.labels, plain.labels)
    assert listed.acceptance == plain.acceptance == dict.fromkeys(names(sweep).split(), 1)


def test_a_printed_sweep_can_be_typed_in_again():
    sweep = Sweep([moves.PairMoves(5, every=2), moves.HyperparameterUpdate("rate")], 16)
    again = eval(repr(sweep), {"Sweep": Sweep, **vars(moves)})
    assert jax.tree.structure(again) == jax.tree.structure(sweep)


def test_rates_count_the_sweeps_after_warm_up_through_growth_saving_and_extending(tmp_path):
    sweep = Sweep([*default_sweep(MODEL, Y).moves, Coin(1), Coin(3, every=3)], capacity=2)
    fit = dp.infer(KEY, MODEL, Y, None, 2, 7, 9, method=sweep)
    assert fit.method.capacity > 2
    dp.save(tmp_path / "fit.npz", fit)
    for each in fit, dp.extend(dp.load(tmp_path / "fit.npz", like=fit), 5):
        assert (each.acceptance["Coin"], each.acceptance["Coin 2"]) == (0.25, 0.75)
    assert "Coin 0.25, Coin 2 0.75" in fit.summary()


def test_each_replication_has_its_own_rates():
    def rate(heads):
        sweep = Sweep([*default_sweep(MODEL, Y).moves, Coin(heads)])
        return dp.infer(KEY, MODEL, Y, None, 3, 2, 4, method=sweep)

    np.testing.assert_array_equal(jax.vmap(rate)(jnp.array([0, 2])).acceptance["Coin"], [0, 0.5])


def test_the_rate_of_splits_and_merges_is_how_often_the_clusters_change_in_number():
    with pytest.warns(UserWarning, match="no move of this Sweep redraws the labels, so"):
        fit = dp.infer(KEY, MODEL, Y, None, 2, 0, 200, method=Sweep([moves.SplitMerge()], 16))
    changes = np.count_nonzero(np.diff(fit.num_clusters))
    # Each chain's first sweep is not among the differences.
    assert 0 < changes <= round(400 * float(fit.acceptance["SplitMerge"])) <= changes + 2


def test_a_subclass_may_wrap_the_librarys_update():
    class Tagged(weights.Dirichlet):
        def update(self, key, state, labels, sizes, x):
            state, order = super().update(key, state, labels, sizes, x)
            return state.replace(latent=state.latent + 1), order

    method, model = dp.inference.Blocked(8), MODEL.replace(weights=Tagged())
    state, _ = method.step(KEY, method.init(KEY, model, Y), model, Y)
    assert state.weights.latent == 1
    assert np.exp(state.weights.log_weights).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("move", "message"),
    [
        (moves.PairMoves(), "PairMoves needs scalar Normal components, not Poisson"),
        (moves.StickMoves(), "StickMoves needs Sticks weights, not Dirichlet"),
        (moves.SpatialAssignment(), "needs SpatialGamma weights"),
        (moves.BaseMeasureUpdate(), "needs components with a joint update"),
        (moves.HyperparameterUpdate("rate"), "no prior for 'rate'"),
    ],
)
def test_a_move_that_does_not_suit_the_model_is_refused(move, message):
    with pytest.raises(ValueError, match=message):
        dp.infer(KEY, MODEL, Y, method=Sweep([move]))


def test_mistakes_in_a_sweep_or_a_move_are_named():
    class Bare(moves.Move):
        def step(self, key, state, model, data):
            return state

    class Shrinking(moves.Move):
        def step(self, key, state, model, data):
            return state.replace(labels=state.labels[1:]), moves.MoveInfo()

    for listed in [], moves.Assignment(), [moves.Assignment], "blocked":
        with pytest.raises(TypeError, match="takes a list of moves"):
            Sweep(listed)
    for blocks, message in ("atoms", "are tuples of"), (("labels", "atoms"), "labels and more"):
        with pytest.raises(ValueError, match=message):
            type("Mistaken", (moves.Move,), {"integrates_out": blocks})()
    with pytest.raises(ValueError, match="every must be"):
        moves.SplitMerge(every=0)
    state = dp.inference.Collapsed(8).init(KEY, MODEL, Y)
    for kind, message in (Bare, "must return the state and"), (Shrinking, r"labels went from \(12"):
        with pytest.raises(TypeError, match=message):
            Sweep([kind()]).step(KEY, state, MODEL, Y)
    with pytest.raises(TypeError, match="a TopicModel has its own methods"):
        default_sweep(dp.TopicModel(5), Y)


def test_a_vector_of_decisions_counts_as_so_many_proposals():
    class Decided(moves.Move):
        def step(self, key, state, model, data):
            return state, moves.MoveInfo(jnp.arange(4) < 3)

    sweep = Sweep([*default_sweep(MODEL, Y).moves, Decided()])
    assert dp.infer(KEY, MODEL, Y, None, 1, 0, 4, method=sweep).acceptance["Decided"] == 0.75


def test_whatever_no_move_updates_is_named():
    normal = components.Normal(dp.distributions.Normal(), rate=dp.distributions.Gamma(2.0))
    model = dp.Mixture(weights.KernelSticks(dp.distributions.Normal()), normal)
    sweep = Sweep([moves.Assignment(), moves.WeightUpdate(), moves.BaseMeasureUpdate()])
    assert "redraws the sticks or mean, so" in sweep._omission(model)
    assert default_sweep(model, Y, Y)._omission(model) == ""


def test_a_move_may_integrate_out_only_what_can_be_drawn_exactly():
    class Collapsing(Coin):
        integrates_out = ("weights",)

    class Annotated(Coin):
        reads: tuple = ("atoms",)

    model = MODEL.replace(weights=weights.KernelSticks(dp.distributions.Normal()))
    with pytest.raises(ValueError, match="Collapsing integrates out the weights, which no move"):
        dp.infer(KEY, model, Y, Y, method=Sweep([Collapsing()]))
    with pytest.raises(TypeError, match="give reads no annotation"):
        Annotated()
