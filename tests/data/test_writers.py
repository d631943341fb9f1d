import csv
import io

import numpy as np
import pyarrow as pa

from betahat.data.writers import write_arrow, write_csv


def parsed(content):
    return list(csv.reader(io.StringIO(content.decode(), newline="")))


def test_csv_keeps_every_digit_and_leaves_nan_empty():
    values = np.array([1 / 3, -1e-300, np.nan, 1.2345678901234567e25])
    header, *rows = parsed(write_csv({"row": np.arange(4), "estimate": values}))
    assert header == ["row", "estimate"]
    assert [row for row, _ in rows] == ["0", "1", "2", "3"]
    assert [float(cell) if cell else None for _, cell in rows] == [1 / 3, -1e-300, None, values[3]]


def test_csv_text_is_never_a_formula():
    texts = ["=1+1", "+1", "-x", "@a", " =b", "\tc", 'a, "b"\nc', "ok"]
    assert parsed(write_csv({"=name": texts})) == [
        ["'=name"],
        *([f"'{text}"] for text in texts[:6]),
        *([text] for text in texts[6:]),
    ]


def test_arrow_has_nulls_and_unchanged_text():
    columns = {"x": np.array([[1.5, 0], [np.nan, 0]])[:, 0], "status": np.array(["=a", "ok"])}
    assert pa.ipc.open_stream(write_arrow(columns)).read_all().to_pydict() == {
        "x": [1.5, None],
        "status": ["=a", "ok"],
    }
