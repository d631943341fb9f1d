"""Made-up tables for the page's tests."""

import csv
import io

import numpy as np

SMALL = "y\tx\n1.5\t1\n2.1\t2\n3.9\t3\n4.2\t4\n5.8\t5\n"


def as_csv(columns):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


def troubled():
    """One response for each kind of finding."""
    random = np.random.default_rng(3)
    x, noise = random.uniform(1, 10, 200), random.normal(size=200)
    drift = noise.copy()
    for row in range(1, 200):
        drift[row] += 0.7 * drift[row - 1]
    columns = {
        "x": x,
        "twin": x + random.normal(0, 0.05, 200),
        "plain": x + noise,
        "fanning": x + noise * x,
        "drifting": x + drift,
        "stray": x + noise + 25 * (np.arange(200) == 7),
        "growing": np.exp(0.3 * x + 0.3 * noise),
        "site": np.array([f"s{each}" for each in random.integers(0, 20, 200)]),
        "kind": random.choice(["a", "b", "c"], 200),
    }
    return {name: values.tolist() for name, values in columns.items()}


def shops():
    """Sales with a slip in row 36, whose id is 37, and no advertising in row 9."""
    random = np.random.default_rng(5)
    area, ads = random.uniform(80, 400, 60).round(1), random.uniform(1, 20, 60).round(1)
    sales = (50 + 0.9 * area + 6 * ads + random.normal(0, 15, 60)) * np.where(np.arange(60) == 36, 3, 1)
    ads[9] = np.nan
    return {"id": np.arange(1, 61), "Umsatz": sales.round(2), "Fläche m²": area, "Werbung": ads}


def shops_file():
    """As a German spreadsheet saves them, with a title and a total."""
    columns = shops()
    rows = [";".join(map(str, row)).replace("nan", "") for row in zip(*columns.values(), strict=True)]
    lines = ["Filialbericht", "", ";".join(columns), *rows, f"Summe;{columns['Umsatz'].sum():.2f};;"]
    return "\r\n".join(lines).replace(".", ",").encode("cp1252")
