"""The soak's requests, each with the answer that it must get."""

import json
import random
import struct
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv

MARK = 123456789.125
"""Stands in an unused column, and is replaced for each request so that every table is new to the cache."""


@dataclass
class Case:
    path: str
    pieces: Callable[[], list]
    estimates: np.ndarray | None = None
    codes: tuple[str, ...] = ()
    headers: dict[str, str] = field(default_factory=dict)

    def is_answered_by(self, status, answer):
        if status != 200:
            return answer["code"] in self.codes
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


def _form_fit(rows, width, as_arrow):
    columns, estimates = regression(rows, width)
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with (pa.ipc.new_stream if as_arrow else pyarrow.csv.CSVWriter)(sink, table.schema) as writer:
        writer.write_table(table)
    part = b'--soak-boundary\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n'
    body = part % (b"formula", b"y ~ . - mark") + part % (b"data", sink.getvalue()) + b"--soak-boundary--\r\n"
    pieces = _marked(body, struct.Struct("<d").pack) if as_arrow else _marked(body)
    headers = {"Content-Type": "multipart/form-data; boundary=soak-boundary"}
    return Case("/v1/fit", pieces, estimates, headers=headers)


def _bad(codes, **fields):
    data = {name: column.tolist() for name, column in regression(60, 26)[0].items()}
    body = json.dumps({"data": data, **fields}).encode()
    return Case("/v1/fit", lambda: [body], codes=codes)


def by_id(dataset_id, estimates):
    body = json.dumps({"dataset_id": dataset_id, "formula": "y ~ . - mark", "covariance": "HC1"}).encode()
    return Case("/v1/fit", lambda: [body], estimates, codes=("dataset_not_cached",))


def mixture():
    """For each kind of request: its weight, and its cases."""
    explosion = "y ~ (" + "+".join(f"x{index}" for index in range(26)) + ")^20"
    blank = b" " * 2**20
    return {
        "small JSON": (600, [_json_fit(20, 3), _json_fit(200, 5, covariance="HC3")]),
        "JSON 10,000 × 10": (100, [_json_fit(10_000, 10)]),
        "JSON 200,000 × 20": (4, [_json_fit(200_000, 20)]),
        "CSV 200,000 × 20": (4, [_form_fit(200_000, 20, as_arrow=False)]),
        "Arrow 1,000,000 × 20": (4, [_form_fit(1_000_000, 20, as_arrow=True)]),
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
