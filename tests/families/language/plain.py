"""The hierarchical Pitman-Yor process by enumeration, with a restaurant for every context."""

import collections
import functools
import itertools
import math

import numpy as np


def observations(sequences, max_depth=None):
    """Each token with its context, newest word first; -1 marks the start."""
    return [
        ((*tokens[:place][::-1], -1)[:max_depth], word)
        for tokens in map(list, sequences)
        for place, word in enumerate(tokens)
    ]


def memoizer_parameters(concentrations, discounts):
    """From a context's length to its concentration and discount."""

    def parameters(depth):
        discount = discounts[min(depth, len(discounts) - 1)]
        if depth < len(concentrations):
            return concentrations[depth], discount
        return parameters(depth - 1)[0] * discount, discount

    return parameters


def stirling(customers, tables, discount):
    if tables == 0 or tables > customers:
        return float(customers == tables)
    stay = (customers - 1 - tables * discount) * stirling(customers - 1, tables, discount)
    return stirling(customers - 1, tables - 1, discount) + stay


def by_root_tables(seen, size, parameters):
    """The joint probability of the words and each number of tables in the empty context."""

    def tables(seen, depth):
        direct = [word for context, word in seen if len(context) == depth]
        arrivals = {tuple(direct.count(word) for word in range(size)): 1.0}
        for symbol in {context[depth] for context, _ in seen if len(context) > depth}:
            below = tables([each for each in seen if each[0][depth:][:1] == (symbol,)], depth + 1)
            merged = collections.defaultdict(float)
            for (ours, p), (theirs, q) in itertools.product(arrivals.items(), below.items()):
                merged[tuple(np.add(ours, theirs).tolist())] += p * q
            arrivals = merged
        (a, d), found = parameters(depth), collections.defaultdict(float)
        ways = functools.cache(lambda c, t: stirling(c, t, d))
        for counts, p in arrivals.items():
            for split in itertools.product(*(range(min(c, 1), c + 1) for c in counts)):
                weight = math.prod(a + j * d for j in range(1, sum(split)))
                weight = weight / math.prod(a + j for j in range(1, sum(counts)))
                found[split] += p * weight * math.prod(map(ways, counts, split))
        return found

    joint = collections.defaultdict(float)
    for split, p in tables(seen, 0).items():
        joint[sum(split)] += p / size ** sum(split)
    return joint


def evidence(seen, size, parameters):
    return sum(by_root_tables(seen, size, parameters).values())
