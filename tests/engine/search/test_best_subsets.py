from itertools import combinations

import numpy as np
import pytest

from betahat.engine.search import best_subsets as module
from betahat.engine.search.stepwise import Score
from betahat.engine.search.subsets import Candidates, rank_tolerances


@pytest.mark.parametrize("correlation", [0, 0.5, 0.95])
def test_the_bounds_cut_off_nothing_among_nearly_equal_models(correlation, monkeypatch):
    random, count = np.random.default_rng(0), 15
    columns = (1 - correlation) ** 0.5 * random.normal(size=(5000, count))
    columns += correlation**0.5 * random.normal(size=(5000, 1))
    matrix = np.column_stack([columns, columns.sum(axis=1) + random.normal(size=5000)])
    matrix = np.linalg.qr(matrix / np.linalg.norm(matrix, axis=0), mode="r")
    candidates = Candidates(matrix, np.ones(count, int), [[]] * count, np.zeros(count), np.zeros(count))
    score, found = Score(np.ones(count + 1), np.zeros(count + 1), 0), []
    monkeypatch.setattr(module, "_BEAM", 1)
    for cheap in (0, np.inf):
        monkeypatch.setattr(module, "_FEW_ENTRIES", cheap)
        found.append(module.best_subsets(candidates, score, []))
    assert found[0] == found[1]


@pytest.mark.parametrize("seed", range(24))
def test_branch_and_bound_equals_brute_force(seed, monkeypatch):
    # A weak first pass and small stacks leave the work to the bounds and the splitting.
    monkeypatch.setattr(module, "_FEW_ENTRIES", 0)
    monkeypatch.setattr(module, "_BEAM", 1)
    monkeypatch.setattr(module, "STACK_CELLS", 2000)
    random = np.random.default_rng(seed)
    count, n = 9, (25, 300)[seed % 2]
    widths = random.integers(1, 2 + 2 * (seed % 3 == 0), count)
    columns = random.normal(size=(n, widths.sum())) + random.choice([0, 0.3, 3]) * random.normal(size=(n, 1))
    if seed % 5 == 0:
        columns[:, -2] = columns[:, 0] - columns[:, 3]
    slopes = random.choice([np.ones(widths.sum()), np.zeros(widths.sum()), random.normal(size=widths.sum())])
    matrix = np.column_stack([columns, columns @ slopes + random.normal(size=n)])
    matrix = np.linalg.qr(matrix / np.linalg.norm(matrix, axis=0), mode="r")
    margins = [[0, term - 5] if term > 5 and seed % 4 == 0 else [] for term in range(count)]
    noise, kept = np.full(widths.sum(), 1e-14), [2] if seed % 7 == 0 else []
    candidates = Candidates(matrix, widths, margins, noise, rank_tolerances(matrix[:, :-1], noise))
    score = Score(np.exp(2 * np.arange(widths.sum() + 1) / n), np.zeros(widths.sum() + 1), 0)

    def refit(terms):
        own = matrix[:, candidates.columns(terms)]
        estimates, _, rank, _ = np.linalg.lstsq(own, matrix[:, -1], rcond=1e-10)
        return score(((matrix[:, -1] - own @ estimates) ** 2).sum(), rank)

    def is_allowed(terms):
        return set(terms).issuperset([*kept, *(margin for term in terms for margin in margins[term])])

    found = module.best_subsets(candidates, score, kept)
    assert list(map(len, found)) == list(range(len(kept), count + 1))
    for terms in found:
        assert is_allowed(terms)
        assert refit(terms) == pytest.approx(
            min(map(refit, filter(is_allowed, combinations(range(count), len(terms)))))
        )


def test_of_two_equal_columns_the_earlier_wins():
    x, z, noise = np.random.default_rng(1).normal(size=(3, 50))
    matrix = np.column_stack([z, x, x, 3 * x + z + noise])
    matrix, rounding = matrix / np.linalg.norm(matrix, axis=0), np.full(3, 1e-14)
    candidates = Candidates(matrix, np.ones(3, int), [[]] * 3, rounding, rank_tolerances(matrix[:, :-1], rounding))
    found = module.best_subsets(candidates, Score(np.ones(4), np.zeros(4), 0), [])
    assert found == [set(), {1}, {0, 1}, {0, 1, 2}]
