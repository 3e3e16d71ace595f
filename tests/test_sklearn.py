"""The scikit-learn estimators."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import dpjax as dp
from tests.families.tables.data import animals, with_gaps

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")


def test_a_pipeline_fills_a_frame_and_clusters_it():
    table = with_gaps(animals())
    imputer = dp.sklearn.MixtureImputer(num_chains=2).set_output(transform="pandas")
    clusterer = dp.sklearn.MixtureClusterer(num_chains=2)
    filled = make_pipeline(imputer).fit_transform(table)
    assert list(filled) == list(table)
    assert filled.notna().all(axis=None)
    assert filled.seen[table.seen.notna()].tolist() == table.seen.dropna().tolist()
    labels = clusterer.fit_predict(table)
    assert np.mean(clusterer.predict(table) == labels) > 0.95
    assert clusterer.score(table) > clusterer.score(table.assign(length=table.length[::-1].array))


def test_the_regressor_gives_means_and_quantiles():
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, (200, 2))
    y = np.sin(2 * x[:, 0]) + random.normal(0, 0.1, 200)
    regressor = dp.sklearn.MixtureRegressor().fit(x[:150], y[:150])
    assert regressor.score(x[150:], y[150:]) > 0.95
    low, high = regressor.predict_quantiles(x[150:], [0.05, 0.95]).T
    assert np.mean((low < y[150:]) & (y[150:] < high)) > 0.75


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", ["MixtureClusterer", "MixtureImputer", "MixtureRegressor"])
def test_scikit_learns_own_checks(name):
    results = check_estimator(getattr(dp.sklearn, name)(), on_fail=None)
    assert len(results) > 30
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
