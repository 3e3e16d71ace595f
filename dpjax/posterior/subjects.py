"""A mixture that was fitted to subjects: predictions for new ones, and for known ones."""

from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from dpjax.components.program.marginal import Marginal
from dpjax.core.pytree import is_concrete, over_replications
from dpjax.data.reading import read_subjects
from dpjax.data.rows import Rows
from dpjax.data.subjects import Subjects
from dpjax.moves.gradient.starting import require_one_prior_each
from dpjax.posterior import partitions, prediction, traced_partitions
from dpjax.posterior.criteria import Criterion, Scored
from dpjax.posterior.diagnostics import require_one_known
from dpjax.posterior.draws import Draws
from dpjax.posterior.fit import Fit
from dpjax.posterior.predicting import INTEGRATED_DRAWS, Predictions

Unit = Literal["subjects", "rows"]


class SubjectFit(Fit):
    """The result of `infer` with `subjects=`. Its own predictions are for a new subject a row.

    `labels` and `partition` have an entry for each row, and `draws.sizes` counts subjects.
    """

    _subjects: Subjects

    @property
    def subjects(self) -> np.ndarray:
        """The S ids, sorted. That is their order in `values`, [chains, draws, S, ...]."""
        return np.array(self._subjects.ids or range(len(self._subjects)))

    def for_subjects(self, subjects: Any) -> "KnownSubjects":
        """Predictions for fitted subjects, given their clusters and their own parameters.

        Args:
            subjects: one id; or one for each row of the y or x that will be asked about.

        Returns:
            An object with `log_prob`, `mean`, `quantile`, `sample` and the fit's other predictions.
        """
        require_one_known(self)
        codes = self._subjects.codes_of(subjects)
        if codes.ndim > 1 or not codes.size:
            raise ValueError(f"subjects must be one id or a list of some; got {list(codes.shape)}")
        if (
            unseen := ~np.isin(codes, np.asarray(self._subjects.codes)[np.asarray(self.rows.mask)])
        ).any():
            raise ValueError(
                f"every row of the subject {self._subjects.ids[codes[unseen][0]]!r} was masked; "
                "predict for it with the fit itself, as for a new subject"
            )
        return KnownSubjects(self.model, self.rows, self._subject_draws(), self.status, codes)

    def log_prob_subjects(
        self, y: Any, x: Any = None, *, subjects: Any, mask: Any = None
    ) -> np.ndarray:
        """The log predictive density of all of each new subject's rows together.

        Args:
            y, x, subjects, mask: as for `infer`. Every subject is taken to be new.

        Returns:
            One for each subject, in the sorted order of their ids.
        """
        require_one_known(self)
        rows = self._new_rows(y, x, mask)[0]
        model, draws, units, volumes, *_ = self._as_new(
            rows, read_subjects(self.model, subjects, rows)
        )
        return np.asarray(prediction.log_prob(model, draws, units.y, units.x)) - volumes

    def membership(
        self,
        y: Any,
        x: Any = None,
        *,
        partition: Any = None,
        mask: Any = None,
        subjects: Any = None,
    ) -> Array:
        """As `Fit.membership`; with `subjects`, of each new subject given all its rows.

        Returns:
            With `subjects`, shape [S, C + 1], in the sorted order of their ids.
        """
        if subjects is None:
            return super().membership(y, x, partition=partition, mask=mask)
        (draws, overlaps), rows = self._overlaps(partition), self._new_rows(y, x, mask)[0]
        model, units = self._by_subject(rows, read_subjects(self.model, subjects, rows))
        step = -(-len(overlaps) // INTEGRATED_DRAWS)
        kept = jax.tree.map(lambda leaf: leaf[::step], (draws.pooled(), overlaps))
        return _membership(model, *kept, units)

    @over_replications
    def partition(self, loss: str = "vi") -> Any:
        """As `Fit.partition`, in which every subject counts once, however many rows it has."""
        if not is_concrete(self.labels, self.rows.mask, self._subjects):
            draws = self._subject_labels().reshape(-1, len(self._subjects))
            best = traced_partitions.best_partition(draws, loss, self._label_bound)
            return jnp.where(self.rows.mask, best[self._subjects.codes], -1)
        present, codes = np.asarray(self.rows.mask), np.asarray(self._subjects.codes)
        real_codes, places = np.unique(codes[present], return_inverse=True)
        draws = self._subject_labels().reshape(-1, len(self._subjects))[:, real_codes]
        labels = np.full(len(codes), -1)
        labels[present] = partitions.best_partition(draws, loss)[places]
        return labels

    @over_replications
    def waic(self, of: Unit = "subjects") -> Criterion:
        """As `Fit.waic`, for new "subjects", or for new "rows" of the known subjects."""
        return self._scored(of).waic()

    @over_replications
    def lpml(self, of: Unit = "subjects") -> Criterion:
        """As `Fit.lpml`, leaving out whole "subjects", or single "rows"."""
        scored = self._scored(of)
        if type(scored.draws) is not Draws:
            return scored.lpml(scored.draws, None)
        return scored.lpml(self._labelled_draws(), self._subject_labels())

    def _scored(self, of: Unit = "subjects") -> Scored:
        if of == "subjects":
            return self._as_new(self.rows, self._subjects)
        if of != "rows":
            raise ValueError(f'of must be "subjects" or "rows"; got {of!r}')
        rows = self.rows.replace(x=(self.rows.x, self._subjects.codes))
        volumes = self._log_volume(self.rows.y)
        return Scored(
            self._bare, self._subject_draws(), rows, volumes, "new rows of known subjects"
        )

    def _as_new(self, rows: Rows, subjects: Any) -> Scored:
        (model, units), draws = self._by_subject(rows, subjects), self._predictive_draws
        if isinstance(self._bare.components, Marginal):
            table = _log_marginals(model, draws, units)
            draws = _Tabulated(draws.sizes, table, None, {}, draws.overflow)
        volumes = self._log_volume(rows.y)
        if is_concrete(volumes, rows, subjects):
            volumes = np.bincount(subjects.codes, volumes * np.asarray(rows.mask), len(units))
        else:
            volumes = jax.ops.segment_sum(
                jnp.where(rows.mask, volumes, 0), subjects.codes, len(units)
            )
        return Scored(
            model, draws, units, volumes, "new subjects", subjects.ids or tuple(range(len(units)))
        )

    def _by_subject(self, rows: Rows, subjects: Any) -> tuple[Any, Rows]:
        model, units = self._bare._by_subject(rows, subjects)
        # `infer` has flagged the fitted rows already.
        if isinstance(self._bare.components, Marginal) and (
            rows is not self.rows or is_concrete(model, units)
        ):
            require_one_prior_each(model, units)
        return model, units

    def _subject_labels(self) -> Any:
        """Shape [chains, kept, S]; a masked row's is -1, so a subject has its rows' largest."""
        if not is_concrete(self.labels, self.rows.mask, self._subjects):
            blank = jnp.full((*self.labels.shape[:-1], len(self._subjects)), -1, self.labels.dtype)
            return blank.at[..., self._subjects.codes].max(self.labels)
        present, codes = np.asarray(self.rows.mask), np.asarray(self._subjects.codes)
        rows = np.zeros(len(self._subjects), int)
        rows[codes[present]] = np.flatnonzero(present)
        return np.asarray(self.labels)[..., rows]

    def _subject_draws(self) -> Draws:
        return _SubjectDraws(**vars(self._labelled_draws()), labels=self._subject_labels())

    @property
    def _extent_of_data(self) -> str:
        count = len(np.unique(np.asarray(self._subjects.codes)[np.asarray(self.rows.mask)]))
        return f"{super()._extent_of_data} of {count:,} subjects"


class KnownSubjects(Predictions):
    """A fit's predictions for some of its own subjects."""

    _codes: Any

    _describes_rows: ClassVar = False
    _is_saved: ClassVar = False

    @property
    def _predictive_draws(self) -> Draws:
        return self.draws

    def _new_rows(self, y: Any, x: Any, mask: Any) -> tuple[Rows, Array, bool]:
        rows, status, single = super()._new_rows(y, x, mask)
        shape = self._shape(() if single else (len(rows),))
        return _spread(rows.replace(x=(rows.x, self._codes.reshape(-1))), shape), status, not shape

    def _covariates(self, x: Any) -> tuple[Any, tuple[int, ...]]:
        x, places = super()._covariates(x)
        return _spread((x, self._codes.reshape(-1)), self._shape(places)), self._shape(places)

    def _shape(self, places: tuple[int, ...]) -> tuple[int, ...]:
        if places and self._codes.ndim and places != self._codes.shape:
            raise ValueError(
                f"there are {places[0]:,} rows and {len(self._codes):,} ids; give for_subjects one "
                "id, or one for each row"
            )
        return places or self._codes.shape


def _spread(rows: Any, shape: tuple[int, ...]) -> Any:
    return jax.tree.map(
        lambda leaf: jnp.broadcast_to(leaf, (*(shape or (1,)), *leaf.shape[1:])), rows
    )


class _SubjectDraws(Draws):
    """Draws with each subject's `labels` [..., S], for which a row's x is a pair: x and a code."""

    labels: Any

    _is_saved: ClassVar = False

    def log_prob(self, model: Any, y: Any, x: Any, *, smooth: bool) -> Array:
        components, atom = self._own(model, x[1])
        return components.log_prob(atom, y, x[0])

    def cdf(self, model: Any, y: Array, x: Any) -> Array:
        components, atom = self._own(model, x[1])
        return components.cdf(atom, y, x[0])

    def mean(self, model: Any, x: Any) -> Array:
        components, atom = self._own(model, x[1])
        return components.expectation(atom, x[0])

    def sample(self, model: Any, label_key: Array, row_key: Array, x: Any) -> Any:
        components, atom = self._own(model, x[1])
        return components.sample(row_key, atom, x[0])

    def _own(self, model: Any, code: Array) -> tuple[Any, Any]:
        components = model.components.given(self.component_values)
        components = components.of_subject(code) if isinstance(components, Marginal) else components
        return components, jax.tree.map(lambda leaf: leaf[self.labels[code]], self.atoms)


class _Tabulated(Draws):
    """Draws whose `atoms` [..., S] are the subjects' log densities, by their codes."""

    _is_saved: ClassVar = False

    def log_prob(self, model: Any, y: Any, x: Any, *, smooth: bool) -> Array:
        return self.atoms[y]


def _log_terms(model: Any, draw: Draws, units: Rows) -> Array:
    """log(weight times likelihood) of each component for each new subject, shape [K, S]."""
    components = model.components.given(draw.component_values)
    log_weights = jax.vmap(
        lambda x: model.weights.log_weights(draw.weights, x), out_axes=1, axis_size=len(units)
    )(units.x)
    return log_weights + lax.map(lambda atom: components.log_marginals(atom, units), draw.atoms)


@jax.jit
def _log_marginals(model: Any, draws: Draws, units: Rows) -> Array:
    """Each subject's log density as a new one, shape [chains, draws, S]."""
    values = lax.map(lambda draw: logsumexp(_log_terms(model, draw, units), 0), draws.pooled())
    return values.reshape(*draws.overflow.shape, -1)


@jax.jit
def _membership(model: Any, draws: Draws, overlaps: Array, units: Rows) -> Array:
    """Shape [S, C + 1], from pooled draws and their labels' `overlaps` [draws, K, C + 1]."""

    def add(total: Array, each: tuple[Draws, Array]) -> tuple[Array, None]:
        terms = _log_terms(model, each[0], units)[:, :, None] + jnp.log(each[1])[:, None]
        return jnp.logaddexp(total, logsumexp(terms, 0)), None

    start = jnp.full((len(units), overlaps.shape[-1]), -jnp.inf, float)
    return jax.nn.softmax(lax.scan(add, start, (draws, overlaps))[0])
