"""Topics of the State of the Union addresses: an HDP, tomotopy's in as much time, and over time.

Use an idle machine, since tomotopy gets the wall time of dpjax's HDP, compilation included.
"""

import time
import warnings

import jax
import numpy as np
import tomotopy
from _bags import completion_perplexity, load_bags
from _shared import save_figure, save_text, set_up
from matplotlib.figure import Figure

import dpjax as dp
from dpjax import weights
from dpjax.distributions import Gamma, LogNormal

TOMOTOPY_OPTIONS = {"defaults": {}, "64 initial topics": {"initial_k": 64}}


def fit_ours(bags, model, years=None):
    start = time.perf_counter()
    fit = dp.infer(jax.random.key(0), model, bags.train, years)
    return fit, time.perf_counter() - start


def fit_tomotopy(bags, seconds, **options):
    """Its topics [K, words] and a document's Dirichlet parameters [K], on all cores."""
    model = tomotopy.HDPModel(seed=0, **options)
    for counts in bags.train.toarray():
        model.add_doc(np.repeat(bags.vocabulary, counts).tolist())
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        model.train(5, workers=0)
    print(f"tomotopy made {model.global_step} sweeps")
    live = [topic for topic in range(model.k) if model.is_live_topic(topic)]
    topics = np.array([model.get_topic_word_dist(topic) for topic in live])
    places = {word: place for place, word in enumerate(model.used_vocabs)}
    sizes = np.array(model.get_count_by_topics(), float)[live]
    return topics[:, [places[word] for word in bags.vocabulary]], model.alpha * sizes / sizes.sum()


def main():
    set_up(float64=False)
    jax.config.update("jax_enable_compilation_cache", False)
    warnings.simplefilter("ignore", dp.ConvergenceWarning)
    warnings.filterwarnings("ignore", "The training result may differ")
    bags = load_bags()
    size = len(bags.vocabulary)
    print(f"{len(bags.train_years)} addresses, {bags.train.sum():,} tokens, {size:,} words")
    lines = ["| Model | Topics | Seconds | Perplexity |", "|---|--:|--:|--:|"]

    def report(name, seconds, topics, prior):
        perplexity = completion_perplexity(bags, topics, prior)
        # Our last row is no topic, but pools all the minor ones.
        count = len(topics) - name.startswith("dpjax")
        lines.append(f"| {name} | {count} | {seconds:.0f} | {perplexity:,.0f} |")
        print(lines[-1], flush=True)

    report("Word frequencies", 0, bags.train.sum(0)[None], np.ones(1))
    fit, seconds = fit_ours(bags, dp.TopicModel(size))
    report("dpjax, HDP", seconds, fit.topics, fit.prior())
    # One draw, as tomotopy gives, in place of the mean of the kept ones.
    last = fit.replace(kept=jax.tree.map(lambda leaf: leaf[:, -1:], fit.kept))
    report("dpjax, HDP, last draw alone", seconds, last.topics, last.prior())
    print(fit.summary(bags.vocabulary))
    for name, options in TOMOTOPY_OPTIONS.items():
        report(f"tomotopy, {name}", seconds, *fit_tomotopy(bags, seconds, **options))

    decades, test_decades = (years // 10 * 10 + 5 for years in (bags.train_years, bags.test_years))
    layout = weights.Lifetimes(np.unique(decades))
    top = weights.SpatialGamma(layout, Gamma(2.0, 0.5), LogNormal(np.log(60.0), 1.0))
    fit, seconds = fit_ours(bags, dp.TopicModel(size, top), decades)
    report("dpjax, spatial gamma by decade", seconds, fit.topics, fit.prior(test_decades))
    print(fit.summary(bags.vocabulary))
    figure = Figure(figsize=(10, 7), layout="constrained")
    ax = dp.plot.topics_over_time(fit, bags.vocabulary, num_topics=24, ax=figure.subplots())
    ax.set_title("Texts: the American Presidency Project", loc="right", fontsize=8, color="0.4")
    save_text("\n".join(lines), "speech_topics.md")
    save_figure(figure, "speech_topics.png")


if __name__ == "__main__":
    main()
