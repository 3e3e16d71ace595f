"""Every kind of fit, as the release saved it, offers the one protocol."""

from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import dpjax as dp
from dpjax.posterior.fit import Fit
from dpjax.posterior.fitted import Fitted

FIXTURES = Path(__file__).parents[1] / "io"
FIRST_TRACES = {
    "local": "num_clusters",
    "polya_urn": "num_clusters",
    "topics": "num_topics",
    "memoizer": "num_tables",
}


@pytest.fixture(scope="module")
def fits():
    return dp.load(FIXTURES / "format_1_dependent.npz")["fits"]


@pytest.mark.parametrize(("name", "first"), FIRST_TRACES.items())
def test_fits_with_chains(fits, name, first):
    fit, traces = fits[name], fits[name].traces()
    assert isinstance(fit, Fitted)
    assert {trace.shape for trace in traces.values()} == {(1, 4)}
    assert set(fit.values) <= {each.partition("[")[0] for each in traces}
    assert list(fit.diagnostics().r_hat) == list(traces)
    assert fit._convergence_warning in fit.summary().partition("Warning: ")[2] != ""
    assert f"1 x 4 draws by {type(fit.method).__name__}" in repr(fit)
    ax = dp.plot.chains(fit, ax=Figure().subplots())
    assert ax.get_ylabel() == first
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), traces[first][0])


@pytest.mark.long
@pytest.mark.parametrize(("name", "first"), FIRST_TRACES.items())
def test_any_chains_go_to_arviz(fits, name, first):
    exported = dp.interop.to_arviz(fits[name]).posterior
    np.testing.assert_array_equal(exported[first], fits[name].traces()[first])
    if first != "num_clusters":
        with pytest.raises(ValueError, match="no log likelihood by row"):
            dp.interop.to_arviz(fits[name], log_likelihood=True)


def test_a_segmentation_has_a_summary_and_no_draws():
    saved = dp.load(FIXTURES / "format_1_segments.npz")
    leaves = jax.tree.leaves(saved, is_leaf=lambda node: isinstance(node, Fitted))
    fit = next(each for each in leaves if isinstance(each, Fitted))
    assert fit.values == fit.traces() == fit.diagnostics().mean == {}
    assert f"Layers: {fit.num_clusters[0]}" in fit.summary()
    assert not fit._convergence_warning
    with pytest.raises(ValueError, match="no draws"):
        dp.plot.chains(fit)


def test_an_urns_fit_still_passes_for_a_mixtures(fits):
    assert isinstance(fits["polya_urn"], Fit)
    assert isinstance(fits["polya_urn"].model, dp.Mixture)
    assert not hasattr(fits["polya_urn"], "lpml")


def test_a_saved_model_that_is_now_refused_still_loads(tmp_path):
    model = dp.Mixture(dp.weights.Dirichlet(), dp.components.Normal())
    dp.save(tmp_path / "old", model.replace(components=dp.components.MovingNormal()))
    assert isinstance(dp.load(tmp_path / "old").components, dp.components.MovingNormal)
