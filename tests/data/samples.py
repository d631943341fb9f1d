"""A made-up table, and ways to write it and read it back."""

import csv
import io
import json
from datetime import date, timedelta

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from betahat.data.readers.files import ReadOptions, read_file
from betahat.data.readers.json_table import table_from_json
from betahat.data.values import Numbers

SALES = {
    "sales": [1234.5, -20.25, 310.0, 15678.75, None, 99.5, 4200.0, 7.125],
    "units": [12, 1500, 7, 230, 41, 2, 18, 5],
    "region": ["North", "São Paulo", "West End", "North", None, "West End", "North", "São Paulo"],
    "day": [date(2024, 1, 5) + timedelta(days=9 * n) for n in range(8)],
    "promo": [True, False, False, True, True, False, True, False],
}


def rows_of(columns):
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def as_json(value):
    return json.dumps(value, default=str).encode()


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue().encode()


def as_xlsx(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(workbook)


def saved(workbook):
    file = io.BytesIO()
    workbook.save(file)
    return file.getvalue()


def as_parquet(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()


def as_ipc(columns, new=pa.ipc.new_file, batch_rows=None, **options):
    table, file = pa.table(columns), io.BytesIO()
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, batch_rows)
    return file.getvalue()


def read(content, **options):
    return read_file(content.encode() if isinstance(content, str) else content, ReadOptions(**options))[0]


def column_of(*cells):
    return table_from_json(as_json({"x": cells})).column("x")


def plain(typed):
    """Numbers or levels as a list, with None for what is missing."""
    if isinstance(typed, Numbers):
        return [None if value != value else value for value in typed.values.tolist()]
    return [None if code < 0 else typed.levels[code] for code in typed.codes]


def contents(table):
    return {name: plain(column.read()) for name, column in table.columns.items()}


def notice_codes(table):
    return [notice.code for notice in table.notices]
