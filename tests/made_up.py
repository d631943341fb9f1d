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


def sales(seed=0, n=300):
    """Rows with gaps, timestamps, a boolean and a level that only the last few have."""
    random, frame = np.random.default_rng(seed), staff(seed, n)
    seconds = np.sort(random.integers(0, 10**7, n))
    return frame.assign(
        g=np.where(frame.index >= n - 6, "rare", frame.g),
        z=frame.z.mask(random.random(n) < 0.05),
        flag=frame.y + random.normal(0, 2, n) > 28,
        stamp=1.7e9 + seconds / 100,
        when=pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"),
    )


def assert_same_answer(found, expected, *skip):
    """Two results agree to 10 digits, and in all their words, but for the fields and notices named."""

    def leaves(value, path=""):
        if isinstance(value, dict | list):
            kept = value.items() if isinstance(value, dict) else enumerate(each for each in value if not skipped(each))
            return {
                key: leaf for at, item in kept if at not in skip for key, leaf in leaves(item, f"{path}.{at}").items()
            }
        return {path: value}

    def skipped(item):
        return isinstance(item, dict) and item.get("code") in skip

    found, expected = (leaves(each if isinstance(each, dict) else each.to_dict()) for each in (found, expected))
    assert found.keys() == expected.keys()
    for path, value in expected.items():
        # A p-value magnifies the error of its statistic by t², and a difference of equal figures is only rounding.
        digits = {"rel": 1e-7, "abs": 0} if path.endswith("p_value") else {"rel": 1e-10, "abs": 1e-12}
        assert found[path] == (pytest.approx(value, **digits) if isinstance(value, float) else value), path
