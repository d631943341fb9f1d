"""Where a report's numbers come from: the file, the rows, the columns and the request."""

import json
import shlex
from collections.abc import Iterator
from itertools import pairwise
from urllib.parse import urlencode

import numpy as np

from betahat.analyses.plots.axes import column_on_axis
from betahat.analyses.request import Request
from betahat.data.options import Reading
from betahat.engine.linalg.dense import Indices
from betahat.formula.terms import columns_in
from betahat.model.estimate import Estimate
from betahat.render.digits import in_words
from betahat.render.document import Block, Code, Paragraph
from betahat.render.tables import ResultTable, Shown, table

_MOST_RUNS = 20
_MOST_COLUMNS = 40
_MOST_LEVELS = 6
_FORMATS = {
    "csv": "delimited text",
    **dict.fromkeys(("xlsx", "xls", "xlsb"), "an Excel workbook"),
    "ods": "an OpenDocument workbook",
    "parquet": "Parquet",
    "arrow": "Arrow",
    "json": "JSON",
    "jsonl": "JSON Lines",
}
_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "whitespace": "spaces"}


def data_section(model: Estimate, reading: Reading | None) -> Iterator[Block]:
    """Say how the data was read, which rows were left out, and what the columns in use hold."""
    counts = model.report.rows
    if model.data is None:
        yield Paragraph(f"The data came as a summary of {counts.used:,} rows: their moments, not the rows themselves.")
        return
    frame = model.data.sample.frame
    read = frame.table
    sentences = [_as_read(reading)] if reading else []
    sentences += [f"The table has {read.n_rows:,} rows and {len(read.columns):,} columns."]
    sentences += [notice.message for notice in read.notices]
    gaps = ", ".join(f"{count:,} in {name}" for name, count in counts.missing_by_column.items())
    reasons = {
        "filtered": f"did not meet the condition {model.spec.where}",
        "missing": f"lacked a value ({gaps})" if gaps else "lacked a value",
        "zero_weight": "had a weight of 0",
        "singletons": "had a level of an absorbed effect to themselves",
    }
    if lost := [f"{count:,} {reason}" for name, reason in reasons.items() if (count := getattr(counts, name, 0))]:
        unused = np.ones(read.n_rows, bool)
        unused[frame.row_numbers] = False
        sentences.append(
            f"The model uses {counts.used:,} rows. Of the others, {in_words(lost)}. "
            f"Counting the first row of data as 0, the rows left out are {_runs(np.flatnonzero(unused))}."
        )
    else:
        sentences.append("The model uses every row.")
    yield Paragraph(" ".join(sentences))
    yield _columns(model)


def _as_read(reading: Reading) -> str:
    details = [
        reading.sheet and f"the sheet {reading.sheet}",
        reading.delimiter and f"{_DELIMITERS.get(reading.delimiter, reading.delimiter)} between cells",
        reading.decimal and f"a decimal {'comma' if reading.decimal == ',' else 'point'}",
        reading.encoding and f"the encoding {reading.encoding.upper()}",
        reading.header is False and "no header",
        reading.skip and f"nothing before line {reading.skip + 1:,}",
    ]
    told = in_words([each for each in details if isinstance(each, str) and each])
    return f"The file was read as {_FORMATS.get(reading.format, reading.format)}{told and f', with {told}'}."


def _runs(rows: Indices) -> str:
    """Ascending numbers, with each run as its two ends."""
    starts = np.flatnonzero(np.diff(rows, prepend=-2) > 1)[: _MOST_RUNS + 1]
    bounds = [*starts.tolist(), len(rows)][: _MOST_RUNS + 1]
    runs = [f"{rows[a]}" if b - a == 1 else f"{rows[a]}–{rows[b - 1]}" for a, b in pairwise(bounds)]
    return in_words(runs + [f"{len(rows) - bounds[-1]:,} more"] * (bounds[-1] < len(rows)))


def _columns(model: Estimate) -> ResultTable:
    sample = model.rows_for("The report").sample
    names, records = columns_in(model.design.formula.expressions, sample.frame.names), []
    for name in names[:_MOST_COLUMNS]:
        axis = column_on_axis(model, name)
        known = ~np.isnan(axis.values)
        values, record = axis.values[known], dict[str, object](column=name)
        if axis.levels is not None:
            levels = axis.shown(np.unique(values))
            record["values"] = ", ".join(levels) if len(levels) <= _MOST_LEVELS else f"{len(levels):,} levels"
        elif len(values):
            record["values"] = " to ".join(axis.spoken(np.array([values.min(), values.max()])))
            if not axis.is_date:
                copies = sample.weights[known] if sample.counted and sample.weights is not None else None
                record["mean"] = mean = np.average(values, weights=copies)
                n = len(values) if copies is None else copies.sum()
                record["std_dev"] = np.sqrt(np.average((values - mean) ** 2, weights=copies) * np.divide(n, n - 1))
        records.append(record)
    notes = [f"These are the first {_MOST_COLUMNS} of {len(names):,} columns."] * (len(names) > _MOST_COLUMNS)
    return table(
        "columns", "The columns, in the rows used", records, "column", Shown("values"), "mean", "std_dev", notes=notes
    )


def request_section(model: Estimate, request: Request, reading: Reading | None) -> Iterator[Block]:
    """Give the request that makes the report again. It has no `dataset_id`, which would open the data to any reader."""
    options = (reading and reading.options) or {}
    query = urlencode({name: _as_text(value) for name, value in options.items()})
    url = "$BETAHAT/v1/report" + (query and f"?{query}")
    lines = [f'curl "{url}" -o report.html', "-F data=@DATA" if model.data else "-F 'summary=<DATA'"]
    fields = request.model_dump(exclude_defaults=True)
    lines += [f"--form-string {shlex.quote(f'{name}={_as_text(value)}')}" for name, value in fields.items()]
    held = "the same data" if model.data else "the same summary"
    yield Paragraph(f"With BETAHAT set to the address of the service, and DATA replaced by a file of {held}:")
    yield Code(" \\\n  ".join(lines))


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
