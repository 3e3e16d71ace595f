"""The addresses as bags of words, and the one routine that scores every topic model."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from _speeches import load_addresses
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS


class Bags(NamedTuple):
    """Counts [documents, words]. Held-out addresses are split at random into two halves."""

    vocabulary: list[str]
    train: sparse.csr_array
    train_years: np.ndarray
    shown: sparse.csr_array
    hidden: sparse.csr_array
    test_years: np.ndarray


def load_bags() -> Bags:
    """Every fifth address is held out. A word must be in 5 others, and not a stop word."""
    addresses = load_addresses()
    held = np.arange(len(addresses)) % 5 == 4
    bags = [Counter(address.words) for address in addresses]
    spread = Counter(word for bag, out in zip(bags, held, strict=True) if not out for word in bag)
    common = (word for word, count in spread.items() if count >= 5 and len(word) > 2)
    vocabulary = sorted(set(common) - ENGLISH_STOP_WORDS)
    counts = np.array([[bag[word] for word in vocabulary] for bag in bags])
    shown = np.random.default_rng(0).binomial(counts[held], 0.5)
    train, shown, hidden = map(sparse.csr_array, (counts[~held], shown, counts[held] - shown))
    years = np.array([address.year for address in addresses], float)
    return Bags(vocabulary, train, years[~held], shown, hidden, years[held])


def completion_perplexity(bags: Bags, topics: np.ndarray, prior: np.ndarray) -> float:
    """The perplexity of the hidden halves, with proportions estimated from the shown ones.

    Args:
        topics: word probabilities [K, words].
        prior: the Dirichlet parameters of a document's proportions, [K] or [documents, K].
    """
    topics = topics / topics.sum(1, keepdims=True, dtype=float)
    total = 0.0
    for index, weights in enumerate(np.broadcast_to(prior, (len(bags.test_years), len(topics)))):
        shown, hidden = bags.shown[[index]], bags.hidden[[index]]
        fits, shares = topics[:, shown.indices], weights / weights.sum()
        for _ in range(100):
            shares = weights + shares * (fits @ (shown.data / (shares @ fits)))
            shares /= shares.sum()
        total += hidden.data @ np.log(shares @ topics[:, hidden.indices])
    return float(np.exp(-total / bags.hidden.sum()))
