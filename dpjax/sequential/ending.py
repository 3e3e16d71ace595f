"""From the samples of a run or an interval that has ended, the posterior and the rule's view."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.numerics import divide, real
from dpjax.core.pytree import register
from dpjax.sequential import importance
from dpjax.sequential.dependence import Stream
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.stopping.conclusion import Conclusion, Kept
from dpjax.sequential.stopping.rule import Rule
from dpjax.sequential.storing import Buffer, Thinned


@register
class Progress(NamedTuple):
    """The part of an interval's state that each block changes."""

    num_samples: Array
    stopped: Array
    statistic: Array
    num_unscored: Array
    rule_state: Any
    status: Array


class Ending(NamedTuple):
    """The other fields are as in a `Run`."""

    conclusion: Conclusion
    posterior: DirichletProcess
    effective_size: Array
    num_discarded: Array
    autocorrelated: Array
    pareto_shape: Array | None


def ending_of(
    rule: Rule, prior: DirichletProcess, progress: Progress, store: Buffer | Thinned
) -> Ending:
    count = progress.num_samples
    rule, frozen, fixed = lax.stop_gradient((rule, prior, store))
    buffer = fixed if isinstance(fixed, Buffer) else Buffer(fixed.samples)
    whole = buffer.block(frozen, jnp.int32(0), len(buffer.samples), count)
    conclusion = rule._conclude(progress.rule_state, whole)
    kept, shape = conclusion.kept, None
    discarded, size = (jnp.int32(0), real(count)) if kept is None else kept[:2]

    numbers = jnp.arange(len(store.samples))
    in_use = (numbers >= discarded) & (numbers < count)
    if isinstance(store, Thinned):
        posterior = _from_thinned(prior, store, count, kept)
    elif store.log_weights is not None:
        logs = jnp.where(in_use, store.log_weights, -jnp.inf)
        weights, share = importance.kish_weights(logs)[0], None
        if kept is not None:
            # The atoms' dispersions allow for the weights, so flatten for the correlation alone.
            plain = lax.stop_gradient(importance.independent_size(store.samples, weights))
            share = jnp.minimum(divide(size, jnp.maximum(plain, 1)), 1)
        roomy = prior._resized(len(prior.weights) + len(store.samples))
        posterior = roomy._absorbed_weighted(store.samples, count, logs, share)
        size = weights.sum() * (1 if share is None else share)
        shape = importance.pareto_shape(lax.stop_gradient(logs))
    elif kept is not None:
        weights = in_use * divide(size, jnp.maximum(count - discarded, 1))
        posterior = prior._absorbed(store.samples, count, weights, grow=True)
    else:
        posterior = prior._absorbed(store.samples, count, grow=True)

    autocorrelated = jnp.asarray(False)
    if rule._needs.independence:
        stream = fixed.stream if isinstance(fixed, Thinned) else None
        stream = stream or Stream.empty(prior.sample_shape).add(fixed.samples, count)
        autocorrelated = stream.autocorrelated
    return Ending(conclusion, posterior, size, discarded, autocorrelated, shape)


def _from_thinned(
    prior: DirichletProcess, store: Thinned, count: Array, kept: Kept | None
) -> DirichletProcess:
    """The few atoms share the weight of all the samples, whose moments stay exact."""
    if kept is None:
        assert store.stream is not None
        kept = Kept(jnp.int32(0), real(count), store.stream.moments)
    atoms, numbers = store.in_order(count)
    in_use = (numbers >= kept.num_discarded) & (numbers < count)
    each = divide(kept.effective_size, jnp.maximum(in_use.sum(), 1))
    share = divide(kept.effective_size, jnp.maximum(count - kept.num_discarded, 1))
    num_atoms = jnp.sum(numbers < count, dtype=jnp.int32)
    moments = kept.moments.discount(share)
    posterior = prior._absorbed(atoms, num_atoms, in_use * each, moments, grow=True)
    earlier = 0 if prior._thinning is None else prior._thinning
    return posterior._with(_thinning=jnp.maximum(each - share, earlier))
