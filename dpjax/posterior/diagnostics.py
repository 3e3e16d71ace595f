"""Rank-normalized R-hat and effective sample size (Vehtari et al. 2021), on the host."""

import dataclasses
import statistics
from typing import Any

import numpy as np

from dpjax.core.problems import Phrase, Problem, joined
from dpjax.core.pytree import is_concrete

_WORST_R_HAT, _FEWEST_EFFECTIVE = 1.1, 50


class ConvergenceWarning(UserWarning):
    """The chains disagree, or hold too few effective draws."""


@dataclasses.dataclass(frozen=True)
class Diagnostics:
    """The `mean`, `standard_deviation`, `r_hat` and bulk `effective_size` of each trace."""

    mean: dict[str, float]
    standard_deviation: dict[str, float]
    r_hat: dict[str, float]
    effective_size: dict[str, float]

    @classmethod
    def _of(cls, traces: dict[str, np.ndarray]) -> "Diagnostics":
        """From quantities of shape [chains, draws]."""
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
        bad = [
            Phrase(
                name,
                f" (R-hat {self.r_hat[name]:.2f}, ",
                f"effective size {self.effective_size[name]:.0f})",
            )
            for name in self.mean
            if self.r_hat[name] > _WORST_R_HAT or self.effective_size[name] < _FEWEST_EFFECTIVE
        ]
        more = f" and {len(bad) - 3} more" if len(bad) > 3 else ""
        densities = [
            any(name.startswith("log_density") for name in each) for each in (self.mean, bad)
        ]
        more += ", though they agree on the density" * (densities == [True, False])
        remedy = "take more draws with dpjax.extend(fit, n), or raise num_warmup or thin"
        cause = Phrase("the chains have not mixed in ", joined(", ", bad[:3]), more)
        return Problem(cause, remedy) if bad else ""

    def _table(self, sampled: bool = True) -> list[str]:
        """A line for each quantity. R-hat and sizes mean nothing unless chains `sampled` them."""
        width = max([26, *map(len, self.mean)])
        lines = [f"{'':{width}}{'mean':>11}{'sd':>11}" + f"{'R-hat':>8}{'eff. size':>11}" * sampled]
        for name, mean in self.mean.items():
            mixing = f"{self.r_hat[name]:8.2f}{self.effective_size[name]:11.0f}" * sampled
            lines.append(f"{name:{width}}{mean:11.4g}{self.standard_deviation[name]:11.3g}{mixing}")
        return lines + ["", f"Warning: {self.trouble}"] * bool(sampled and self.trouble)


def hyperparameter_traces(values: dict[str, Any]) -> dict[str, np.ndarray]:
    """A trace [chains, draws] for each entry of each learned hyperparameter."""
    traces = {}
    for name, value in values.items():
        columns = np.asarray(value).reshape(*value.shape[:2], -1)
        for index in range(columns.shape[-1]):
            traces[f"{name}[{index}]" if value.ndim > 2 else name] = columns[..., index]
    return traces


def require_one_known(fit: Any) -> None:
    if not is_concrete(fit) or np.ndim(fit.status):
        raise TypeError(
            "this is computed on the host for one fit; outside jit and vmap, pick one with "
            "jax.tree.map(lambda leaf: leaf[i], fits)"
        )


def r_hat(trace: np.ndarray) -> float:
    """The larger of the bulk and the folded split R-hat; infinite below four draws a chain."""
    if _is_undefined(trace):
        return np.nan
    if trace.shape[1] < 4:
        return np.inf

    def ratio(values: np.ndarray) -> float:
        scores = _normal_scores(values)
        within, pooled = _variances(scores)
        return 1.0 if np.ptp(scores) == 0 else np.sqrt(pooled / within) if within > 0 else np.inf

    halves = _halves(trace)
    return max(ratio(halves), ratio(np.abs(halves - np.median(halves))))


def effective_size(trace: np.ndarray) -> float:
    """By Geyer's initial monotone sequence on the split chains' normal scores."""
    if _is_undefined(trace):
        return np.nan
    if trace.shape[1] < 4:
        return 0.0
    scores = _normal_scores(_halves(trace))
    if np.ptp(scores) == 0:
        return scores.size
    length, (within, pooled) = scores.shape[1], _variances(scores)
    spectra = np.abs(np.fft.rfft(scores - scores.mean(1, keepdims=True), 2 * length)) ** 2
    correlations = 1 - (within - np.fft.irfft(spectra.mean(0))[:length] / length) / pooled
    correlations[0] = 1
    pairs = correlations[: length - length % 2].reshape(-1, 2).sum(1)
    time = 2 * np.maximum(np.minimum.accumulate(pairs), 0).sum() - 1
    # Stan's refinement for antithetic chains: the first negative pair's even lag still counts.
    time += np.maximum(correlations[2 * np.flatnonzero(pairs < 0)[:1]], 0).sum()
    return scores.size / max(time, 1 / np.log10(scores.size))


def _is_undefined(trace: np.ndarray) -> bool:
    """Ranks would take NaN for a large number, and so an overflow that lasts for agreement."""
    return bool(np.isnan(trace).any() or 2 * np.isinf(trace).sum() >= trace.size)


def _halves(trace: np.ndarray) -> np.ndarray:
    half = trace.shape[1] // 2
    return np.concatenate([trace[:, :half], trace[:, -half:]])


def _variances(scores: np.ndarray) -> tuple[float, float]:
    within = scores.var(1, ddof=1).mean()
    return within, within * (1 - 1 / scores.shape[1]) + scores.mean(1).var(ddof=1)


def _normal_scores(values: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    scores = map(statistics.NormalDist().inv_cdf, (ranks - 3 / 8) / (values.size + 1 / 4))
    return np.fromiter(scores, float)[places].reshape(values.shape)
