"""The soak's requests, each with the answer that it must get."""

import gzip
import json
import random
import struct
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

MARK = 123456789.125
"""Stands in an unused column, and is replaced for each request so that every table is new to the cache."""


@dataclass
class Case:
    path: str
    pieces: Callable[[], list]
    estimates: np.ndarray | None = None
    codes: tuple[str, ...] = ()
    headers: dict[str, str] = field(default_factory=dict)
    least_bytes: int = 0
    """For an answer that is too long to parse here: the length that it must reach."""
    formula: str = "y ~ . - mark"

    def is_answered_by(self, status, answer):
        if status != 200:
            return answer["code"] in self.codes
        if self.least_bytes:
            return answer["bytes"] >= self.least_bytes
        found = [coefficient["estimate"] for coefficient in answer["coefficients"]]
        return self.estimates is not None and np.allclose(found, self.estimates, rtol=1e-9, atol=1e-11)


def regression(rows, width):
    """Columns, and their estimates by numpy's own solver."""
    generator = np.random.default_rng(rows)
    x = generator.normal(size=(width, rows))
    y = generator.normal(size=width) @ x + generator.normal(size=rows)
    mark = np.zeros(rows)
    mark[0] = MARK
    columns = {"y": y, **{f"x{index}": column for index, column in enumerate(x)}, "mark": mark}
    return columns, np.linalg.lstsq(np.column_stack([np.ones(rows), x.T]), y)[0]


def _marked(body, encode=lambda number: repr(number).encode()):
    before, mark, after = body.partition(encode(MARK))
    assert mark
    return lambda: [before, encode(random.randrange(10**8, 10**9) + 0.125), after]


def _json_fit(rows, width, **fields):
    columns, estimates = regression(rows, width)
    body = orjson.dumps({"data": columns, "formula": "y ~ . - mark", **fields}, option=orjson.OPT_SERIALIZE_NUMPY)
    return Case("/v1/fit", _marked(body), estimates)


_FORM = {"Content-Type": "multipart/form-data; boundary=soak-boundary"}


def _form(**parts):
    part = b'--soak-boundary\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n'
    return b"".join(part % (name.encode(), content) for name, content in parts.items()) + b"--soak-boundary--\r\n"


def _file_fit(columns, estimates, writer, formula=b"y ~ . - mark"):
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with writer(sink, table.schema) as file:
        file.write_table(table)
    body = _form(formula=formula, data=sink.getvalue())
    if writer is pq.ParquetWriter:
        return Case("/v1/fit", lambda: [body], estimates, headers=_FORM, formula=formula.decode())
    pieces = _marked(body, struct.Struct("<d").pack) if writer is pa.ipc.new_stream else _marked(body)
    return Case("/v1/fit", pieces, estimates, headers=_FORM, formula=formula.decode())


def orders(rows):
    """Mostly text that no model uses, at about 95 bytes a row."""
    columns, estimates = regression(rows, 1)
    numbers = pa.array(np.arange(rows) + 10**7).cast(pa.string())
    text = {
        "id": pc.binary_join_element_wise("ORD", numbers, "-"),
        "email": pc.binary_join_element_wise("c", numbers, "@example.com", ""),
        "placed": np.datetime64("2024-01-01", "s") + 17 * np.arange(rows),
    }
    return _file_fit(text | columns, estimates, pa.csv.CSVWriter, b"y ~ x0")


def survey(rows, writer):
    """A hundred answers from 1 to 5, which take far more room as doubles than in the file."""
    answers = np.random.default_rng(rows).integers(1, 6, (99, rows), np.int8)
    columns = {f"q{index}": column for index, column in enumerate(answers)} | {"mark": regression(rows, 1)[0]["mark"]}
    estimates = np.linalg.lstsq(np.column_stack([np.ones(rows), *answers[1:4]]), answers[0].astype(float))[0]
    return _file_fit(columns, estimates, writer, b"q0 ~ q1 + q2 + q3")


def huge_means(levels):
    """One label of 120 kB, which every contrast within it repeats."""
    strata = enumerate(["a", "b", "w" * 120_000])
    lines = [f"{level},{label},{(level + row) % 7}" for row, label in strata for level in range(levels)]
    file = gzip.compress("\n".join(["g,h,y", *lines]).encode())
    body = _form(formula=b"y ~ C(g) + h", variable=b"g", within=b"h", data=file)
    return Case("/v1/means", lambda: [body], None, ("too_large",), _FORM, levels * (levels - 1) * 60_000)


def huge_partial_r2(width):
    """Long names, each of which every other term lists as given."""
    names = [f"{'n' * 2_000}{index}" for index in range(width)]
    rows = np.random.default_rng(width).integers(0, 9, (2 * width, width + 1))
    file = gzip.compress("\n".join(",".join(map(str, row)) for row in [["y", *names], *rows]).encode())
    body = _form(response=b"y", data=file)
    return Case("/v1/partial-r2", lambda: [body], None, ("too_large",), _FORM, width * width * 2_000)


def _bad(codes, **fields):
    data = {name: column.tolist() for name, column in regression(60, 26)[0].items()}
    body = json.dumps({"data": data, **fields}).encode()
    return Case("/v1/fit", lambda: [body], codes=codes)


def by_id(dataset_id, case):
    body = json.dumps({"dataset_id": dataset_id, "formula": case.formula, "covariance": "HC1"}).encode()
    return Case("/v1/fit", lambda: [body], case.estimates, codes=("dataset_not_cached",))


def mixture():
    """For each kind of request: its weight, and its cases."""
    explosion = "y ~ (" + "+".join(f"x{index}" for index in range(26)) + ")^20"
    blank = b" " * 2**20
    return {
        "small JSON": (600, [_json_fit(20, 3), _json_fit(200, 5, covariance="HC3")]),
        "JSON 10,000 × 10": (100, [_json_fit(10_000, 10)]),
        "JSON 200,000 × 20": (4, [_json_fit(200_000, 20)]),
        "CSV 200,000 × 20": (4, [_file_fit(*regression(200_000, 20), pa.csv.CSVWriter)]),
        "Arrow 1,000,000 × 20": (4, [_file_fit(*regression(1_000_000, 20), pa.ipc.new_stream)]),
        "CSV of 1,000,000 orders": (4, [orders(1_000_000)]),
        "survey 1,240,000 × 100": (2, [survey(1_240_000, pa.csv.CSVWriter), survey(1_240_000, pq.ParquetWriter)]),
        "huge answer": (2, [huge_means(60), huge_means(200), huge_partial_r2(400)]),
        "body past the limit": (1, [Case("/v1/fit", lambda: [blank] * 300, codes=("too_large",))]),
        "bad": (
            150,
            [
                _bad(("too_large",), formula=explosion),
                _bad(("too_large", "invalid_formula"), formula="y ~ poly(x0, 1e9)"),
                _bad(("too_large", "too_few_rows"), formula="y ~ C(x0):C(x1):C(x2)"),
                _bad(("unknown_column",), formula="y ~ nothing"),
                _bad(("invalid_request",), formla="y ~ x0"),
                Case("/v1/fit", lambda: [b'{"data": {"y": [1, 2'], codes=("malformed_body",)),
                Case("/v1/fit", lambda: [b'{"data": ', b"[" * 50_000], codes=("too_large",)),
                Case("/v1/datasets", lambda: [b"PAR1", bytes(1000), b"PAR1"], codes=("unreadable_file",)),
            ],
        ),
    }
