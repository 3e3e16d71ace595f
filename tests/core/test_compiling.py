"""Compiled programs are dropped before they use up the process's memory mappings."""

import jax
import numpy as np
import pytest

import dpjax as dp
from dpjax.core import compiling

pytestmark = pytest.mark.skipif(not compiling._MOST_MAPPINGS.exists(), reason="only Linux says")


def mappings():
    return len(compiling._MAPPINGS.read_bytes().splitlines())


@pytest.fixture
def allow(monkeypatch, tmp_path):
    """Sets the limit that is read, as a multiple of the mappings now held."""
    monkeypatch.setattr(compiling, "_MOST_MAPPINGS", tmp_path / "limit")
    return lambda multiple: (tmp_path / "limit").write_text(f"{int(multiple * mappings())}\n")


@pytest.mark.parametrize(("multiple", "drops"), [(2.0, []), (1.2, [True])])
def test_programs_are_dropped_only_near_the_limit(allow, monkeypatch, multiple, drops):
    calls = []
    with monkeypatch.context() as patch:
        patch.setattr(jax, "clear_caches", lambda: calls.append(True))
        allow(multiple)
        compiling.make_room()
    assert calls == drops


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
def test_fits_of_new_shapes_do_not_pile_up_near_the_limit(allow):
    model = dp.Mixture(dp.weights.Dirichlet(), dp.components.Normal())

    def fit(y):
        return dp.infer(0, model, y, None, 2, 20, 20).num_clusters

    allow(0.1)
    held = []
    for size in range(20, 24):
        found = fit(np.linspace(-2, 2, size))
        held.append(mappings())
    assert held[-1] - held[0] < 400
    assert jax.jit(fit)(np.linspace(-2, 2, 23)).shape == found.shape
