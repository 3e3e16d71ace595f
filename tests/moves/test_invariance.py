"""Each move by itself must preserve the joint distribution, and so must any order of moves."""

import inspect

import jax
import numpy as np
import pytest
from jax.scipy.stats import norm

from dpjax import Mixture, components, moves, testing, weights
from dpjax.distributions import Gamma, LogNormal, Normal, Uniform
from dpjax.inference import Sweep
from tests.moves.test_beta_sticks import Uneven
from tests.programs import SUBJECTS, counts, logistic

KEY, long = jax.random.key(0), pytest.mark.long
X, GROUPS = np.array([0.1, 0.9, 0.5, 0.2, 0.7, 0.1]), np.array([0.0, 1.0, 0.0, 2.0, 1.0, 0.0])
POSITIVE, UNIT = Gamma(4.0, 4.0), Uniform(0.0, 1.0)

KERNEL = weights.KernelSticks(UNIT, POSITIVE, LogNormal(-0.5, 0.4))
PAIR = weights.Groups([0.0, 1.0, 2.0])
WEIGHTS = {
    "urn": (weights.PitmanYor(POSITIVE, Uniform(0.0, 0.2)), 40, None),
    "normalized": (weights.Normalized(POSITIVE, Uniform(0.0, 0.2)), 40, None),
    "beta": (Uneven(POSITIVE), 24, None),
    "hierarchy": (weights.HierarchicalDirichlet(3, POSITIVE, POSITIVE), 20, GROUPS),
    "discounted": (weights.HierarchicalPitmanYor(3, POSITIVE, 1.0, Uniform(0, 0.8)), 20, GROUPS),
    "kernel": (KERNEL, 6, X),
    "local": (weights.LocalDirichlet(UNIT, POSITIVE, LogNormal(-0.5, 0.4)), 6, X),
    "probit": (weights.ProbitSticks(X[:3], POSITIVE, LogNormal(0.0, 0.5), UNIT), 5, X),
    "nested": (weights.Nested(KERNEL, POSITIVE, width=2), 9, X),
    "ordered": (weights.OrderBased(0.0, 1.0, POSITIVE, Gamma(6.0, 3.0)), 8, X),
    "spatial": (weights.SpatialGamma(weights.Lifetimes([0.0, 1.0, 2.0]), POSITIVE), 96, GROUPS),
    "grouped": (weights.GroupedDirichlet(PAIR, POSITIVE), 20, GROUPS),
    "with x": (weights.Dirichlet(1.0), 24, X),
}
COMPONENTS = {
    "normal": components.Normal(0.0, 0.5, 3.0, 2.0),
    "learned": components.Normal(Normal(), POSITIVE, Uniform(2.0, 5.0), POSITIVE),
    "full": components.MultivariateNormal(np.zeros(2), POSITIVE, Uniform(3.0, 8.0)),
    "lines": components.LinearRegression(np.zeros(2), POSITIVE, 3.0, POSITIVE),
    "curves": components.GaussianProcess(X[:3], LogNormal(0.0, 0.5), POSITIVE, 1.0, 3.0),
    "linked": components.LinkedNormal(PAIR, POSITIVE, 3.0),
    "field": components.SpatialField([0.0, 1.0], amplitude=POSITIVE, noise=POSITIVE),
    "custom": components.Custom(
        {"mean": Normal()},
        lambda atom, y: norm.logpdf(y, atom["mean"]),
        lambda key, atom: atom["mean"] + jax.random.normal(key),
    ),
    "logistic": components.Program(logistic),
    "counts": components.Program(counts),
}

CASES = [
    (moves.Assignment(), ["urn", "beta", "kernel"]),
    (moves.MarginalAssignment(), ["beta", "probit"]),
    (moves.CollapsedAssignment(), ["urn", "normalized", "beta", "spatial"]),
    (moves.SliceAssignment(), ["urn", "normalized", "beta"]),
    (moves.DependentAssignment(), ["hierarchy", "grouped linked"]),
    (moves.SpatialAssignment(), ["spatial"]),
    (moves.SpatialAssignment(slices=True), ["spatial"]),
    (moves.PairMoves(), ["urn", "normalized"]),
    (moves.BirthDeath(), ["urn", "urn custom"]),
    (moves.StickMoves(), ["kernel", "local", "probit"]),
    (moves.NestedMoves(), ["nested"]),
    (moves.OrderMoves(), ["ordered"]),
    (moves.RestrictedScans(), ["urn", "hierarchy", "discounted", "kernel", "local", "ordered"]),
    (moves.SplitMerge(), ["urn", "normalized", "beta", "spatial"]),
    (moves.FranchiseMoves(), ["hierarchy", "hierarchy full"]),
    (moves.GatedSplitMerge(num_proposals=4), ["kernel", "local"]),
    (moves.WeightUpdate(), [*list(WEIGHTS)[:-2], "grouped linked"]),
    (moves.AtomUpdate(), ["urn", "urn custom", "grouped linked"]),
    (moves.HyperparameterUpdate(), ["urn learned", "with x lines"]),
    (moves.BaseMeasureUpdate(), ["urn learned", "urn full", "with x lines", "with x curves"]),
    (moves.BaseMeasureUpdate(), ["grouped linked", "urn field"]),
    (moves.Hamiltonian(), ["with x logistic", "urn counts", "urn custom"]),
    (moves.NoncentredAssignment(), ["with x logistic", "hierarchy counts", "kernel counts"]),
    (moves.LaplaceSplitMerge(), ["with x logistic", "normalized counts", "beta custom"]),
    (moves.AtomUpdate(), ["with x logistic"]),
]


def check(listed, name):
    prior, _, part = name.rpartition(" ") if " " in name else (name, "", "normal")
    prior, capacity, x = WEIGHTS[prior]
    model, method = Mixture(prior, COMPONENTS[part]), Sweep(listed, capacity)
    subjects = {"logistic": SUBJECTS, "counts": range(6)}.get(part)
    scores = testing.check_joint(
        KEY, model, method, 6, x, subjects=subjects, num_sweeps=20, limit=np.inf
    )
    if part == "linked":
        # Groups with atoms of their own share no clusters, whatever their labels are.
        scores = {
            name: z for name, z in scores.items() if not name.startswith(("clusters", "size"))
        }
    # All the cases together have about 1,400 scores; by chance one passes 4.5 in 1 run of 100.
    assert {name: z for name, z in scores.items() if not abs(z) < 4.5} == {}


def test_every_move_has_a_case():
    kinds = {kind for _, kind in inspect.getmembers(moves, inspect.isclass)}
    assert kinds - {moves.Move, moves.MoveInfo} == {type(move) for move, _ in CASES}


@pytest.mark.parametrize(
    ("move", "name"),
    [
        pytest.param(move, name, id=f"{move}-{name}", marks=[long] * (name != "urn"))
        for move, names in CASES
        for name in names
    ],
)
def test_a_move_alone(move, name):
    check([move], name)


@long
@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_the_moves_for_an_urn(seed):
    random = np.random.default_rng(seed)
    kinds = [type(move) for move, names in CASES if names[0].startswith("urn")]
    listed = [kind(every=int(random.integers(1, 3))) for kind in random.permutation(kinds)]
    check(listed, "urn learned")


def test_a_collapsed_move_fails_unless_what_it_integrates_out_is_redrawn():
    class Undeclared(moves.SplitMerge):
        integrates_out = ()

    with pytest.raises(AssertionError, match="fit"):
        check([Undeclared()], "urn")
