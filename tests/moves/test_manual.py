"""What the manual says of its own move and weights. `test_docs.py` runs the whole page."""

import jax
import numpy as np
import pytest

import dpjax as dp
from tests.inference.test_conformance import COMPONENTS, METHODS
from tests.test_docs import ROOT, blocks

STICKS, MOVE = blocks(ROOT / "docs" / "extending.md", "py")[:2]


def defined(name, old="", new=""):
    namespace = {"__name__": "manual"}
    exec(STICKS.split("\ncounts =")[0], namespace)
    exec(MOVE.split("\nsmall =")[0].replace(old, new), namespace)
    return namespace[name]


def test_each_takes_under_60_lines():
    assert max(len(block.splitlines()) for block in (STICKS, MOVE)) < 60


def test_the_move_passes_the_joint_test_but_not_without_its_prior(planting):
    model = dp.Mixture(dp.weights.Dirichlet(), dp.components.Poisson())

    def check(*change):
        sweep = dp.inference.Sweep([defined("ScaleRate", *change)()], 16)
        return dp.testing.check_joint(jax.random.key(0), model, sweep)

    assert "atom.log_rate" in check()
    if planting:
        with pytest.raises(AssertionError, match="log_rate"):
            check(" + jax.vmap(part.log_prior)(atoms).sum()", "")


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
@pytest.mark.parametrize("name", COMPONENTS)
def test_the_sticks_work_with_every_component_and_method(name):
    part, y, x = COMPONENTS[name]
    model = dp.Mixture(defined("PowerSticks")(), part)
    methods = ["blocked", "slice"] if name == "custom" else METHODS
    scores = {
        method: dp.infer(0, model, y, x, 2, 100, 1000, method=method).log_prob(y, x).mean()
        for method in methods
    }
    assert np.isfinite(scores.pop("variational", 0))
    # A row's log density has a posterior spread under 1, and 2,000 draws are worth over 200.
    assert np.ptp(list(scores.values())) < 4 * np.sqrt(2 / 200 / len(y))
