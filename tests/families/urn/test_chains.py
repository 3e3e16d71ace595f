"""The Markov chains, against enumeration and the joint distribution."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from dpjax.core.threefry import unrolled
from dpjax.distributions import Gamma, Uniform
from dpjax.families.urn import moves, paths
from dpjax.families.urn.model import PolyaUrn
from dpjax.families.urn.moving import MovingNormal
from dpjax.families.urn.series import arranged
from dpjax.families.urn.weights import Evolving
from dpjax.inference import ParticleMetropolis, UrnGibbs
from tests.families.urn import exact

KEY = jax.random.key(0)
long = pytest.mark.long


def series_of(model, y, x):
    return arranged(model, np.asarray(y, float), x, np.ones(len(x), bool))


def lonely(model, series, capacity):
    """A bad start: every row in a cluster of its own."""
    labels = jnp.arange(len(series.rows), dtype=jnp.int32) - series.first[series.period]
    survivors = jnp.zeros((len(series.times), capacity), jnp.int32)
    values = model.weights.central_values(), model.components.central_values()
    zero = jnp.int32(0)
    return paths.UrnPath(labels, survivors, *values, jnp.array(-jnp.inf, float), zero, zero)


@jax.jit(static_argnums=(3, 4))
def visited(method, model, series, num_chains, num_sweeps):
    def sweep(path, key):
        path, _ = method._step(unrolled(key), path, model, series)
        return path, paths.record(unrolled(key), model, series, path)[1]

    start, keys = lonely(model, series, 5), jax.random.split(KEY, (num_chains, num_sweeps))
    return jax.vmap(lambda keys: lax.scan(sweep, start, keys)[1])(keys)


@pytest.mark.parametrize(
    ("method", "model"),
    [
        pytest.param(UrnGibbs(), exact.model(0.7), marks=long),
        pytest.param(UrnGibbs(), exact.model(0.0), marks=long),
        pytest.param(UrnGibbs(), exact.model(0.9, concentration=0.4), marks=long),
        (UrnGibbs(), exact.model(0.8, persistence=0.6)),
        (ParticleMetropolis(num_particles=3), exact.model(0.8, 0.4, persistence=0.6)),
    ],
)
def test_chains_match_enumeration(method, model):
    labels = np.asarray(visited(method, model, series_of(model, exact.Y, exact.X), 64, 300))
    assert np.abs(exact.partition_scores(model, labels[:, 50:])).max() < 4.2


def learning(size_biased=None):
    atoms = MovingNormal(0.0, Gamma(4.0, 8.0), 3.0, 2.0, Uniform(0.1, 0.95))
    return PolyaUrn(Evolving(Gamma(4.0, 4.0), Uniform(0.2, 0.95), size_biased), atoms)


def statistics(y, labels, atoms, values, living):
    found = values | {
        "clusters": labels.max() + 1,
        "first tie": labels[0] == labels[1],
        "far tie": labels[0] == labels[-1],
        "size": jnp.sum(labels == labels[len(labels) // 2]),
        "living": living,
        "move": jnp.tanh(jnp.abs(atoms["mean"][0] - atoms["mean"][-1])),
        "fit": jnp.tanh((y - atoms["mean"])[-1] ** 2 / atoms["variance"][-1]),
    }
    found["survival by living"] = found["survival"] * living
    found["concentration by clusters"] = found["concentration"] * found["clusters"]
    return {name: value.astype(float) for name, value in found.items()}


def described(key, model, series, path):
    """The path's statistics, and its atom for each row."""
    draw, labels, _ = paths.record(key, model, series, path)
    atoms = jax.tree.map(lambda leaf: leaf[series.period, path.labels][series.place], draw.atoms)
    values, y = path.values | path.component_values, series.rows.y[series.place]
    return statistics(y, labels, atoms, values, draw.weights.latent), atoms


def joint_scores(model, x, found):
    """z-scores of each chain's mean statistics against the prior's."""

    def independent(key):
        y, truth = model.simulate(key, len(x), x, capacity=16)
        return statistics(y, truth.labels, truth.atoms, truth.values, truth.weights.latent)

    prior = jax.device_get(jax.jit(jax.vmap(independent))(jax.random.split(KEY, 20_000)))
    return {
        name: float(own.mean() - prior[name].mean())
        / np.sqrt(own.var() / len(own) + prior[name].var() / 20_000)
        for name, own in jax.device_get(found).items()
    }


def gibbs_scores(num_chains):
    # Batches of over eight rows put the links on a lattice, and the largest gets too few turns.
    model, x = learning(), np.repeat([0.0, 1.0, 1.5, 3.5, 4.0], [2, 12, 1, 6, 3])
    template = series_of(model, np.zeros(len(x)), x)

    def sweep(carry, key):
        (path, y), keys = carry, jax.random.split(unrolled(key), 3)
        series = template._replace(rows=template.rows.replace(y=y))
        path, _ = UrnGibbs()._step(keys[0], path, model, series)
        path = path.replace(sweep=path.sweep + 1)
        found, atoms = described(keys[1], model, series, path)
        y = atoms["mean"] + jnp.sqrt(atoms["variance"]) * jax.random.normal(keys[2], y.shape)
        return (path, y), found

    def chain(keys):
        found = lax.scan(sweep, (lonely(model, template, 16), template.rows.y), keys)[1]
        return jax.tree.map(lambda leaf: leaf[100:].mean(), found)

    keys = jax.random.split(jax.random.key(1), (num_chains, 400))
    return joint_scores(model, x, jax.jit(jax.vmap(chain))(keys))


@long
def test_gibbs_preserves_the_joint_distribution():
    scores = gibbs_scores(64)
    assert max(map(abs, scores.values())) < 4, scores


@long
def test_a_planted_bug_fails_the_joint_distribution(monkeypatch):
    """With weaker tilts, survivors dilute the chance of each label too little."""
    right = moves.draw_log_tilts
    monkeypatch.setattr(moves, "draw_log_tilts", lambda *inputs: 0.9 * right(*inputs))
    assert max(map(abs, gibbs_scores(32).values())) > 4


def metropolis_scores(plant=lambda path: path):
    """A draw from the posterior of data from the prior is a draw from the prior."""
    model, x = learning(Uniform(0.0, 1.0)), np.array([0.0, 0.0, 1.0, 1.0, 3.0])
    template, method = series_of(model, np.zeros(len(x)), x), ParticleMetropolis(num_particles=2)

    def chain(keys):
        y = model.simulate(keys[0], len(x), x)[0]
        y = template.rows.y.at[template.place].set(y)
        series = template._replace(rows=template.rows.replace(y=y))

        def sweep(path, key):
            return plant(method._step(unrolled(key), path, model, series)[0]), None

        path = lax.scan(sweep, lonely(model, series, 5), keys[2:])[0]
        return described(unrolled(keys[1]), model, series, path)[0]

    keys = jax.random.split(jax.random.key(1), (1500, 100))
    return joint_scores(model, x, jax.jit(jax.vmap(chain))(keys))


@long
def test_particle_metropolis_preserves_the_joint_distribution():
    scores = metropolis_scores()
    assert max(map(abs, scores.values())) < 4, scores


@long
def test_forgetting_the_old_evidence_fails_the_joint_distribution():
    scores = metropolis_scores(lambda path: path.replace(log_evidence=path.log_evidence - 5))
    assert max(map(abs, scores.values())) > 4
