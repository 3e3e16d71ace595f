import collections

import numpy as np
import pytest

from dpjax.families.language import contexts
from dpjax.families.language.model import NGram, SequenceMemoizer
from dpjax.families.language.texts import Text
from tests.families.language.plain import observations


def random_texts(rng, size):
    """Short sequences, some empty, some repeated and some periodic."""
    texts = [rng.integers(size, size=rng.integers(12)) for _ in range(rng.integers(1, 4))]
    return [*texts, texts[0], np.tile(rng.integers(size, size=rng.integers(1, 4)), 5)]


def random_case(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1, 5))
    models = [
        NGram(size, int(rng.integers(1, 6))),
        SequenceMemoizer(size, np.ones(rng.integers(1, 4))),
        SequenceMemoizer(size, 0.0, max_depth=int(rng.integers(7))),
    ]
    return models[seed % 3], random_texts(rng, size), random_texts(rng, size)


def spelled(tree):
    symbols, nodes = tree.text.symbols, tree.nodes
    ends = zip(nodes.positions, nodes.depths, strict=True)
    return [tuple(symbols[place - np.arange(depth)].tolist()) for place, depth in ends]


@pytest.mark.parametrize("seed", range(45))
def test_tree_holds_the_branching_contexts_and_their_words(seed):
    model, texts, _ = random_case(seed)
    seen, tree = observations(texts, model.max_depth), model.index(texts)
    after, longer = collections.defaultdict(collections.Counter), collections.defaultdict(set)
    for context, word in seen:
        for depth in range(len(context) + 1):
            after[context[:depth]][word] += 1
            longer[context[:depth]] |= set(context[depth : depth + 1])
    wanted = {each for each in after if len(longer[each]) != 1 or len(each) < model.full_levels}
    names = spelled(tree)
    assert sorted(names) == sorted(wanted)
    for name, parent in zip(names[1:], tree.nodes.parents[1:], strict=True):
        assert names[parent] == max({name[:k] for k in range(len(name))} & wanted, key=len)
    nodes, words, parents, firsts, sizes = tree.pairs
    found = {
        (names[node], word): size for node, word, size in zip(nodes, words, sizes, strict=True)
    }
    assert found == {(name, word): n for name in names for word, n in after[name].items()}
    assert np.array_equal(np.where(parents < 0, -1, nodes[parents]), tree.nodes.parents[nodes])
    assert np.all((words[parents] == words) | (parents < 0))
    for pair, (first, size) in enumerate(zip(firsts, sizes, strict=True)):
        later = tree.choices.tokens[tree.choices.pairs == pair]
        assert later.tolist() == list(range(first + 1, first + size))


@pytest.mark.parametrize("seed", range(45))
def test_locate_finds_the_longest_known_context(seed):
    model, texts, others = random_case(seed)
    tree, text = model.index(texts), Text.read(others + texts, model.vocabulary_size)
    nodes, lengths = tree.locate(text, text.contexts, model.max_depth)
    names = spelled(tree)
    known = {name[:k] for name in names for k in range(len(name) + 1)}
    asked = observations(others + texts, model.max_depth)
    for (context, _), node, length in zip(asked, nodes, lengths, strict=True):
        assert length == max(k for k in range(len(context) + 1) if context[:k] in known)
        assert names[node][:length] == context[:length]
        assert node == 0 or tree.nodes.depths[tree.nodes.parents[node]] < length


def test_a_long_passage_twice_is_indexed_in_linear_space():
    passage = np.random.default_rng(0).integers(1000, size=30_000)
    model = SequenceMemoizer(1000, 0.0)
    tree, text = model.index([passage, passage]), Text.read(passage, 1000)
    assert len(tree.nodes.sizes) <= 2 * len(passage)
    _, lengths = tree.locate(text, text.contexts, model.max_depth)
    assert np.array_equal(lengths, np.arange(len(passage)) + 1)


def test_a_very_long_run_names_its_remedy(monkeypatch):
    monkeypatch.setattr(contexts, "MOST_VISITS", 10**5)
    run = np.zeros(2000, int)
    with pytest.raises(ValueError, match="max_depth=16"):
        SequenceMemoizer(2).index(run)
    assert SequenceMemoizer(2, max_depth=16).index(run).nodes.depths.max() == 16


@pytest.mark.parametrize(
    "y",
    [
        [[0, 1], [1, 1]],
        np.array([[0, 1], [1, 1]], np.uint8),
        (np.array([0, 1], np.uint64), range(0), [1, 1]),
        np.array([[0, 1], [], [1, 1]], object),
    ],
)
def test_several_sequences_in_any_container(y):
    text = Text.read(y, 2)
    assert text.symbols[text.contexts].tolist() == [-1, 0, -1, 1]


@pytest.mark.parametrize(
    ("y", "error", "message"),
    [
        ([], ValueError, "no tokens"),
        ([[], []], ValueError, "no tokens"),
        ([[0], [1, 2, 3]], ValueError, "token 2 of sequence 1 is 3, outside the vocabulary"),
        ([0, -1], ValueError, "is -1, outside"),
        ([2**32], ValueError, "outside"),
        ([0.0, np.nan], TypeError, "vector of integers"),
        ("a text", TypeError, "Number the words"),
        (["a", "text"], TypeError, "Number the words"),
        (np.zeros((2, 2, 2), int), TypeError, "vector"),
        (np.ma.array([0, 1], mask=[0, 1]), ValueError, "masked"),
        (None, TypeError, "vector"),
    ],
)
def test_bad_tokens(y, error, message):
    with pytest.raises(error, match=message):
        NGram(3).index(y)
