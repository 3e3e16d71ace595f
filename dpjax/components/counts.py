"""Components for counts and categories. Atoms hold logs, since sparse priors underflow."""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from dpjax.components.base import Atom, Conjugate, Coordinatewise, RowCheck, observed
from dpjax.core.numerics import epsilon, real
from dpjax.core.pytree import require_size, static
from dpjax.core.special import log_rising
from dpjax.core.variates import log_gamma
from dpjax.distributions.learnable import POSITIVE


def _count_checks(y: Any) -> Iterable[RowCheck]:
    missing = y != y
    yield ((y >= 0) & (y % 1 == 0)) | missing, "is not a count: 0, 1, 2 and so on"
    # Beyond these the log factorials' rounding reaches a few hundredths of a nat.
    limit = 2e4 if epsilon() > 1e-10 else 1e12
    yield (y <= limit) | missing, f"is above the limit of {limit:g}, which is 1e12 with float64"


class Poisson(Coordinatewise):
    """y ~ Poisson(r), with r ~ Gamma(shape, rate). Atoms hold "log_rate"."""

    shape: Any = 1.0
    rate: Any = 1.0

    domains: ClassVar = {"shape": POSITIVE, "rate": POSITIVE}

    def row_checks(self, y: Any) -> Iterable[RowCheck]:
        return _count_checks(y)

    def log_prior(self, atom: Atom) -> Array:
        scaled = atom["log_rate"] + jnp.log(self.rate)
        return jnp.sum(self.shape * scaled - jnp.exp(scaled) - special.gammaln(self.shape))

    def log_prob(self, atom: Atom, y: Array, x: Any) -> Array:
        present, y = observed(y)
        terms = y * atom["log_rate"] - jnp.exp(atom["log_rate"]) - special.gammaln(y + 1)
        return jnp.where(present, terms, 0).sum()

    def sample(self, key: Array, atom: Atom, x: Any) -> Array:
        return jax.random.poisson(key, jnp.exp(atom["log_rate"]))

    def cdf(self, atom: Atom, y: Array, x: Any) -> Array:
        rate = jnp.exp(atom["log_rate"])
        # gammaincc is slow or undefined far in the tail, where the answer is 1.
        count = jnp.clip(jnp.floor(y), 0, jnp.ceil(rate + 10 * jnp.sqrt(rate) + 30))
        return jnp.where(y < 0, 0, special.gammaincc(count + 1, rate))

    def expectation(self, atom: Atom, x: Any) -> Array:
        return jnp.exp(atom["log_rate"])

    def statistics(self, y: Array, x: Any) -> tuple[Array, ...]:
        present, y = observed(y)
        return present.astype(float), y, special.gammaln(y + 1)

    def no_statistics(self) -> tuple[Array, ...]:
        return self._zeros(3)

    def posterior(self, statistics: tuple[Array, ...]) -> tuple[Array, Array]:
        return self.shape + statistics[1], self.rate + statistics[0]

    def log_marginal(self, statistics: tuple[Array, ...]) -> Array:
        count, total, log_factorials = statistics
        powers = self.shape * jnp.log1p(count / self.rate) + total * jnp.log(self.rate + count)
        return jnp.sum(log_rising(self.shape, total) - powers - log_factorials)

    def log_predictive(self, posterior: tuple[Array, Array], y: Array, x: Any) -> Array:
        (shape, rate), (present, y) = posterior, observed(y)
        powers = shape * jnp.log1p(1 / rate) + y * jnp.log1p(rate)
        return jnp.where(present, log_rising(shape, y) - special.gammaln(y + 1) - powers, 0).sum()

    def sample_posterior(self, key: Array, posterior: tuple[Array, Array]) -> Atom:
        return {"log_rate": log_gamma(key, posterior[0]) - jnp.log(posterior[1])}


class Bernoulli(Coordinatewise):
    """y ~ Bernoulli(p), with p ~ Beta(ones, zeros). Atoms hold "logit"."""

    ones: Any = 1.0
    zeros: Any = 1.0

    domains: ClassVar = {"ones": POSITIVE, "zeros": POSITIVE}

    def row_checks(self, y: Any) -> Iterable[RowCheck]:
        yield (y == 0) | (y == 1) | (y != y), "is not 0 or 1"

    def log_prior(self, atom: Atom) -> Array:
        log_yes, log_no = jax.nn.log_sigmoid(atom["logit"]), jax.nn.log_sigmoid(-atom["logit"])
        normalizer = log_rising(self.ones, self.zeros) - special.gammaln(self.zeros)
        return jnp.sum(self.ones * log_yes + self.zeros * log_no + normalizer)

    def log_prob(self, atom: Atom, y: Array, x: Any) -> Array:
        log_yes, log_no = jax.nn.log_sigmoid(atom["logit"]), jax.nn.log_sigmoid(-atom["logit"])
        return jnp.sum(jnp.where(y == 1, log_yes, 0) + jnp.where(y == 0, log_no, 0))

    def sample(self, key: Array, atom: Atom, x: Any) -> Array:
        return jax.random.bernoulli(key, jax.nn.sigmoid(atom["logit"])).astype(jnp.int32)

    def cdf(self, atom: Atom, y: Array, x: Any) -> Array:
        return jnp.where(y < 0, 0, jnp.where(y < 1, jax.nn.sigmoid(-atom["logit"]), 1))

    def expectation(self, atom: Atom, x: Any) -> Array:
        return jax.nn.sigmoid(atom["logit"])

    def statistics(self, y: Array, x: Any) -> tuple[Array, ...]:
        return real(y == 1), real(y == 0)

    def no_statistics(self) -> tuple[Array, ...]:
        return self._zeros(2)

    def posterior(self, statistics: tuple[Array, ...]) -> tuple[Array, Array]:
        return self.ones + statistics[0], self.zeros + statistics[1]

    def log_marginal(self, statistics: tuple[Array, ...]) -> Array:
        ones, zeros = statistics
        both = log_rising(self.ones, ones) + log_rising(self.zeros, zeros)
        return jnp.sum(both - log_rising(self.ones + self.zeros, ones + zeros))

    def log_predictive(self, posterior: tuple[Array, Array], y: Array, x: Any) -> Array:
        return self.log_prob({"logit": jnp.log(posterior[0] / posterior[1])}, y, x)

    def sample_posterior(self, key: Array, posterior: tuple[Array, Array]) -> Atom:
        yes, no = log_gamma(key, jnp.stack(posterior))
        return {"logit": yes - no}


class Categorical(Conjugate):
    """y is one of 0 to `num_categories` - 1, with probabilities from Dirichlet(concentration).

    `concentration` is one number for every category, or one each. Atoms hold "log_probabilities".
    """

    num_categories: int = static()
    concentration: Any = 1.0

    domains: ClassVar = {"concentration": POSITIVE}

    def __post_init__(self) -> None:
        super().__post_init__()
        size = require_size("num_categories", self.num_categories, low=2)
        if self._shape_of("concentration") not in ((), (size,)):
            raise ValueError(f"concentration must be one number, or {size} of them")

    @property
    def row_shape(self) -> tuple[int, ...]:
        return ()

    def row_checks(self, y: Any) -> Iterable[RowCheck]:
        last = self.num_categories - 1
        yield (y >= 0) & (y <= last) & (y % 1 == 0), f"is not a category from 0 to {last}"

    def log_prior(self, atom: Atom) -> Array:
        terms = self._counts * atom["log_probabilities"] - special.gammaln(self._counts)
        return terms.sum() + special.gammaln(self._counts.sum())

    def log_prob(self, atom: Atom, y: Array, x: Any) -> Array:
        return atom["log_probabilities"][y.astype(jnp.int32)]

    def sample(self, key: Array, atom: Atom, x: Any) -> Array:
        return jax.random.categorical(key, atom["log_probabilities"])

    def statistics(self, y: Array, x: Any) -> tuple[Array, Array]:
        return real(jnp.arange(self.num_categories) == y), real(0)

    def no_statistics(self) -> tuple[Array, Array]:
        return jnp.zeros(self.num_categories, float), real(0)

    def posterior(self, statistics: tuple[Array, Array]) -> Array:
        return self._counts + statistics[0]

    def log_marginal(self, statistics: tuple[Array, Array]) -> Array:
        counts, log_orderings = statistics
        each = log_rising(self._counts, counts).sum()
        return each - log_rising(self._counts.sum(), counts.sum()) + log_orderings

    def log_predictive(self, posterior: Array, y: Array, x: Any) -> Array:
        return jnp.log(posterior[y.astype(jnp.int32)] / posterior.sum())

    def sample_posterior(self, key: Array, posterior: Array) -> Atom:
        return {"log_probabilities": jax.nn.log_softmax(log_gamma(key, posterior))}

    @property
    def _counts(self) -> Array:
        return jnp.broadcast_to(real(self.concentration), (self.num_categories,))


class Multinomial(Categorical):
    """A row holds counts [`num_categories`], with probabilities from Dirichlet(concentration).

    Atoms hold "log_probabilities".

    Args:
        concentration: one number for every category, or one each.
        total: the sum of a simulated row. In a fit, each row's own is taken as given.
    """

    total: int = static(default=1)

    def __post_init__(self) -> None:
        require_size("total", self.total)
        super().__post_init__()

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (self.num_categories,)

    def row_checks(self, y: Any) -> Iterable[RowCheck]:
        return _count_checks(y)

    def log_prob(self, atom: Atom, y: Array, x: Any) -> Array:
        return jnp.sum(y * atom["log_probabilities"]) + self.statistics(y, x)[1]

    def sample(self, key: Array, atom: Atom, x: Any) -> Array:
        probabilities = jnp.exp(atom["log_probabilities"])
        draws = jax.random.choice(key, self.num_categories, (self.total,), p=probabilities)
        return jnp.bincount(draws, length=self.num_categories)

    def statistics(self, y: Array, x: Any) -> tuple[Array, Array]:
        y = real(y)
        return y, special.gammaln(y.sum() + 1) - special.gammaln(y + 1).sum()

    def log_predictive(self, posterior: Array, y: Array, x: Any) -> Array:
        each = log_rising(posterior, y).sum() - log_rising(posterior.sum(), y.sum())
        return each + self.statistics(y, x)[1]
