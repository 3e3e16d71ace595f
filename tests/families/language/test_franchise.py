import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from dpjax.distributions import Gamma, Uniform
from dpjax.families.language import backoff, franchise
from dpjax.families.language import kinds as by_kind
from dpjax.families.language.franchise import Franchise
from dpjax.families.language.model import Edges, NGram, SequenceMemoizer
from dpjax.families.language.reseating import TokenSeating
from dpjax.families.language.texts import Text
from tests.families.language import plain

# Sibling contexts share words, and the repeated opening gives long edges with several tokens.
TEXTS = [[0, 1, 1, 0], [0, 1, 1, 0], [0, 1, 1, 0, 0], [0, 1, 1, 1]]
PROBES = [[0, 1, 1, 0, 1], [1, 0, 1, 1, 0, 2, 1, 1, 1], [2, 0, 0]]
CONCENTRATIONS, DISCOUNTS = [1.5, 0.4, 0.8], [0.4, 0.7, 0.6]
long = pytest.mark.long


def chain_means(model, statistics, num_chains, num_sweeps):
    """For each chain from `init`, the mean of some statistics after a warm-up."""
    method = Franchise()
    start = franchise.unseated(model, model.index(TEXTS))

    def sweep(state, key):
        state, _ = method.step(key, state, model)
        return state, statistics(jax.random.fold_in(key, 99), state)

    def chain(key):
        return lax.scan(sweep, start, jax.random.split(key, 40 + num_sweeps))[1][40:].mean(0)

    return np.asarray(lax.map(chain, jax.random.split(jax.random.key(0), num_chains)), float)


def enumeration_scores(model, parameters, prior, num_sweeps, moments=()):
    """z-scores of the root's tables, the predictions and the hyperparameters' means.

    `hyperparameters` holds numbers, or grids with the quadrature weights `prior`.
    """
    tree, text = model.index(TEXTS), Text.read(PROBES, 3)
    found = tree.locate(text, text.contexts, model.max_depth)
    queries, cuts = backoff.ask(tree, *found, text.symbols[text.contexts + 1])
    assert (cuts.tokens.max() >= 0) == isinstance(model, SequenceMemoizer)
    questions = jax.tree.map(lambda leaf: leaf[:40], (queries, cuts))
    assert cuts.tokens[40] < 0

    def statistics(key, state):
        seating, given = state.chain.seating, model.given(state.values)
        counts = backoff.count(tree, seating.levels)
        kept_in_step = jnp.all(counts.nodes == jnp.stack(seating[1:]))
        scores = backoff.log_predictive(key, given, tree, counts, *questions)[: len(found[0])]
        values = [state.values[name].ravel() for name in sorted(state.values)]
        parts = [kept_in_step[None], seating.tables[0] == jnp.arange(2, 5), jnp.exp(scores)]
        return jnp.concatenate(parts + values)

    seen = plain.observations(TEXTS, model.max_depth)
    joint = plain.by_root_tables(seen, 3, parameters)
    asked = plain.observations(PROBES, model.max_depth)
    exact = [joint[tables] for tables in range(2, 5)]
    exact += [plain.evidence([*seen, each], 3, parameters) for each in asked]
    exact += [sum(joint.values()) * grid for grid in moments]
    exact = np.array([np.sum(prior * each) for each in exact]) / np.sum(prior * sum(joint.values()))
    means = chain_means(model, statistics, 64, num_sweeps)
    assert np.all(means[:, 0] > 1 - 1e-6)
    return (means[:, 1:].mean(0) - exact) / (means[:, 1:].std(0, ddof=1) / np.sqrt(64))


FIXED = {
    "memoizer": (SequenceMemoizer(3, CONCENTRATIONS[:2], DISCOUNTS), CONCENTRATIONS[:2]),
    "original": (SequenceMemoizer(3, 0.0, DISCOUNTS), [0.0]),
    "bounded": (SequenceMemoizer(3, 1.5, DISCOUNTS, max_depth=3), [1.5]),
    "trigram": (NGram(3, 3, CONCENTRATIONS, DISCOUNTS), CONCENTRATIONS),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[long] * (name != "memoizer")) for name in FIXED]
)
def test_seatings_and_predictions_match_enumeration(name):
    model, concentrations = FIXED[name]
    parameters = plain.memoizer_parameters(concentrations, DISCOUNTS)
    assert np.abs(enumeration_scores(model, parameters, 1.0, 500)).max() < 4


@long
def test_enumeration_catches_an_edge_that_is_not_fragmented(monkeypatch):
    fragment = backoff._fragment
    monkeypatch.setattr(backoff, "_fragment", lambda *args: jnp.ones_like(fragment(*args)))
    # A new function, so that no compiled program is shared with the sound one.
    score = backoff.log_predictive.__wrapped__
    monkeypatch.setattr(backoff, "log_predictive", jax.jit(lambda *args: score(*args)))
    model, concentrations = FIXED["memoizer"]
    parameters = plain.memoizer_parameters(concentrations, DISCOUNTS)
    assert np.abs(enumeration_scores(model, parameters, 1.0, 500)).max() > 8


@long
def test_learned_hyperparameters_match_quadrature(precision):
    points, weights = np.polynomial.legendre.leggauss(16)
    first, rest, share = np.meshgrid(*[(points + 1) / 2] * 3, indexing="ij")
    prior = np.einsum("i,j,k->ijk", weights, weights, weights)
    model = SequenceMemoizer(3, Uniform(0.0, 4.0), Uniform(np.zeros(2), 1.0))
    parameters = plain.memoizer_parameters([4 * share], [first, rest])
    scores = enumeration_scores(model, parameters, prior, 150, [4 * share, first, rest])
    assert np.abs(scores).max() < 4


@pytest.mark.parametrize("most_pooled", [1, 6])
def test_the_kinds_match_a_sum_over_nodes(most_pooled, float64, monkeypatch):
    monkeypatch.setattr(by_kind, "_MOST_POOLED", most_pooled)
    rng = np.random.default_rng(0)
    nodes = SequenceMemoizer(2, 1.0).index(rng.integers(2, size=60)).nodes
    customers = rng.integers(1, nodes.sizes + 1)
    seating = TokenSeating(None, customers, rng.integers(1, customers + 1))
    counted, kinds = by_kind.sort_into_kinds(nodes)

    @jax.jit
    def total(counted, seating, logs):
        return by_kind.log_factors(counted, seating, 0)(Edges(*logs)).sum()

    gaps = []
    for scale in 0.1, 1, 1e6:
        concentrations, discounts = rng.random((2, len(counted.depths))) * [[scale], [1]]
        exact = sum(
            np.log(a + d * np.arange(1, tables)).sum() - np.log(a + np.arange(1, count)).sum()
            for a, d, count, tables in zip(
                concentrations[kinds], discounts[kinds], *seating[1:], strict=True
            )
        )
        gaps.append(total(counted, seating, np.log([concentrations, discounts])) - exact)
    assert np.ptp(gaps) < 1e-8


def stacked(states):
    """States for different texts, padded to one shape with parts that no sweep visits."""

    def stack(path, *leaves):
        name, size = jax.tree_util.keystr(path), max(leaf.size for leaf in leaves)
        fills = {"layout.levels": -2, "customers": 1, "tables": 1, "offsets": 99}
        fill = [{"constant_values": value} for end, value in fills.items() if name.endswith(end)]
        options = fill[0] if fill else {"mode": "edge"}
        return np.stack(
            [
                np.pad(leaf, (0, size - leaf.size), **options) if leaf.ndim else leaf
                for leaf in leaves
            ]
        )

    return jax.tree_util.tree_map_with_path(stack, *jax.device_get(states))


def joint_scores(model, count=3000):
    """Hyperparameters and seatings drawn given a simulated text must match the simulated ones.

    A new text needs a new tree, so each chain keeps its text. It starts at the true
    hyperparameters, and holds them until the seating has forgotten its start.
    """
    keys = jax.random.split(jax.random.key(1), (2, count))
    tokens, truth = jax.device_get(jax.vmap(lambda key: model.simulate(key, [4, 3]))(keys[0]))
    texts, which = np.unique(np.concatenate(tokens, axis=1), axis=0, return_inverse=True)
    states = stacked([franchise.unseated(model, model.index(np.split(row, [4]))) for row in texts])
    states = jax.tree.map(lambda leaf: leaf[which.ravel()], states)
    states = states.replace(chain=states.chain._replace(values=truth.values))
    first = np.int32(franchise.SETTLING_SWEEPS - 15)

    def run(inputs):
        return franchise.advance.__wrapped__(*inputs, model, first, np.int32(15 + 5))

    seating, values = jax.device_get(lax.map(run, (keys[1], states)))
    repeats = np.sum(np.diff(texts[which.ravel()]) == 0, axis=1) - 4.0

    def statistics(values, root_tables):
        columns = [root_tables, *np.log(values["concentration"]).T, *values["discount"].T]
        products = [each * other for each in columns for other in (each, repeats, root_tables - 2)]
        return np.array(columns + products)

    assert np.all(values["discount"] != truth.values["discount"])
    change = statistics(values, seating.tables[:, 0])
    change -= statistics(truth.values, np.sum(truth.depths < 0, axis=1))
    return change.mean(1) / change.std(1, ddof=1) * np.sqrt(count)


LEARNED = {
    "bigram": NGram(2, 2, Gamma(np.full(2, 2.0)), Uniform(np.zeros(2), 1.0)),
    "memoizer": SequenceMemoizer(2, Gamma(np.full(1, 2.0)), Uniform(np.zeros(2), 1.0)),
}


@long
@pytest.mark.parametrize("name", LEARNED)
def test_joint_distribution(name):
    assert np.abs(joint_scores(LEARNED[name])).max() < 4


@long
@pytest.mark.parametrize("forgotten", [0, 1], ids=["in the seating", "in the hyperparameters"])
def test_joint_distribution_catches_forgotten_followers(forgotten, monkeypatch):
    draw = franchise.draw_followers

    def forgetful(*args):
        return [each * (index != forgotten) for index, each in enumerate(draw(*args))]

    monkeypatch.setattr(franchise, "draw_followers", forgetful)
    assert np.abs(joint_scores(LEARNED["memoizer"], 1500)).max() > 4


@long
def test_tables_of_a_large_restaurant_match_stirling_numbers():
    count, concentration, discount = 3000, 2.0, 0.6
    log_ways = np.zeros(1)
    for customers in range(1, count):
        stay = log_ways + np.log(customers - discount * np.arange(1, customers + 1))
        log_ways = np.logaddexp(np.append(stay, -np.inf), np.append(-np.inf, log_ways))
    tables = np.arange(1, count + 1)
    log_joint = log_ways + np.cumsum(np.log((concentration + discount * (tables - 1)) / 2))
    exact = np.exp(log_joint - np.logaddexp.reduce(log_joint)) @ tables
    model, method = NGram(2, 1, concentration, discount), Franchise()
    state = method.init(jax.random.key(0), model, model.index(np.zeros(count, int)))

    def chain(key):
        keys = jax.random.split(key, 600)
        return lax.scan(lambda state, key: method.step(key, state, model), state, keys)[1]

    found = lax.map(chain, jax.random.split(jax.random.key(1), 24)).num_tables[:, 300:].mean(1)
    assert abs(found.mean() - exact) < 4 * found.std(ddof=1) / np.sqrt(24)
