import numpy as np
import pytest

from betahat.engine.linalg.basis import rounding_of, triangulate


@pytest.mark.parametrize("seed", range(12))
def test_runs_of_aliased_close_and_independent_columns(seed):
    rng = np.random.default_rng(seed)
    height, width = (150, 100) if seed % 3 else (40, 100)
    matrix, independent = rng.normal(size=(height, width)), [0]
    kinds = np.repeat(rng.choice(["aliased", "close", "plain"], width, p=[0.3, 0.2, 0.5]), rng.integers(1, 9, width))
    for column in range(1, width):
        if kinds[column] != "plain":
            mixed = matrix[:, rng.integers(column, size=2)] @ rng.uniform(0.4, 0.6, 2)
            matrix[:, column] = mixed + 1e-5 * matrix[:, column] * (kinds[column] == "close")
        if kinds[column] != "aliased":
            independent.append(column)
    found = triangulate(matrix, rounding_of(np.linalg.norm(matrix, axis=0)))
    assert found.kept.tolist() == independent[:height]
    assert found.q.T @ found.q == pytest.approx(np.eye(len(found.kept)), abs=1e-14)
    assert found.q @ found.r[found.kept] == pytest.approx(matrix, abs=1e-13)
