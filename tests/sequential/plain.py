"""The paper's algorithms in plain float64 Python, one sample at a time, as printed."""

import bisect
import math

import numpy as np
from scipy.special import digamma


def dirichlet_step(m, v):
    return digamma(m + 1) - math.log(m) - digamma(v) + math.log(v - 1)


def predictive_step(m, v):
    return math.log1p(-1 / v) + (1 + m) / v * math.log1p(1 / m) if m > 0 else math.inf


def reverse_step(m, v):
    return math.log(v / (v - 1)) - m / (v - 1) * math.log1p(1 / m)


def uniform_mass(low, high, bounds=(-100.0, 100.0)):
    return max(min(high, bounds[1]) - max(low, bounds[0]), 0) / (bounds[1] - bounds[0])


class Algorithm:
    """Algorithm 1; with `forget` between calls of `run`, Algorithm 2."""

    def __init__(self, concentration=3.0, threshold=0.01, min_samples=30, mass=uniform_mass):
        self.threshold, self.min_samples, self.mass = threshold, min_samples, mass
        self.base_weight = self.total = concentration
        self.vertices, self.atoms, self.weights = [], [], []
        self.a = self.b = self.points = 0

    def run(self, samples):
        """The stopping number; sets `divergences` and `fits` for this interval."""
        self.divergences, self.fits = [], []
        for n, x in enumerate(map(float, samples), 1):
            above = bisect.bisect_right(self.vertices, x)
            ties = above - bisect.bisect_left(self.vertices, x)
            high = self.vertices[above] if above < len(self.vertices) else math.inf
            self.total += 1
            kl = predictive_step(self.base_weight * self.mass(x, high) + ties, self.total)
            self.vertices.insert(above, x)
            self.atoms.append(x)
            self.weights.append(1.0)
            if 0 < kl < math.inf:
                self.a += math.log(kl) * math.log(n)
                self.b += math.log(n) ** 2
                self.points += 1
            fit = self.a / self.b * math.log(n) if self.b and n > 1 else math.inf
            self.divergences.append(kl)
            self.fits.append(fit)
            if self.points >= self.min_samples and fit < math.log(self.threshold):
                return n
        return len(samples)

    def forget(self, factor, alternative_weight):
        self.total = factor * self.total + (1 - factor) * alternative_weight
        self.base_weight = factor * self.base_weight + (1 - factor) * alternative_weight
        self.weights = [factor * weight for weight in self.weights]
        size = len(self.vertices)
        kept = math.floor(factor * size)
        self.vertices = [self.vertices[(2 * i + 1) * size // (2 * kept)] for i in range(kept)]

    def mean(self):
        """Under a base whose mean is zero."""
        return np.dot(self.atoms, self.weights) / self.total

    def cdf(self, values):
        below = (np.array(self.atoms) <= np.asarray(values)[:, None]) @ np.array(self.weights)
        base = np.array([self.mass(-math.inf, value) for value in values])
        return (below + self.base_weight * base) / self.total
