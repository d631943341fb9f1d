"""Made-up tables for the tests, and small ways to read a response."""

import numpy as np
import pandas as pd
import pytest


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


def panel(seed=0, units=30, years=6, firms=7):
    """An unbalanced panel of units that sometimes change firm."""
    random = np.random.default_rng(seed)
    unit, year = np.divmod(np.flatnonzero(random.random(units * years) < 0.9), years)
    n = len(unit)
    firm = np.where(random.random(n) < 0.3, random.integers(firms, size=n), unit % firms)
    x, z = random.normal(size=(2, n)) + random.normal(size=units)[unit]
    group = random.choice(["a", "b", "c"], n)
    y = x - z / 2 + 2 * random.normal(size=units)[unit] + year / 3 + random.normal(size=n) * (1 + abs(x))
    columns = {"unit": unit, "year": 2010 + year, "firm": firm, "region": unit % 12, "x": x, "z": z, "g": group, "y": y}
    return pd.DataFrame(columns | {"w": random.uniform(0.3, 3, n), "count": random.integers(1, 4, n)})


def both(analysis, terms="x + z + g", sets=("unit", "year"), data=None, **fields):
    """The answers with the sets absorbed, and as dummies that come first."""
    data = panel() if data is None else data
    absorbed = analysis(data, f"y ~ {terms} | {' + '.join(sets)}", **fields)
    return absorbed, analysis(data, f"y ~ {' + '.join(f'C({name})' for name in sets)} + {terms}", **fields)


def assert_same_figures(records, others, *names, rel=1e-9):
    """The named figures of the records are those of the last of the others."""
    assert records
    for record, other in zip(records, others[-len(records) :], strict=True):
        for name in names:
            assert getattr(record, name) == pytest.approx(getattr(other, name), rel=rel, nan_ok=True), name
