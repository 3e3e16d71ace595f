import warnings

import jax
import numpy as np
import pytest

import dpjax as dp
from dpjax.core.keys import plain as plain_keys
from dpjax.distributions import Uniform
from dpjax.families.language.model import NGram, SequenceMemoizer
from dpjax.inference import Franchise
from tests.families.language import plain

KEY = jax.random.key(0)
TEXTS = [[0, 1, 1, 0], [0, 1, 1, 0], [], [0, 1, 1, 0, 0], [0, 1, 1, 1]]
HYPERPARAMETERS = [1.5, 0.4], [0.4, 0.7, 0.6]
MODEL = SequenceMemoizer(3, *HYPERPARAMETERS)


def quietly(function, *args, **options):
    with warnings.catch_warnings(action="ignore", category=dp.ConvergenceWarning):
        return function(*args, **options)


def fitted(model=MODEL, y=TEXTS, num_draws=5, key=KEY):
    return quietly(dp.infer, key, model, y, None, 2, 10, num_draws, thin=2, method=Franchise(6))


def assert_same(first, second):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    jax.tree.map(np.testing.assert_array_equal, plain_keys(first), plain_keys(second))


def test_log_prob_matches_enumeration():
    probe = [2, 1, 1, 0, 0, 1]
    fit = dp.infer(KEY, MODEL, TEXTS, None, 16, 20, 200, method=Franchise(800))
    seen, parameters = plain.observations(TEXTS), plain.memoizer_parameters(*HYPERPARAMETERS)
    exact = [plain.evidence([*seen, each], 3, parameters) for each in plain.observations([probe])]
    exact = np.array(exact) / plain.evidence(seen, 3, parameters)
    apart = [fit.replace(levels=fit.levels[i : i + 1], keys=fit.keys[i : i + 1]) for i in range(16)]
    error = np.std(np.exp([each.log_prob(probe) for each in apart]), axis=0, ddof=1) / 4
    assert np.all(np.abs(np.exp(fit.log_prob(probe)) - exact) < 4.5 * error)
    assert "17 tokens" in fit.summary()


def test_predictions_sum_to_one_and_ignore_what_else_is_asked(precision):
    fit, text = fitted(), [2, 1, 1, 0, 2, 0, 1, 1, 1]
    tolerance = 100 * float(np.finfo(precision).eps)
    scores = np.asarray(fit.log_prob([[0, 1], text]))
    assert scores.dtype == precision
    for place, word in enumerate(text):
        chances = np.asarray(fit.predict(text[:place]))
        assert chances.sum() == pytest.approx(1, abs=tolerance)
        assert np.log(chances[word]) == pytest.approx(scores[2 + place], abs=tolerance)
    assert fit.perplexity(text) == pytest.approx(np.exp(-scores[2:].mean(dtype=float)))


@pytest.mark.long
def test_generated_tokens_follow_the_predictions():
    fit, prompt = fitted(), [2, 1]
    drawn = np.array([fit.generate(key, 2, prompt) for key in jax.random.split(KEY, 300)])
    alone = fit.replace(levels=fit.levels[:1, :1])
    again = np.array([alone.generate(key, 2, prompt) for key in jax.random.split(KEY, 300)])
    pair = np.exp(np.asarray(alone.log_prob([*prompt, 1, 0]))[2:].sum())
    rates = [
        *(np.mean(drawn[:, 0] == word) for word in range(3)),
        np.all(again == [1, 0], 1).mean(),
    ]
    chances = np.append(fit.predict(prompt), pair)
    assert np.all(np.abs(rates - chances) < 4 * np.sqrt(chances * (1 - chances) / 300))
    assert fit.generate(KEY, 0).shape == (0,)


def test_extending_a_loaded_fit_is_the_same_as_a_longer_run(tmp_path):
    fit = fitted()
    dp.save(tmp_path / "fit", fit)
    loaded = dp.load(tmp_path / "fit")
    assert_same(loaded.log_prob([2, 1, 1, 0]), fit.log_prob([2, 1, 1, 0]))
    longer = quietly(dp.extend, loaded, 8)
    assert longer.levels.shape == (2, 3, 17)
    assert_same(longer, fitted(num_draws=13))


def test_init_and_step_are_the_chain_of_infer():
    method = Franchise()
    state = method.init(jax.random.split(KEY, 1)[0], MODEL, MODEL.index(TEXTS))
    state, info = method.step(jax.random.split(KEY, 1)[0], state, MODEL)
    with pytest.warns(dp.ConvergenceWarning, match="num_tables") as caught:
        fit = dp.infer(KEY, MODEL, TEXTS, None, 1, 0, 1)
    assert caught[0].filename == __file__
    assert_same(state.chain.seating.levels, fit.state.seating.levels[0])
    assert info.num_tables == fit.num_tables[0, 0]


@pytest.mark.long
def test_infer_under_vmap_gives_the_same_chains():
    keys = jax.random.split(KEY)
    fits = jax.vmap(lambda key: fitted(key=key))(keys)
    second, alone = jax.tree.map(lambda leaf: leaf[1], fits), fitted(key=keys[1])
    assert_same(second.replace(model=None), alone.replace(model=None))
    assert_same(second.predict([1]), alone.predict([1]))
    with pytest.raises(TypeError, match="pick one"):
        fits.log_prob([0])


def test_one_token():
    fit = fitted(NGram(4, 2, 1.0, 0.5), [2])
    # A context with one customer passes on (a + d) / (a + 1) of its mass.
    np.testing.assert_allclose(fit.predict([3]), [0.1875, 0.1875, 0.4375, 0.1875], rtol=1e-5)
    np.testing.assert_allclose(fit.predict()[2], 0.25 + 0.75 * 0.4375, rtol=1e-5)
    assert fit.log_prob([]).shape == (0,)


@pytest.mark.long
def test_a_surprise_after_a_long_run_has_a_finite_log_probability():
    fit = fitted(SequenceMemoizer(2, 0.0, 0.5), np.zeros(300, int))
    scores = np.asarray(fit.log_prob([0] * 400 + [1]))
    assert -np.inf < scores[-1] < np.log(np.finfo(np.float32).tiny)
    np.testing.assert_allclose(scores[50:-1], 0, atol=1e-4)


@pytest.mark.long
def test_hyperparameters_are_recovered_by_depth(precision):
    discounts = np.array([0.3, 0.8, 0.5])
    y, _ = NGram(500, 3, 5.0, discounts).simulate(KEY, 5000)
    model = NGram(500, 3, 5.0, Uniform(np.zeros(3), 1.0))
    draws = np.concatenate(quietly(dp.infer, KEY, model, y, None, 2, 100, 300).values["discount"])
    assert np.all(np.abs(draws.mean(0) - discounts) < 4 * draws.std(0))
    assert np.all(draws.std(0)[1:] < 0.05)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda fit: fit.log_prob([0, 3]), ValueError, "outside the vocabulary"),
        (lambda fit: fit.perplexity([]), ValueError, "at least one token"),
        (lambda fit: fit.predict([[0], [1]]), ValueError, "one sequence"),
        (lambda fit: fit.generate(KEY, -1), ValueError, "num_tokens"),
        (lambda fit: jax.jit(fit.log_prob)(np.zeros(3, int)), TypeError, "outside jit"),
        (lambda fit: jax.jit(fit.log_prob)([0, 1]), TypeError, "outside jit"),
        (lambda fit: jax.jit(lambda key: fit.generate(key, 1))(KEY), TypeError, "outside jit"),
        (lambda fit: dp.infer(KEY, MODEL, [0], [0]), ValueError, "no x or mask"),
        (lambda fit: dp.infer(KEY, MODEL, [0], method="slice"), ValueError, "Franchise"),
        (lambda fit: Franchise().init(KEY, MODEL, TEXTS), TypeError, r"model.index\(y\)"),
        (lambda fit: Franchise(0), ValueError, "max_seatings"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(fitted())
