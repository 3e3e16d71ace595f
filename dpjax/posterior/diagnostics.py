"""Rank-normalized R-hat and effective sample size (Vehtari et al. 2021)."""

import math
import statistics
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from dpjax.core.problems import Phrase, Problem, joined
from dpjax.core.pytree import Pytree, is_concrete

_WORST_R_HAT, _FEWEST_EFFECTIVE = 1.1, 50


class ConvergenceWarning(UserWarning):
    """The chains disagree, or hold too few effective draws."""


class Diagnostics(Pytree):
    """The `mean`, `standard_deviation`, `r_hat` and bulk `effective_size` of each trace.

    They are floats for one known fit, and arrays for a traced or stacked one.
    """

    mean: dict[str, Any]
    standard_deviation: dict[str, Any]
    r_hat: dict[str, Any]
    effective_size: dict[str, Any]

    _is_saved: ClassVar = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Diagnostics) and vars(self) == vars(other)

    @classmethod
    def _of(cls, traces: dict[str, Any]) -> "Diagnostics":
        """From quantities of shape [chains, draws]."""
        if not is_concrete(traces):
            found = _measures(jnp.stack([jnp.asarray(each, float) for each in traces.values()]))
            return cls(*(dict(zip(traces, values, strict=True)) for values in found))
        measures = np.mean, np.std, r_hat, effective_size
        with np.errstate(invalid="ignore"):
            return cls(*({name: float(f(each)) for name, each in traces.items()} for f in measures))

    @property
    def trouble(self) -> str:
        """What is wrong and what to do; empty if R-hat is at most 1.1 and each size at least 50."""
        if undefined := [name for name, value in self.r_hat.items() if np.isnan(value)]:
            fault = " came out NaN or infinite, so convergence cannot be judged"
            cause = Phrase(joined(", ", undefined[:3]), fault)
            return Problem(cause, "check the model's log densities, or enable float64")
        worst = sorted(self._unmixed, key=lambda name: -self.r_hat[name])
        density = [*filter(is_density, worst)][:1]
        bad = [
            Phrase(
                name,
                f" (R-hat {self.r_hat[name]:.2f}, ",
                f"effective size {self.effective_size[name]:.0f})",
            )
            for name in dict.fromkeys(density + worst)
        ]
        more = f" and {len(bad) - 3} more" if len(bad) > 3 else ""
        cause = Phrase("the chains have not mixed in ", joined(", ", bad[:3]), more, self._affected)
        remedy = "take more draws with dpjax.extend(fit, n), or raise num_warmup or thin"
        return Problem(cause, remedy) if bad else ""

    @property
    def _unmixed(self) -> list[str]:
        return [
            name
            for name in self.mean
            if self.r_hat[name] > _WORST_R_HAT or self.effective_size[name] < _FEWEST_EFFECTIVE
        ]

    @property
    def _affected(self) -> str:
        """Which answers are in doubt, for a fit that watches its density."""
        if not any(map(is_density, self.mean)):
            return ""
        if any(map(is_density, self._unmixed)):
            return ", so predictions and clusters are both in doubt"
        answer = "the clusters are" if "num_clusters" in self._unmixed else "those values are"
        return f", though they agree on the density, so {answer} in doubt but predictions are not"

    def _table(self, sampled: bool = True) -> list[str]:
        """A line for each quantity. R-hat and sizes mean nothing unless chains `sampled` them."""
        width = max([26, *map(len, self.mean)])
        lines = [f"{'':{width}}{'mean':>11}{'sd':>11}" + f"{'R-hat':>8}{'eff. size':>11}" * sampled]
        for name, mean in self.mean.items():
            mixing = f"{self.r_hat[name]:8.2f}{self.effective_size[name]:11.0f}" * sampled
            lines.append(f"{name:{width}}{mean:11.4g}{self.standard_deviation[name]:11.3g}{mixing}")
        return lines + ["", f"Warning: {self.trouble}"] * bool(sampled and self.trouble)


def is_density(name: str) -> bool:
    return name.startswith("log_density")


def hyperparameter_traces(values: dict[str, Any]) -> dict[str, Any]:
    """A trace [chains, draws] for each entry of each learned hyperparameter."""
    traces = {}
    for name, value in values.items():
        columns = (np.asarray(value) if is_concrete(value) else value).reshape(*value.shape[:2], -1)
        for index in range(columns.shape[-1]):
            traces[f"{name}[{index}]" if value.ndim > 2 else name] = columns[..., index]
    return traces


def require_one_known(fit: Any) -> None:
    if not is_concrete(fit) or np.ndim(fit.status):
        raise TypeError(
            "this is computed on the host for one fit; outside jit and vmap, pick one with "
            "jax.tree.map(lambda leaf: leaf[i], fits)"
        )


@jax.jit
@jax.vmap
def _measures(trace: jax.Array) -> tuple[Any, ...]:
    return trace.mean(), trace.std(), r_hat(trace), effective_size(trace)


def r_hat(trace: Any) -> Any:
    """The larger of the bulk and the folded split R-hat; infinite below four draws a chain."""
    xp: Any = np if is_concrete(trace) else jnp
    if trace.shape[1] < 4:
        return _where_defined(trace, np.inf)

    def ratio(values: Any) -> Any:
        scores = _normal_scores(values)
        within, pooled = _variances(scores)
        return xp.where(xp.ptp(scores) == 0, 1.0, xp.sqrt(pooled / within))

    with np.errstate(invalid="ignore", divide="ignore"):
        halves = _halves(trace)
        folded = xp.abs(halves - xp.median(halves))
        return _where_defined(trace, xp.maximum(ratio(halves), ratio(folded)))


def effective_size(trace: Any) -> Any:
    """By Geyer's initial monotone sequence on the split chains' normal scores."""
    xp: Any = np if is_concrete(trace) else jnp
    if trace.shape[1] < 4:
        return _where_defined(trace, 0.0)
    scores = _normal_scores(_halves(trace))
    is_constant, length = xp.ptp(scores) == 0, scores.shape[1]
    within, pooled = _variances(scores)
    spectra = xp.abs(xp.fft.rfft(scores - scores.mean(1, keepdims=True), 2 * length)) ** 2
    covariances = xp.fft.irfft(spectra.mean(0))[1:length] / length
    correlations = xp.append(1.0, 1 - (within - covariances) / xp.where(is_constant, 1, pooled))
    pairs = correlations[: length - length % 2].reshape(-1, 2).sum(1)
    time = 2 * xp.maximum(xp.minimum.accumulate(pairs), 0).sum() - 1
    # Stan's refinement for antithetic chains: the first negative pair's even lag still counts.
    time += xp.where((pairs < 0).any(), xp.maximum(correlations[2 * xp.argmax(pairs < 0)], 0), 0)
    time = xp.where(is_constant, 1, xp.maximum(time, 1 / math.log10(scores.size)))
    return _where_defined(trace, scores.size / time)


def _where_defined(trace: Any, value: Any) -> Any:
    """Ranks would take NaN for a large number, and so an overflow that lasts for agreement."""
    xp: Any = np if is_concrete(trace) else jnp
    is_undefined = xp.isnan(trace).any() | (2 * xp.isinf(trace).sum() >= trace.size)
    return xp.where(is_undefined, np.nan, value)[()]


def _halves(trace: Any) -> Any:
    xp: Any = np if is_concrete(trace) else jnp
    half = trace.shape[1] // 2
    return xp.concatenate([trace[:, :half], trace[:, -half:]])


def _variances(scores: Any) -> tuple[Any, Any]:
    within = scores.var(1, ddof=1).mean()
    return within, within * (1 - 1 / scores.shape[1]) + scores.mean(1).var(ddof=1)


def _normal_scores(values: Any) -> Any:
    if not is_concrete(values):
        ordered = jnp.sort(values, axis=None)
        first, last = (jnp.searchsorted(ordered, values, side) for side in ("left", "right"))
        return ndtri(((first + last + 1).astype(float) / 2 - 3 / 8) / (values.size + 1 / 4))
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    scores = map(statistics.NormalDist().inv_cdf, (ranks - 3 / 8) / (values.size + 1 / 4))
    return np.fromiter(scores, float)[places].reshape(values.shape)
