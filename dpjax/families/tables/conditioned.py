"""Predictions from a joint fit: some columns given any others."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax import components
from dpjax.components.censored import log_normal_between
from dpjax.data.rows import Rows
from dpjax.families.tables.digest import Digest, gathered
from dpjax.families.tables.normals import Normals, batches
from dpjax.families.tables.roles import Observed
from dpjax.posterior.fit import Fit

_MOST_DRAWS, _MOST_WORK, _BATCH_TERMS = 200, 2**35, 2**22


class Laws(NamedTuple):
    """What some cells of R rows say.

    Attributes:
        log_terms: log(weight times likelihood), shape [R, S, K].
        means, spreads: of the correlated columns, given those of them that are known [D, R, S, K].
    """

    log_terms: np.ndarray
    means: Any
    spreads: Any


class JointPredictor:
    """Predictions from a fit of a `JointLayout`, a batch of rows at a time.

    Args:
        num_rows: how many it is for, if their draws are to be pooled; otherwise 0.
    """

    def __init__(self, layout: Any, fit: Fit, num_rows: int) -> None:
        self.layout, self.scales = layout, layout.scales
        cost = max(num_rows, 1) * (200 + len(layout.correlated) ** 3 + 20 * len(layout.scales))
        digest = self.digest = Digest.of(fit, _MOST_DRAWS, _MOST_WORK / cost)
        atoms, self.is_spare = dict(digest.draws.atoms), digest.draws.sizes == 0
        product: Any = fit.model.components
        self.factors = {
            name: getattr(part, "inner", part) for name, part in product.factors.items()
        }
        self.log_weights = np.asarray(_log_weights(fit.model.weights, *digest[:3]), float)
        if layout.categories and num_rows:
            atoms["categories"] = {"log_probabilities": self._mean_shares(fit)}
        if layout.log_weights is not None:
            atoms["correlated"] = self._tilted(atoms["correlated"], len(fit.rows))
        self.atoms, self._on_device = atoms, jax.device_put((atoms, self.log_weights))
        terms = self.is_spare.size * (2 + len(layout.correlated))
        self.batch = int(np.clip(_BATCH_TERMS // terms, 8, 1024))
        self.batch = min(self.batch, len(fit.rows))

    def laws(self, rows: Observed) -> Iterator[tuple[np.ndarray, Laws]]:
        """For each batch, its rows' indices and what their cells say."""
        y, _ = self.layout.encoded(rows)
        # With one size of batch, a row's answer does not depend on the rows that came with it.
        size = 1 if rows.length == 1 and np.isnan([*rows.values.values()]).all() else self.batch
        for number, indices in enumerate(batches(rows.length, size)):
            found = _laws(
                self.factors, *self._on_device, jax.tree.map(lambda v, i=indices: v[i], y)
            )
            count = min(size, rows.length - number * size)
            yield (
                indices[:count],
                Laws(*jax.tree.map(lambda v, n=count: np.asarray(v)[..., :n, :, :], found)),
            )

    def forecasts(self, rows: Observed, *, per_draw: bool = False) -> Iterator[Any]:
        """Each batch's indices, and a function from a name and some of its rows to `Normals`."""
        for indices, laws in self.laws(rows):
            yield indices, lambda name, some, laws=laws: self._normals(laws, name, some)

    def log_prob(self, rows: Observed, given: Sequence[str]) -> np.ndarray:
        """Shape [R, S], of all the cells given some."""

        def evidence(rows: Observed) -> np.ndarray:
            return np.concatenate([_log_total(laws.log_terms) for _, laws in self.laws(rows)])

        terms = sum(
            each for name, each in self.layout.encoded(rows)[1].items() if name not in given
        )
        return evidence(rows) + np.c_[terms] - (evidence(rows.only(given)) if given else 0)

    def responsibilities(self, rows: Observed) -> Iterator[np.ndarray]:
        """Each batch's chances [R, S, K] of the components."""
        for _, laws in self.laws(rows):
            yield np.exp(laws.log_terms - _log_total(laws.log_terms)[..., None])

    def sample(self, key: Array, rows: Observed, draws: np.ndarray) -> dict[str, np.ndarray]:
        """Every column's values, with the gaps drawn together, each row in one of the `draws`."""
        y, _ = self.layout.encoded(rows)
        whole = jax.tree.map(np.copy, {f: v[0] if f == "separate" else v for f, v in y.items()})
        for draw in np.unique(draws):
            own = np.flatnonzero(draws == draw)
            state = jax.tree.map(lambda leaf, d=draw: leaf[d], (self.atoms, self.log_weights))
            for indices in own[batches(len(own), 128)]:
                few = jax.tree.map(lambda leaf, i=indices: leaf[i], y)
                for factor, values in _filled(key, indices[0], self.factors, *state, few).items():
                    whole[factor][indices] = values
        return {
            name: self.scales[name].outward(table[:, place])
            for factor, table in whole.items()
            for place, name in enumerate(getattr(self.layout, factor))
        }

    def by_component(self, name: str) -> Normals:
        """A column in each component by itself, with the components in place of rows."""
        if name in self.layout.categories:
            return self._codes(np.swapaxes(self._shares(name), 0, 1))
        rows = Observed(1, dict.fromkeys(self.scales, np.full(1, np.nan)))
        ((_, laws),) = self.laws(rows)
        parts = self._normals(laws, name, slice(None)).at(slice(None))
        means, spreads = (np.swapaxes(each, 0, 2) for each in parts[1:3])
        return Normals(np.zeros_like(means), means, spreads, False)

    def _normals(self, laws: Laws, name: str, some: Any) -> Normals:
        log_terms = laws.log_terms[some]
        log_weights = log_terms - _log_total(log_terms)[..., None]
        if name in self.layout.categories:
            by_draw = np.exp(log_weights).swapaxes(0, 1) @ self._shares(name)
            return self._codes(by_draw.swapaxes(0, 1))
        if name in self.layout.separate:
            own, place = self.atoms["separate"], self.layout.separate.index(name)
            moments = own["mean"][..., place], np.sqrt(own["variance"][..., place])
        else:
            place = self.layout.correlated.index(name)
            moments = laws.means[place][some], laws.spreads[place][some]
        return Normals(log_weights, *moments, self.is_spare)

    def _codes(self, chances: np.ndarray) -> Normals:
        """Levels as narrow normals on their codes, so that every summary serves them too."""
        codes = np.arange(chances.shape[-1], dtype=chances.dtype)
        return Normals(np.log(np.maximum(chances, 1e-37)), codes, np.full_like(codes, 0.01), False)

    def _shares(self, name: str) -> np.ndarray:
        place, part = self.layout.categories.index(name), self.factors["categories"]
        levels = self.atoms["categories"]["log_probabilities"]
        return np.exp(levels[..., part._starts[place] :][..., : part.num_categories[place]])

    def _mean_shares(self, fit: Fit) -> np.ndarray:
        """The probabilities' log means given the labels. They pool with less noise than draws."""
        values = fit.model.components._by_factor(self.digest.draws.component_values)  # type: ignore[attr-defined]
        inputs = values["categories"], self.digest.labels, fit.rows.y["categories"]
        return np.asarray(_log_shares(self.factors["categories"], *inputs, self.is_spare.shape[1]))

    def _tilted(self, atoms: dict[str, np.ndarray], padded: int) -> dict[str, np.ndarray]:
        """From the sample to the population, whose density is in proportion to the mean weight."""
        logs = np.pad(self.layout.log_weights, (0, padded - len(self.layout.log_weights)))
        sizes = self.digest.totals(np.ones(padded))
        self.log_weights += np.log(
            np.where(sizes, self.digest.totals(np.exp(logs)), 1) / np.maximum(sizes, 1)
        )
        self.log_weights -= _log_total(self.log_weights)[:, None]
        roots = np.linalg.inv(atoms["whitener"].astype(float))
        shifts = self.layout._weight_unit * np.einsum("...ij,...j->...i", roots, roots[..., -1, :])
        return atoms | {"mean": atoms["mean"] + np.where(self.is_spare[..., None], 0, shifts)}


def _log_total(log_terms: np.ndarray) -> np.ndarray:
    top = np.maximum(log_terms.max(-1), -1e30)
    return top + np.log(np.maximum(np.exp(log_terms - top[..., None]).sum(-1), 1e-30))


@jax.jit
def _log_weights(prior: Any, draws: Any, order: Array, is_spare: Array) -> Array:
    whole = jax.vmap(lambda state: prior.log_weights(state, None))(draws.weights)
    return jax.vmap(gathered)(whole, order, is_spare)


@jax.jit(static_argnums=4)
def _log_shares(part: Any, values: Any, labels: Array, y: Array, width: int) -> Array:
    def shares(draw: Any) -> Array:
        given = part.given(draw[0])
        counts, totals = jax.vmap(given.posterior)(given._totals(y, draw[1], width))
        return jnp.log(counts / totals[:, part._columns])

    return lax.map(shares, (values, labels))


def _in_draw(factors: Any, atoms: Any, log_weights: Array, y: Any) -> tuple[Array, Any, Any]:
    """The fields of `Laws` for one draw, with shapes that end in [K, R]."""
    terms, means, spreads = log_weights[:, None], None, None
    if "correlated" in y:
        part = components.Incomplete(factors["correlated"])
        fits, means, variances = part._laws(atoms["correlated"], y["correlated"])
        terms, spreads = terms + fits, jnp.sqrt(variances)
    if "separate" in y:
        moments = (atoms["separate"][name].T[..., None] for name in ("mean", "variance"))
        terms += log_normal_between(*moments, *(end.T[:, None] for end in y["separate"])).sum(0)
    if "categories" in y:
        rows = Rows.of(y["categories"], None, len(y["categories"]))
        terms += factors["categories"].log_likelihoods(atoms["categories"], rows)
    return jnp.where(jnp.isnan(terms), -jnp.inf, terms), means, spreads


@jax.jit
def _laws(factors: Any, atoms: Any, log_weights: Array, y: Any) -> Any:
    found = lax.map(lambda draw: _in_draw(factors, draw[0], draw[1], y), (atoms, log_weights))
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, (0, -2), (-2, -1)), found)


@jax.jit
def _filled(key: Array, batch: Array, factors: Any, atoms: Any, log_weights: Array, y: Any) -> Any:
    label_key, *keys = jax.random.split(jax.random.fold_in(key, batch), 4)
    terms, _, _ = _in_draw(factors, atoms, log_weights, y)
    labels, whole = jax.random.categorical(label_key, terms, axis=0), {}
    wrappers: Any = ("correlated", components.Incomplete), ("separate", components.Censored)
    for (name, kind), key in zip(wrappers, keys, strict=False):
        if name in y:
            whole[name] = kind(factors[name])._filled(key, atoms[name], y[name], None, labels)
    if "categories" in y:
        own = jax.tree.map(lambda leaf: leaf[labels], atoms["categories"])
        drawn = jax.vmap(factors["categories"].sample)(
            jax.random.split(keys[2], len(labels)), own, None
        )
        whole["categories"] = jnp.where(jnp.isnan(y["categories"]), drawn, y["categories"])
    return whole
