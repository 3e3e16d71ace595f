import itertools

import jax
import numpy as np
import pytest

import dpjax as dp
from dpjax.distributions import Normal, Uniform
from dpjax.families.language.model import NGram, SequenceMemoizer
from tests.families.language import plain

DRAWS = 40_000


def simulated(model, lengths):
    keys = jax.random.split(jax.random.key(0), DRAWS)
    tokens, latent = jax.device_get(jax.vmap(lambda key: model.simulate(key, lengths))(keys))
    return np.concatenate(tokens, axis=1), latent


def assert_rate(events, probability):
    assert abs(events.mean() - probability) < 4 * np.sqrt(probability * (1 - probability) / DRAWS)


def test_the_enumeration_has_the_known_values():
    def parameters(depth):
        return 1.0, 0.5

    assert plain.stirling(4, 2, 0.5) == 3.75
    group = plain.observations([[0], [0], [1]])
    assert plain.evidence(group, 2, parameters) == pytest.approx(0.07031, abs=5e-6)
    assert 2 * plain.by_root_tables(group[:2], 2, parameters)[1] == pytest.approx(0.4375)


def test_ties_within_and_between_contexts():
    tokens, latent = simulated(NGram(2, 2, 1.0, 0.5), [1, 1, 1])
    assert_rate(latent.depths[:, 1] >= 0, 0.4375)
    assert_rate(np.all(tokens == [0, 0, 1], axis=1), 0.07031)
    assert_rate(simulated(NGram(2, 2, 1.0, 0.5), [3])[1].depths[:, 1] >= 0, 0.25)


def test_a_chain_collapses_to_the_product_of_its_discounts():
    model = SequenceMemoizer(2, 0.0, [0.5, 0.8])
    assert_rate(simulated(model, [1, 1])[1].depths[:, 1] >= 0, 0.6)
    concentrations, discounts = np.exp(model._edges(np.array([-1, 0, 3]), np.array([1, 4, 5])))
    np.testing.assert_allclose(discounts, [0.4, 0.8**4, 0.8**2], rtol=1e-6)
    assert not concentrations.any()


def test_simulated_texts_have_their_exact_probabilities():
    parameters = [2.0, 0.7], [0.3, 0.5, 0.8]
    tokens, _ = simulated(SequenceMemoizer(2, *parameters), [3, 2])
    for text in itertools.product(range(2), repeat=5):
        seen = plain.observations([text[:3], text[3:]])
        exact = plain.evidence(seen, 2, plain.memoizer_parameters(*parameters))
        assert_rate(np.all(tokens == text, axis=1), exact)


def test_a_traced_argument_out_of_range_is_flagged():
    def simulate(discount):
        return NGram(2, 2, 1.0, discount).simulate(jax.random.key(0), 3)

    with pytest.raises(dp.StatusError, match="replication 1: a traced argument"):
        dp.check(jax.vmap(simulate)(np.array([0.5, 1.5])))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: NGram(0), "vocabulary_size"),
        (lambda: NGram(5, 0), "order"),
        (lambda: NGram(5, discount=1.0), "discount must lie"),
        (lambda: NGram(5, discount=Normal(0.5, 0.1)), "so must its prior"),
        (lambda: NGram(5, concentration=-1.0), "concentration must lie"),
        (lambda: NGram(5, discount=Uniform(np.zeros(2), 1.0)), "vector of 3"),
        (lambda: SequenceMemoizer(5, np.ones((2, 2))), "vector of 1 to 32"),
        (lambda: SequenceMemoizer(5, np.ones(4), max_depth=2), "vector of 1 to 3"),
        (lambda: SequenceMemoizer(5, max_depth=-1), "max_depth"),
        (lambda: NGram(5).simulate(jax.random.key(0), 0), "num_tokens"),
        (lambda: NGram(5).simulate(jax.random.key(0), 10**6), "32,768"),
    ],
)
def test_bad_hyperparameters(build, message):
    with pytest.raises(ValueError, match=message):
        build()
