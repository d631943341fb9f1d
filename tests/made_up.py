"""Made-up tables for the tests, and small ways to read a response."""

import numpy as np
import pandas as pd


def staff(seed=0, n=90):
    """Unbalanced factors, correlated numbers and errors of unequal variance."""
    rng = np.random.default_rng(seed)
    x = rng.normal(10, 2, n)
    frame = pd.DataFrame(
        {
            "x": x,
            "z": 0.5 * x + rng.normal(0, 1.5, n),
            "g": rng.choice(["a", "b", "c"], n, p=[0.45, 0.3, 0.25]),
            "h": rng.choice(["p", "q"], n, p=[0.55, 0.45]),
            "w": rng.uniform(0.5, 3, n),
            "count": rng.integers(1, 4, n),
            "site": rng.integers(0, 12, n),
            "t": rng.permutation(n),
        }
    )
    frame["y"] = 20 + x - 0.7 * frame.z + 2 * (frame.g == "b") + (frame.h == "q") * x / 5 + rng.normal(0, x / 8)
    return frame


def columns(table):
    return {name: np.asarray(table[name]).tolist() for name in table}


def field(entries, key):
    """One field of a list of objects, with NaN for null."""
    return np.array([entry[key] for entry in entries], dtype=float)


def notices(response):
    return {notice["code"]: notice["message"] for notice in response["notices"]}


def figures(value, skip=("dataset_id", "rows", "notices", "conventions", "formula")):
    """Every number of a response by its path, to compare two responses with pytest.approx."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {
            f"{key}.{path}": each
            for key, item in items
            if key not in skip
            for path, each in figures(item, skip).items()
        }
    return {} if value is None or isinstance(value, str) else {"": value}
