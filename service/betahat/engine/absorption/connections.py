"""How the levels of several sets of effects hang together: singletons, redundant sets and degrees of freedom."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from betahat.engine.absorption.ids import Ids
from betahat.engine.linalg.dense import Array, Codes
from betahat.limits import checkpoint

_SAMPLED_LINKS_PER_LEVEL = 24


def singletons(sets: Sequence[Ids], copies: Array | None = None) -> NDArray[np.bool_] | None:
    """Mark the rows that are alone in a level, or become so once others are dropped. None means that there are none.

    `copies` are frequency weights: a row that stands for two is not alone.
    """
    if all(each.sizes.min() > 1 for each in sets):
        return None
    n = len(sets[0].codes)
    left = [each.totals(copies) for each in sets]
    # The sum of a level's row numbers names its last row, so no round has to search all the rows.
    sums = [np.zeros(each.count, np.intp) for each in sets]
    for each, total in zip(sets, sums, strict=True):
        np.add.at(total, each.codes, np.arange(n))
    dropped = np.zeros(n, dtype=bool)
    alone = [total[count == 1] for total, count in zip(sums, left, strict=True)]
    while len(rows := np.unique(np.concatenate(alone))):
        checkpoint()
        dropped[rows], alone = True, []
        for each, total, count in zip(sets, sums, left, strict=True):
            levels = each.codes[rows]
            np.subtract.at(count, levels, 1.0)
            np.subtract.at(total, levels, rows)
            alone.append(total[levels[count[levels] == 1]])
    return dropped if dropped.any() else None


def essential(sets: Sequence[Ids]) -> list[int]:
    """List the positions of the sets, largest first, without those that only group the levels of another."""
    kept: list[int] = []
    for index in sorted(range(len(sets)), key=lambda index: -sets[index].count):
        if not any(sets[finer].is_nested_in(sets[index].codes) for finer in kept):
            kept.append(index)
    return kept


def free_levels(sets: Sequence[Ids]) -> int:
    """Count the parameters that sets of effects take, the constant among them. The largest set comes first.

    Two sets share one parameter for each connected component. More may share others too, which are not looked for,
    so the count is then an upper bound (Correia, 2017).
    """
    shared = [max((components(earlier, each) for earlier in sets[:at]), default=0) for at, each in enumerate(sets)]
    return sum(each.count for each in sets) - sum(shared)


def components(larger: Ids, smaller: Ids) -> int:
    """Count the connected components of the graph in which each row joins its levels of two sets."""
    checkpoint()
    # Each level of the larger set merges into one of its neighbours, which leaves a graph on the smaller set alone.
    neighbour = np.empty(larger.count, np.int32)
    neighbour[larger.codes] = smaller.codes
    # A sample usually connects everything, and otherwise leaves few links that still matter.
    sample = np.random.default_rng(0).integers(
        len(larger.codes), size=min(_SAMPLED_LINKS_PER_LEVEL * smaller.count, len(larger.codes) // 8)
    )
    count, labels = _linked(neighbour[larger.codes[sample]], smaller.codes[sample], smaller.count)
    if count == 1:
        return 1
    return _linked(labels[neighbour].take(larger.codes), labels.take(smaller.codes), count)[0]


def _linked(first: Codes, second: Codes, count: int) -> tuple[int, Codes]:
    apart = np.flatnonzero(first != second)
    graph = sparse.coo_array((np.ones(len(apart)), (first[apart], second[apart])), shape=(count, count))
    found, labels = connected_components(graph, directed=False)
    return int(found), labels
