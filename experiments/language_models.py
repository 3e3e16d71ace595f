"""Pitman-Yor language models beside Kneser-Ney smoothing, on the State of the Union addresses.

Every tenth address is held out, and each paragraph is a sequence. Words seen once or never in
training become one unknown word. All the models score the same tokens.
"""

import argparse
import collections
import time
import warnings

import jax
import numpy as np
from _shared import save_text, set_up
from _speeches import load_addresses

import dpjax as dp


def read_corpus(step):
    """The vocabulary, and the training and test paragraphs of every `step`-th address."""
    parts = [], []
    for index, address in enumerate(load_addresses()[::step]):
        parts[index % 10 == 9].extend(address.paragraphs)
    counts = collections.Counter(word for paragraph in parts[0] for word in paragraph)
    vocabulary = ["<unknown>", *(word for word, count in counts.items() if count > 1)]
    numbers = {word: number for number, word in enumerate(vocabulary)}
    return vocabulary, *(
        [[numbers.get(word, 0) for word in each] for each in part] for part in parts
    )


def trigrams(paragraphs):
    """Each token after its two predecessors, or after fewer and the start mark -1."""
    for paragraph in paragraphs:
        tokens = (-1, *paragraph)
        yield from (tokens[max(end - 3, 0) : end] for end in range(2, len(tokens) + 1))


def kneser_ney(train, test, size, modified):
    """Log probabilities under interpolated Kneser-Ney, with Chen and Goodman's discounts."""
    counts = [collections.Counter() for _ in range(4)]
    for gram in trigrams(train):
        counts[len(gram)][gram] += 1
    for length in 3, 2:
        counts[length - 1].update(gram[1:] for gram in counts[length])
    discounts, totals, freed = {}, collections.Counter(), collections.Counter()
    for length in 1, 2, 3:
        n = collections.Counter(counts[length].values())
        single = n[1] / (n[1] + 2 * n[2])
        by_count = [k - (k + 1) * single * n[k + 1] / n[k] for k in (1, 2, 3)]
        discounts[length] = [0, *(by_count if modified else [single] * 3)]
        for gram, count in counts[length].items():
            totals[gram[:-1]] += count
            freed[gram[:-1]] += discounts[length][min(count, 3)]

    def probability(gram):
        if not gram:
            return 1 / size
        shorter, count, context = probability(gram[1:]), counts[len(gram)][gram], gram[:-1]
        if context not in totals:
            return shorter
        kept = count - discounts[len(gram)][min(count, 3)]
        return (kept + freed[context] * shorter) / totals[context]

    return np.log([probability(gram) for gram in trigrams(test)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", type=int, default=1, help="use every so-manyth address")
    parser.add_argument("--chains", type=int, default=1)
    parser.add_argument("--warmup", type=int, default=20)
    parser.add_argument("--draws", type=int, default=16)
    options = parser.parse_args()
    set_up(float64=False)
    vocabulary, train, test = read_corpus(options.step)
    size, lengths = len(vocabulary), [len(paragraph) for paragraph in test]
    lines = [f"{sum(map(len, train)):,} training tokens, {sum(lengths):,} held out, {size:,} words"]
    scores = {
        "interpolated Kneser-Ney": kneser_ney(train, test, size, False),
        "modified Kneser-Ney": kneser_ney(train, test, size, True),
    }
    for name, model in ("trigram", dp.NGram(size)), ("memoizer", dp.SequenceMemoizer(size)):
        began, key = time.process_time(), jax.random.key(0)
        sizes, method = (options.chains, options.warmup, options.draws), dp.inference.Franchise(8)
        # The summary below repeats the warning.
        with warnings.catch_warnings(action="ignore", category=dp.ConvergenceWarning):
            fit = dp.infer(key, model, train, None, *sizes, method=method)
        fitted = time.process_time()
        scores[name] = np.asarray(fit.log_prob(test), float)
        seconds = f"{fitted - began:.0f} to fit, {time.process_time() - fitted:.0f} to score"
        lines += ["", fit.summary(), f"CPU seconds with compilation: {seconds}"]
        alone = fit.replace(levels=fit.levels[:1, :1]).perplexity(test)
        lines.append(f"Perplexity from the first kept seating alone: {alone:.2f}")
        lines.append(" ".join(vocabulary[token] for token in fit.generate(key, 40)))
    lines += ["", f"{'':26}{'perplexity':>11}  gain on the first, in nats a token"]
    for name, score in scores.items():
        gains = np.add.reduceat(
            score - scores["interpolated Kneser-Ney"], np.cumsum(lengths) - lengths
        )
        mean = gains.sum() / len(score)
        error = np.linalg.norm(gains - mean * np.array(lengths)) / len(score)
        lines.append(f"{name:26}{np.exp(-score.mean()):11.2f}  {mean:.4f} +- {error:.4f}")
    print(text := "\n".join(lines))
    save_text(text, "language_models.txt")


if __name__ == "__main__":
    main()
