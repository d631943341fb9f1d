"""A made-up export of orders, as a database, a US spreadsheet and a European one would save it."""

import io
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

REGIONS = ["North", "South", "East", "West", "Central", "Overseas"]
_MOMENTS = {"plain": "%Y-%m-%d %H:%M:%S", "us": "%m/%d/%Y %H:%M", "european": "%d.%m.%Y %H:%M"}


def _joined(*parts):
    texts = [each if isinstance(each, str | pa.Array) else pa.array(each).cast(pa.string()) for each in parts]
    return pc.binary_join_element_wise(*texts, "")


def _digits(numbers, width):
    return pc.utf8_lpad(pa.array(numbers).cast(pa.string()), width, "0")


@lru_cache(maxsize=1)
def _all_but_the_amount(n, style):
    rng = np.random.default_rng(n)
    seconds = np.sort(rng.integers(1_640_000_000, 1_735_000_000, n))
    return {
        "order": _joined("ORD-", _digits(np.arange(n), 8)),
        "email": _joined("customer", rng.integers(n, size=n), "@example.com"),
        "placed": pc.strftime(pa.array(seconds.astype("datetime64[s]")), _MOMENTS[style]),
        "region": pa.array(REGIONS).take(rng.integers(len(REGIONS), size=n)),
        "x1": rng.integers(1, 40, n),
    }


def orders(style):
    """Gives the maker of a table with an id, an email, a time, a region, a quantity and a new amount each time."""

    def make(columns, rng):
        n = len(columns["y"])
        fixed = _all_but_the_amount(n, style)
        cents = np.abs(20_000 + 5_000 * fixed["x1"] + rng.normal(0, 8_000, n)).astype(int)
        if style == "plain":
            return fixed | {"y": cents / 100}
        unit, thousands, point = ("$", ",", ".") if style == "us" else ("", ".", ",")
        whole = cents // 100
        grouped = pc.if_else(whole < 1000, _joined(whole), _joined(whole // 1000, thousands, _digits(whole % 1000, 3)))
        return fixed | {"y": _joined(unit, grouped, point, _digits(cents % 100, 2))}

    return make


def as_saved(table, delimiter):
    """Writes CSV with quotes only around the cells that need them, which Arrow's writer cannot do."""
    cells = [column.combine_chunks().cast(pa.string()) for column in table.columns]
    quoted = [pc.if_else(pc.match_substring(each, delimiter), _joined('"', each, '"'), each) for each in cells]
    lines = _joined(pc.binary_join_element_wise(*quoted, delimiter), "\r\n")
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer()
    return b"".join([delimiter.join(table.column_names).encode(), b"\r\n", text])


def read_us(content):
    frame = pd.read_csv(io.BytesIO(content))
    if frame.y.dtype != float:
        frame["y"] = frame.y.str.replace("$", "").str.replace(",", "").astype(float)
    return frame


def read_european(content):
    return pd.read_csv(io.BytesIO(content), sep=";", decimal=",", thousands=".")
