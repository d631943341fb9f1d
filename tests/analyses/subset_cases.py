"""A made-up table with awkward columns, and sub-models worked out the slow way."""

from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import patsy

from tests.rational import exact_fit, exactly

FORMULAS = [
    "y ~ a + b + c + d + e",
    "y ~ a + g + b + h",
    "y ~ a * g + b * c",
    "y ~ g * h * a",
    "y ~ a + b + total + c + twin",
    "y ~ a + one + g + coarse + b",
    "y ~ g * sparse + a",
    "y ~ a:g + a:h + b",
    "y ~ 0 + a + b + c",
    "y ~ 0 + g + h + a",
    "y ~ 0 + a + one + g",
]


def table(seed=0, n=60):
    random = np.random.default_rng(seed)
    a, b, c, d, e = random.normal(size=(5, n)) + random.normal(size=n)
    g, h = np.array(list("pqr"))[np.arange(n) % 3], np.array(list("uv"))[np.arange(n) // 3 % 2]
    slopes = random.normal(size=5) * (random.random(5) < 0.7)
    y = 1 + slopes @ [a, b, c, a * (g == "q"), g == "r"] + random.normal(size=n)
    columns = {"y": y, "a": a, "b": b, "c": c, "d": d, "e": e, "g": g, "h": h, "total": a + 2 * b, "twin": 3 * c + 1}
    columns |= {"one": np.full(n, 2.0), "coarse": np.where(g == "p", "m", "n"), "sparse": np.where(g == "r", "u", h)}
    columns |= {"w": random.uniform(0.5, 2, n), "k": random.integers(1, 4, n), "site": np.arange(n) // 5}
    return {name: values.tolist() for name, values in columns.items()}


def repeated(data):
    return {name: np.repeat(values, data["k"]).tolist() for name, values in data.items()}


def summary_of(data, names):
    values = np.array([data[name] for name in names])
    moments = {"means": values.mean(axis=1).tolist(), "covariance": np.cov(values).tolist()}
    return {"n": values.shape[1], "columns": list(names), **moments}


def allowed_subsets(terms):
    parts = {term: set(term.split(":")) for term in terms}
    for size in range(len(terms) + 1):
        for subset in combinations(terms, size):
            if all(other in subset for term in subset for other in terms if parts[other] < parts[term]):
                yield subset


def refitter(data, intercept=True, weights=None):
    """Gives the SSE and rank of any terms, each coded alone with all its levels."""
    frame, root = pd.DataFrame(data), np.sqrt(data[weights] if weights else np.ones(len(data["y"])))
    block = cache(lambda term: np.asarray(patsy.dmatrix(f"0 + {term}", frame)))

    @cache
    def refit(terms):
        columns = np.hstack([np.ones((len(frame), int(intercept))), *map(block, terms)]) * root[:, None]
        slopes, _, rank, _ = np.linalg.lstsq(columns, root * data["y"], rcond=1e-10)
        return ((root * data["y"] - columns @ slopes) ** 2).sum(), rank

    return lambda terms: refit(frozenset(terms))


def clock_table(n=40):
    """Powers of epoch milliseconds that span ten days."""
    random = np.random.default_rng(5)
    phase = random.uniform(-1, 1, n)
    x = random.normal(size=n)
    y = phase - 2 * phase**2 + x / 3 + random.normal(size=n) / 4
    data = {"y": y.tolist(), "t": np.rint(1.7e12 + 4.32e8 * phase).tolist(), "x": x.tolist()}
    t = exactly(data["t"])
    columns = {"t": t, "x": exactly(x), "I(t^2)": t**2, "I(t^3)": t**3}
    return data, cache(lambda terms: float(exact_fit([columns[term] for term in terms], exactly(y)).sse))
