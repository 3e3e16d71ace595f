"""A fitted mixture."""

import abc
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.components.program.planned import Planned
from dpjax.core.problems import Phrase, Problem, Row
from dpjax.core.pytree import is_concrete, over_replications, static
from dpjax.distributions.learnable import Values
from dpjax.mixture import named_values
from dpjax.posterior import partitions, prediction, traced_partitions
from dpjax.posterior.criteria import Criterion, Scored
from dpjax.posterior.diagnostics import hyperparameter_traces, require_one_known
from dpjax.posterior.draws import Draws
from dpjax.posterior.fitted import Fitted
from dpjax.posterior.parameters import distribution_of
from dpjax.posterior.predicting import Predicting, Predictions

NUM_PROBES = 7
_MOST_PAIRED_ROWS = 20_000
_MOST_SHARES = 2**24
_MOST_DIVERGENT, _WATCHED_ENTRIES = 0.01, 8


class ClusterFit(Predicting, Fitted):
    """A fit whose draws assign rows to clusters, and predict new rows.

    Attributes:
        draws: the components' sizes, atoms and weights, with the leading axes [chains, draws].
        labels: each row's component, shape [chains, kept, N], for every `label_stride`-th draw.
            That is every draw until they would pass 2 ** 24 entries. A variational fit has one set
            for all.
        method: as used, with its final capacity.
        state, keys: what `extend` continues from.
        status: failure flags; see `dpjax.check`.
    """

    labels: Array
    method: Any
    state: Any
    keys: Array | None
    status: Array
    thin: int = static()
    label_stride: int = static()
    automatic: bool = static()

    @property
    def num_clusters(self) -> Array:
        """The occupied clusters, shape [chains, draws]."""
        xp: Any = np if is_concrete(self.draws.sizes) else jnp
        return jax.device_put(xp.sum(xp.asarray(self.draws.sizes) > 0, axis=-1))

    @property
    def values(self) -> Values:
        """The draws [chains, draws, ...] of each learned hyperparameter, by name.

        A program's shared parameters are among them, and its subjects', [chains, draws, S, ...].
        """
        return named_values(self.draws.weights, self.draws.component_values)

    @property
    @over_replications
    def unassigned_mass(self) -> Array:
        """The last component's weight, shape [chains, draws]; given x, its mean over some rows."""
        _, x = self.rows.at(self.rows.real_first[:: max(len(self.rows) // 16, 1)])

        def leftover(state: Any) -> Array:
            at = functools.partial(self.model.weights.unassigned_mass, state)
            return at(None) if x is None else jax.vmap(at)(x).mean()

        return jax.vmap(jax.vmap(leftover))(self.draws.weights)

    @over_replications
    def partition(self, loss: str = "vi") -> Any:
        """One label a row, 0 for the largest cluster and -1 for masked rows.

        It has a low posterior expected `loss`: the variation of information ("vi"), or Binder's
        count of wrongly paired rows ("binder"), which tends to split off more small clusters.
        """
        if not is_concrete(self.labels, self.rows.mask):
            pooled = self.labels.reshape(-1, len(self.rows))
            return traced_partitions.best_partition(pooled, loss, self._label_bound)
        labels = np.full(len(self.rows), -1)
        present, draws = self._label_draws()
        labels[present] = partitions.best_partition(draws, loss)
        return labels

    @over_replications
    def co_clustering(self, rows: Any = None) -> Any:
        """The probability [R, R] that two rows share a cluster, for R indices or for all rows."""
        if rows is not None and is_concrete(rows) and np.asarray(rows).dtype.kind in "OSU":
            raise TypeError("co_clustering takes the positions of rows, not names")
        xp: Any = np if is_concrete(self.labels, rows) else jnp
        draws = xp.asarray(self.labels).reshape(-1, len(self.rows))
        if rows is not None:
            # NumPy refuses a position that is out of range, where JAX would clip it.
            pick: Any = np if is_concrete(rows) else jnp
            draws = draws[:, pick.arange(len(self.rows))[pick.asarray(rows).ravel()]]
        if draws.shape[1] > _MOST_PAIRED_ROWS:
            raise ValueError(
                f"co_clustering takes at most {_MOST_PAIRED_ROWS:,} rows; choose some with rows="
            )
        if xp is jnp:
            return traced_partitions.co_clustering(draws)
        together = np.zeros((draws.shape[1],) * 2, np.float32)
        for part in np.array_split(draws, -(-len(draws) // 64)):
            members = np.concatenate([draw == np.unique(draw[draw >= 0])[:, None] for draw in part])
            together += members.T.astype(np.float32) @ members.astype(np.float32)
        return together / len(draws)

    def membership(
        self, y: Any, x: Any = None, *, partition: Any = None, mask: Any = None
    ) -> Array:
        """For each new row, its probability of joining each of C clusters or, last, a new one.

        The clusters are those of `partition`, by default `self.partition()`. A row that joins a
        draw's cluster is shared out as that cluster's members are. A masked row gets zeros.

        Returns:
            Shape [rows, C + 1], or [C + 1] for a row that came without its axis.
        """
        labelled, shares = self._overlaps(partition)
        rows, _, single = self._new_rows(y, x, mask)
        values = prediction.membership(self._bare, labelled, shares, rows.y, rows.x)
        values = jnp.where(rows.mask[:, None], values, 0)
        return values[0] if single else values

    def _overlaps(self, partition: Any) -> tuple[Draws, np.ndarray]:
        """Some draws, and each label's share in the partition's clusters [draws, K, C + 1]."""
        present, draws = self._label_draws()
        labels = np.asarray(self.partition() if partition is None else partition)
        if (
            labels.shape != present.shape
            or labels.dtype.kind not in "iu"
            or labels[present].min() < 0
        ):
            raise ValueError(
                f"partition must hold a label from 0 up for each of the {len(present)} rows"
            )
        # With hundreds of clusters, every draw's table would take gigabytes.
        width = max(self.draws.sizes.shape[-1], int(draws.max()) + 1)
        step = -(-self.draws.overflow.size * width * (int(labels.max()) + 2) // _MOST_SHARES)
        step = -(-step // (self.label_stride or 1))
        draws = draws.reshape(len(self.labels), -1, draws.shape[1])[:, ::step]
        tables = partitions.contingency(
            labels[present].astype(np.intp), np.concatenate(draws, dtype=np.intp)
        )
        tables = np.pad(tables, ((0, 0), (0, width - tables.shape[1]), (0, 1)))
        tables[..., -1] = tables.sum(-1) == 0
        labelled = self._labelled_draws(step)
        shares = tables / tables.sum(-1, keepdims=True)
        return labelled, np.broadcast_to(shares, (labelled.overflow.size, *shares.shape[1:]))

    @over_replications
    def waic(self) -> Criterion:
        """Watanabe's criterion, on the log density scale; times -2 for the deviance scale.

        One known fit warns if some row's log density has a posterior variance above 0.4, where the
        criterion is unreliable (Vehtari, Gelman and Gabry 2017).

        Returns:
            A `Criterion`, with a `total` and each row's share of it.
        """
        return self._scored().waic()

    @over_replications
    def traces(self) -> dict[str, Any]:
        """Quantities [chains, draws] that do not depend on the components' order.

        They are the number of clusters, the learned hyperparameters, and the log density of F at a
        few of the rows, spread over the data's range. One known fit names those rows, as in
        "log_density[row 17]"; a traced or stacked one has "log_density[0]" to "log_density[6]".
        """
        traces, shape = super().traces(), self.draws.overflow.shape
        xp: Any = np if is_concrete(self.rows) else jnp
        y, x, mask = jax.tree.map(xp.asarray, (self.rows.y, self.rows.x, self.rows.mask))
        first = jax.tree.leaves(y)[0].reshape(len(mask), -1)[:, 0]
        ranks = np.arange(1, 2 * NUM_PROBES, 2, dtype=np.int32) * mask.sum() // (2 * NUM_PROBES)
        probes = xp.lexsort((first, ~mask))[ranks]
        y, x = jax.tree.map(lambda leaf: leaf[probes], (y, x))
        values = prediction.log_prob_draws(self._bare, self.draws, y, x)
        is_known = is_concrete(values, probes)
        values = (np.asarray(values) if is_known else values) - self._log_volume(y)[:, None]
        for place, value in enumerate(values):
            row = Row(int(probes[place])) if is_known else str(place)
            name = Phrase("log_density[", row, "]")
            traces[name if is_known else str(name)] = value.reshape(shape)
        return traces

    @property
    def _has_chains(self) -> bool:
        return self.keys is not None

    @property
    def _label_bound(self) -> int:
        """A number that every label is below."""
        return len(self.rows)

    def _own_traces(self) -> dict[str, Any]:
        return {"num_clusters": self.num_clusters}

    def _heading(self) -> list[str]:
        chains, draws = self.draws.overflow.shape
        parts = (
            type(part).__name__ for part in (self.model.weights, self.model.components, self.method)
        )
        counts, times = np.unique(self.num_clusters, return_counts=True)
        likeliest = np.sort(np.argsort(-times, kind="stable")[:6])
        return [
            "{} weights, {} components, {} method".format(*parts),
            f"{self._extent_of_data}; {chains} x {draws:,} draws; {self._description()}",
            "Number of clusters: "
            + ", ".join(f"{counts[i]} ({times[i] / times.sum():.0%})" for i in likeliest),
        ]

    @property
    def _extent_of_data(self) -> str:
        return f"{int(self.rows.count):,} rows"

    def _description(self) -> str:
        mass = float(self.unassigned_mass.mean())
        return f"{self.method.capacity} components, leaving a mass of {mass:.2g} unassigned"

    def _label_draws(self) -> tuple[np.ndarray, np.ndarray]:
        """Which rows are real, and their labels [draws, rows]."""
        require_one_known(self)
        present = np.asarray(self.rows.mask)
        return present, np.asarray(self.labels).reshape(-1, len(present))[:, present]

    def _labelled_draws(self, step: int = 1) -> Draws:
        """Every `step`-th of the draws whose labels were kept."""
        xp: Any = np if is_concrete(self.draws) else jnp
        stride = step * (self.label_stride or 1)
        return jax.tree.map(lambda leaf: xp.asarray(leaf)[:, ::stride], self.draws)

    def _log_volume(self, y: Any) -> Any:
        if (units := self.model.units) is None:
            return np.zeros(1)
        return units._log_volume(np.asarray(y) if is_concrete(y) else y)

    def _scored(self) -> Scored:
        return Scored(self._bare, self.draws, self.rows, self._log_volume(self.rows.y))


class Fit(ClusterFit, metaclass=abc.ABCMeta):
    """The result of `infer` for a `Mixture`, whose rows are independent given a draw.

    Predictions take `y` and `x` as `infer` does, in the data's units. A single row of either may
    come without its leading axis, and then serves for all the rows of the other.
    """

    @property
    def acceptance(self) -> dict[str, Array]:
        """For each move by name, the share of its proposals that the chains accepted after warm-up.

        A Gibbs step has 1, and a move that made no proposal NaN. A variational fit has none.
        """
        return self.state._rates(np.ndim(self.status)) if self._has_chains else {}

    @property
    def _label_bound(self) -> int:
        return self.draws.sizes.shape[-1]

    def _heading(self) -> list[str]:
        rates = ", ".join(f"{name} {rate:.2g}" for name, rate in self.acceptance.items())
        diverged, count = self._trajectories
        lines = [f"Acceptance: {rates}"] * bool(rates)
        lines += [f"Divergences: {diverged:,} of {count:,} trajectories"] * bool(count)
        return super()._heading() + lines

    @property
    def num_divergent(self) -> Array:
        """The Hamiltonian trajectories that diverged after warm-up, in all chains."""
        return self._trajectories[0]

    @over_replications
    def distribution_of(self, name: str, entry: int | None = None) -> Predictions:
        """The distribution of a `Program`'s cluster or subject parameter among new subjects.

        Args:
            entry: for a vector, the one entry whose distribution is wanted.

        Returns:
            An object with the fit's predictions, such as `density`, `cdf_interval` and `sample`,
            for the parameter in place of y. It takes x if the weights or the parameter's prior do.
            A cluster parameter has no density.
        """
        return distribution_of(self, name, entry)

    @property
    def _trajectories(self) -> Any:
        """How many diverged, and how many there were."""
        if (tuning := getattr(self.state, "_tuning", None)) is None:
            return np.zeros((2, *np.shape(self.status)), np.int32)
        return jnp.moveaxis(tuning.trajectories.sum(-2), -1, 0)

    @property
    def _convergence_warning(self) -> str:
        mixing, (diverged, count) = super()._convergence_warning, self._trajectories
        # A random walk moves all of Custom's parameters too, so there a divergence biases nothing.
        if diverged <= _MOST_DIVERGENT * count or not isinstance(self._bare.components, Planned):
            return mixing
        return Problem(
            f"{diverged:,} of {count:,} trajectories diverged, so the chains may miss part of the "
            "posterior",
            "bring x and y near 1 in size, keep scales from 0 by their priors, or raise num_warmup",
            *(". Also, ", mixing) if mixing else (),
        )

    def _value_traces(self) -> dict[str, Any]:
        """A program's subjects are left out, and most entries of a parameter that is very large."""
        if not isinstance(program := self._bare.components, Planned):
            return super()._value_traces()
        plan, values = program.plan, self.draws.component_values
        traces: dict[str, Any] = {}
        shared = {site.name: values[site.name] for site in plan.at("shared")}
        for name, value in named_values(self.draws.weights, shared).items():
            entries = list(hyperparameter_traces({name: value}).items())
            is_large = len(entries) > 5 * _WATCHED_ENTRIES
            traces |= dict(entries[:: len(entries) // _WATCHED_ENTRIES if is_large else 1])
        return traces

    @over_replications
    def lpml(self) -> Criterion:
        """The log pseudo marginal likelihood: the sum of leave-one-out log densities.

        These are harmonic means. With `Custom` or `Program` components, or the variational method,
        they flatter a row that always has a cluster to itself. One known fit warns if some row's
        mean rests on under a twentieth of the draws, in effect.

        Returns:
            A `Criterion`, with a `total` and each row's share of it.
        """
        return self._scored().lpml(
            self._labelled_draws(), self.labels if self.label_stride else None
        )
