"""`dpjax.fit` as scikit-learn estimators. A fitted one keeps its result in `fit_`."""

from typing import Any, Self

import narwhals as nw
import numpy as np

from dpjax.data.sheets import Sheet
from dpjax.families.tables import fitting

try:
    from sklearn import base
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        'dpjax.sklearn needs scikit-learn; run pip install ".[sklearn]" in a clone of dpjax'
    ) from error

__all__ = ["MixtureClusterer", "MixtureImputer", "MixtureRegressor"]


class _Estimator(base.BaseEstimator):
    def __init__(
        self,
        *,
        types: dict[Any, Any] | None = None,
        num_chains: int | None = None,
        num_warmup: int | None = None,
        num_draws: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.types, self.random_state = types, random_state
        self.num_chains, self.num_warmup, self.num_draws = num_chains, num_warmup, num_draws

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _columns(self, X: Any, *, reset: bool = False) -> dict[str, Any]:
        """By their names in the fitted frame, or else x0, x1 and so on."""
        if not reset:
            check_is_fitted(self)
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if isinstance(frame, nw.DataFrame):
            validate_data(self, X, reset=reset, skip_check_array=True)
            columns = list(frame.iter_columns())
        else:
            options = {"ensure_all_finite": "allow-nan", "ensure_min_samples": 1 + reset}
            columns = list(validate_data(self, X, reset=reset, dtype=np.float64, **options).T)
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(len(columns))])
        return dict(zip(names, columns, strict=True))

    def _fit(self, columns: dict[str, Any], plain: Any, **roles: Any) -> None:
        """Any `plain` columns that hold numbers are real, so that any new value will do."""
        sheet = Sheet(columns)
        types = {
            name: "real"
            for name in plain
            if sheet.cells(name).values.dtype != object and sheet.cells(name).levels is None
        }
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        sizes = {name: getattr(self, name) for name in ("num_chains", "num_warmup", "num_draws")}
        self.fit_ = fitting.fit(seed, columns, types=types | (self.types or {}), **roles, **sizes)


class MixtureClusterer(base.ClusterMixin, _Estimator):
    """Clusters and a density for rows with gaps, and in a frame, with text.

    Args:
        types, num_chains, num_warmup, num_draws: as for `dpjax.fit`, but numbers are real unless
            `types` says otherwise. An array's columns are named x0, x1 and so on.

    Attributes:
        labels_: each fitted row's cluster, 0 for the largest.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit all the columns together; y is ignored."""
        columns = self._columns(X, reset=True)
        self._fit(columns, columns, y=list(columns))
        self.labels_ = self.fit_.partition()
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's chance of each cluster, given that it joins one of them."""
        columns = self._columns(X)
        chances = self.fit_.membership(columns)[:, :-1] + np.finfo(float).tiny
        return chances / chances.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest cluster."""
        return self.predict_proba(X).argmax(1)

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log density."""
        columns = self._columns(X)
        return self.fit_.log_prob(columns)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log density."""
        return float(self.score_samples(X).mean())


class MixtureRegressor(base.RegressorMixin, _Estimator):
    """A regression that learns the whole distribution of y. Its arguments are the clusterer's.

    The outcome's type is inferred, and `types` knows it as "target".
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit y given the columns of X."""
        y = validate_data(self, y=y, y_numeric=True)
        columns, name = self._columns(X, reset=True), "target"
        while name in columns:
            name += "_"
        self._fit(
            columns | {name: y.astype(float)},
            [*columns, *[name] * (len(set(y)) <= 10)],
            y=name,
            x=list(columns),
        )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's predictive mean."""
        columns = self._columns(X)
        return self.fit_.mean(columns)

    def predict_quantiles(self, X: Any, probabilities: Any) -> np.ndarray:
        """Shape [rows, probabilities]."""
        columns = self._columns(X)
        return self.fit_.quantile(probabilities, columns)


class MixtureImputer(base.OneToOneFeatureMixin, base.TransformerMixin, _Estimator):
    """Fills gaps with medians and modes, given the rest of their rows.

    Its arguments are the clusterer's, but every column's type is inferred.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit all the columns together; y is ignored."""
        columns = self._columns(X, reset=True)
        self._fit(columns, (), y=list(columns))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """An array with no gaps: of floats, or of objects if some column holds text."""
        columns = self._columns(X)
        sheet = Sheet(self.fit_.impute(columns))
        return np.column_stack([sheet.cells(name).values for name in columns])
