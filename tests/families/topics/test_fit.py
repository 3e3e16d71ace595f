"""Topic models through `infer`: recovery, predictions, growth, transforms, files and plots."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import sparse, special

import dpjax as dp
from dpjax import weights
from dpjax.core.keys import plain
from dpjax.distributions import Gamma, LogNormal
from dpjax.families.topics import completion
from dpjax.families.topics.corpus import Corpus
from dpjax.families.topics.gibbs import TopicGibbs
from dpjax.families.topics.model import TopicModel
from dpjax.families.topics.plot import topics_over_time
from dpjax.weights.spatial.layouts import Lifetimes, Windows
from dpjax.weights.spatial.process import SpatialGamma

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")

KEY = jax.random.key(0)
# Four topics of ten words each, and a word that no document uses.
TOPICS = np.pad(np.kron(np.eye(4), np.full(10, 0.1)), ((0, 0), (0, 1)))
RANDOM = np.random.default_rng(0)
SHARES = RANDOM.dirichlet(np.full(4, 0.3), 120)
COUNTS = RANDOM.multinomial(50, SHARES @ TOPICS)
COUNTS[7] = 0
TRAIN, NEW = COUNTS[:100], COUNTS[100:]


@pytest.fixture(scope="module")
def fit():
    return dp.infer(KEY, TopicModel(41), sparse.csr_array(TRAIN))


def matched(fit):
    """The fitted topic that stands for each true one."""
    return np.argmax(TOPICS @ fit.topics[:4].T, axis=1)


def test_recovers_planted_topics_from_many_more_seeds(fit):
    order, proportions = matched(fit), fit.proportions()
    assert TopicGibbs()._sizes(fit.model, fit.corpus)[1] == 18
    assert proportions[:, :4].sum(1).mean() > 0.95
    words = [sorted(fit.top_words()[topic]) for topic in order]
    assert words == np.arange(40).reshape(4, 10).tolist()
    # A share of 50 tokens has a standard error of at most 0.07.
    assert np.sqrt(np.mean(np.delete(proportions[:, order] - SHARES[:100], 7, 0) ** 2)) < 0.07
    np.testing.assert_allclose(fit.topics.sum(1), 1)
    np.testing.assert_allclose(proportions[7], fit.prior() / fit.prior().sum())
    assert fit.num_topics.shape == fit.values["top_concentration"].shape == (1, 100)


def test_scores_new_documents(fit):
    y = np.vstack([np.eye(41), np.zeros(41), NEW])
    scores = np.asarray(fit.log_prob(y))
    assert np.exp(scores[:41]).sum() == pytest.approx(1, abs=1e-4)
    assert -np.inf < scores[40] < scores[:40].min()
    assert scores[41] == 0
    # Knowing a document's shares beats learning them, which beats ignoring them.
    known, ignored = special.xlogy(NEW, SHARES[100:] @ TOPICS).sum(), -NEW.sum() * np.log(40)
    assert ignored < scores[42:].sum() < known


def test_extend_continues_a_saved_fit(fit, tmp_path):
    dp.save(tmp_path / "fit", dp.infer(KEY, fit.model, TRAIN, num_draws=37))
    longer = dp.extend(dp.load(tmp_path / "fit"), 63)
    jax.tree.map(np.testing.assert_array_equal, plain(longer), plain(fit))
    assert len(fit.kept.status[0]) == 25


def test_short_chains_draw_a_warning(fit):
    with pytest.warns(dp.ConvergenceWarning, match="extend") as caught:
        dp.infer(KEY, fit.model, TRAIN, num_warmup=0, num_draws=5)
    assert caught[0].filename == __file__


def test_words_stay_text_in_the_summary_and_the_plot(fit):
    vocabulary = [f"$\\w{index}$" for index in range(41)]
    assert vocabulary[fit.top_words(num_words=1, distinctive=True)[0][0]] in fit.summary(vocabulary)
    figure = Figure()
    ax = topics_over_time(
        fit, vocabulary, x=np.arange(100) // 10, num_topics=4, ax=figure.subplots()
    )
    figure.draw_without_rendering()
    assert len(ax.collections) == len(ax.get_yticklabels()) == 4


def test_bad_requests_are_named(fit):
    for call, message in [
        (lambda: fit.top_words(["a"]), "41 words"),
        (lambda: fit.top_words(dict.fromkeys(range(41))), "in the order"),
        (lambda: fit.log_prob(NEW[:, :5]), r"\[documents, 41\]"),
        (lambda: fit.log_prob(NEW, given=NEW[:3]), "two parts of the same"),
        (lambda: fit.log_prob(([0], [41], [1])), "outside the vocabulary"),
        (lambda: fit.perplexity(0 * NEW), "at least one token"),
        (lambda: fit.prior(1.0), "takes no x"),
        (lambda: topics_over_time(fit), "pass x"),
        (lambda: TopicGibbs().step(KEY, fit.state, fit.model, NEW), "one chain"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


PRIORS, SMALL = np.array([0.2, 0.7, 0.1]), RANDOM.dirichlet(np.ones(4), 3).T


def enumerated(words):
    """The probability of a sequence given the topics, and the posterior mean of its proportions."""
    total, mean = 0.0, 0.0
    for labels in itertools.product(range(3), repeat=len(words)):
        counts = np.bincount(labels, minlength=3)
        term = special.poch(PRIORS, counts).prod() / special.poch(1, len(words))
        term *= SMALL[words, labels].prod()
        total, mean = total + term, mean + term * (PRIORS + counts) / (1 + len(words))
    return total, mean / total


def test_left_to_right_is_exact_for_two_tokens_and_sums_to_one():
    words = np.array(list(itertools.product(range(4), repeat=3)), np.int32)
    corpus = Corpus(np.repeat(np.arange(64, dtype=np.int32), 3), words.ravel(), None, 4, 3, 192)
    each = jax.jit(completion.left_to_right)(np.tile(PRIORS, (64, 1)), SMALL, corpus)
    each = np.reshape(each, (64, 3))
    np.testing.assert_allclose(each[:, :2].prod(1), [enumerated(w[:2])[0] for w in words], 1e-5)
    assert each.prod(1).sum() == pytest.approx(1, abs=1e-5)


def test_folding_in_matches_enumeration():
    corpus = Corpus.of(np.tile([2, 0, 1, 1], (2000, 1)), 4)
    shares = np.asarray(jax.jit(completion.fold_in)(KEY, np.tile(PRIORS, (2000, 1)), SMALL, corpus))
    errors = shares.std(0) / np.sqrt(2000)
    assert np.abs((shares.mean(0) - enumerated([0, 0, 2, 3])[1]) / errors).max() < 4


@pytest.mark.long
def test_completion_comes_near_the_truth(fit):
    shown = np.random.default_rng(1).binomial(NEW, 0.5)
    hidden = NEW - shown
    # With topics that share no word, the exact posterior of the shares is Dirichlet.
    exact = shown @ (TOPICS > 0).T + 0.3
    exact /= exact.sum(1, keepdims=True)
    best = np.exp(-special.xlogy(hidden, exact @ TOPICS).sum() / hidden.sum())
    assert fit.perplexity(hidden, given=shown) == pytest.approx(best, rel=0.03)
    np.testing.assert_allclose(fit.proportions(shown)[:, matched(fit)], exact, atol=0.05)
    np.testing.assert_array_equal(fit.log_prob(0 * NEW), 0)
    np.testing.assert_allclose(fit.proportions(0 * NEW)[0], fit.proportions()[7], atol=0.01)


@pytest.mark.long
def test_components_grow_and_topics_are_born_from_one_seed():
    grown = dp.infer(KEY, TopicModel(41), TRAIN, None, 2, 1500, 50, method=TopicGibbs(3, 1))
    assert grown.state.capacity > 3
    assert np.all(np.max(TOPICS @ grown.topics.T, axis=1) > 0.09)


@pytest.mark.long
def test_under_vmap_it_agrees_with_the_host_and_flags_full_components(float64):
    def run(concentration):
        model = TopicModel(41, weights.Dirichlet(concentration), 5.0, 0.1)
        return dp.infer(KEY, model, TRAIN[:10], None, 2, 8, 37, thin=2, method=TopicGibbs(24, 4))

    fits = jax.jit(jax.vmap(run))(jnp.array([0.5, 500.0]))
    np.testing.assert_array_equal(fits.status, [0, dp.Status.SLOTS_FULL])
    first, alone = jax.tree.map(lambda leaf: leaf[0], fits), run(0.5)
    np.testing.assert_array_equal(first.kept.labels, alone.kept.labels)
    np.testing.assert_allclose(first.draws["log_likelihood"], alone.draws["log_likelihood"])
    scores = jax.vmap(lambda fit: fit.log_prob(NEW))(fits)
    np.testing.assert_allclose(scores[0], alone.log_prob(NEW))


@pytest.mark.long
def test_init_and_step_run_in_a_scan():
    method, model, corpus = TopicGibbs(), TopicModel(41), Corpus.of(TRAIN, 41)
    state, info = jax.lax.scan(
        lambda state, key: method.step(key, state, model, corpus),
        method.init(KEY, model, TRAIN),
        jax.random.split(KEY, 20),
    )
    dp.check(state)
    assert np.sort(np.bincount(state.labels))[-4:].sum() > 0.95 * TRAIN.sum()
    assert info.log_likelihood.min() > -TRAIN.sum() * np.log(30)


@pytest.mark.long
@pytest.mark.parametrize("layout", [Lifetimes, Windows])
def test_documents_draw_on_their_periods_topics(layout, tmp_path):
    # Two eras with two topics each. No document is from 1903, and the last is empty.
    random, years = np.random.default_rng(0), np.repeat(np.delete(np.arange(1900, 1912), 3), 8)
    late, pair = (years >= 1906)[:, None], random.dirichlet([0.5, 0.5], len(years))
    counts = random.multinomial(40, np.hstack([pair * ~late, pair * late]) @ TOPICS)
    counts[-1] = 0
    top = SpatialGamma(layout(np.arange(1900, 1912)), Gamma(2.0, 2.0), LogNormal(np.log(5), 0.7))
    triples = *np.nonzero(counts), counts[counts > 0]
    dp.save(tmp_path / "fit", dp.infer(KEY, TopicModel(41, top), triples, years))
    fit = dp.load(tmp_path / "fit")
    prior = fit.prior([1901, 1903, 1902.5, 1910, 3000])
    early = (prior @ fit.topics)[:, :20].sum(1) / prior.sum(1)
    assert early[:3].min() > 0.9
    assert early[3] < 0.1
    assert prior[4, -1] > 0.99 * prior[4].sum()
    scores = fit.log_prob(np.tile(counts[:1], (3, 1)), [1901, 1910, 3000])
    assert scores[0] > max(scores[1:]) > -np.inf
    assert fit.proportions()[-1] @ fit.topics[:, 20:].sum(1) > 0.9
    assert len(topics_over_time(fit, num_topics=4, ax=Figure().subplots()).lines) == 4
