"""Makes a table of the cells under a header: what is not data is left out, and the reader is told."""

import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from betahat.data.cells import Cells, Mark, Style
from betahat.data.layout.names import named_columns
from betahat.data.layout.totals import find_totals
from betahat.data.options import ReadOptions
from betahat.data.table import Column, Notice, Table
from betahat.data.typing.numbers import decimal_evidence
from betahat.errors import UnreadableFile, quote

_MAY_READ_TWO_WAYS = re.compile(rb"[.,](?<=\d.)\d{3}(?!\d)")
_TEXTS_FOR_EVIDENCE = 500


def text_evidence(columns: Sequence[Cells]) -> tuple[set[Mark], bool]:
    """The decimal marks that numbers written as text show, and whether any reads two ways."""
    found = [decimal_evidence(cells.distinct_texts(_TEXTS_FOR_EVIDENCE)) for cells in columns if cells.texts]
    return {mark for marks, _ in found for mark in marks}, any(is_open for _, is_open in found)


def file_style(options: ReadOptions, marks: Collection[Mark]) -> Style:
    if options.decimal or not marks:
        return options.style()
    return options.style()._replace(file_decimal=next(iter(marks)) if len(marks) == 1 else "unsure")


def styled(cells: Cells, style: Style) -> Cells:
    """The file's decimal mark is kept only where it could matter, so that clean tables hash alike."""
    if style.file_decimal and not _MAY_READ_TWO_WAYS.search(cells.texts.data):
        style = style._replace(file_decimal=None)
    return cells._replace(style=style)


def assemble(
    names: Sequence[str] | None,
    columns: Sequence[Cells],
    style: Style,
    options: ReadOptions,
    notices: Sequence[Notice],
    line_of: Callable[[int], int],
) -> tuple[Table, bool]:
    """The table, and whether row names were left out. `line_of` counts rows that are not empty."""
    has_header = names is not None
    padded = [*(names or ()), *[""] * len(columns)]
    pairs = [(name, cells) for name, cells in zip(padded, columns, strict=False) if name or cells.filled().any()]
    if not pairs:
        raise UnreadableFile("The file has no table in it.")
    names = [name for name, _ in pairs]
    if not has_header:
        # By position in the file, so that an empty column does not renumber the rest.
        names = [f"V{n}" for n, cells in enumerate(columns, 1) if cells.filled().any()]
    columns, total_notices = _without_totals(_without_empty_rows([cells for _, cells in pairs]), options, line_of)
    notices = [*notices, *total_notices]
    columns = [styled(cells, style) for cells in columns]
    has_row_names = False
    if not names[0] and len(names) > 1 and options.row_names != "keep":
        has_row_names, row_notices = _judge_row_names(columns[0], options)
        notices += row_notices
    start = int(has_row_names)
    return Table(named_columns(names[start:], columns[start:]), columns[0].n_rows, notices), has_row_names


def _without_empty_rows(columns: Sequence[Cells]) -> Sequence[Cells]:
    filled = np.zeros(columns[0].n_rows, np.bool_)
    for cells in columns:
        filled |= cells.filled()
        if filled.all():
            return columns
    return [cells.take(filled) for cells in columns]


def _without_totals(
    columns: Sequence[Cells], options: ReadOptions, line_of: Callable[[int], int]
) -> tuple[Sequence[Cells], list[Notice]]:
    if options.total_row == "keep" or not (totals := find_totals(columns)):
        return columns, []
    what = f"is labelled {quote(totals.label)}" if totals.label else "holds the sum of the rows above it"
    if options.total_row == "drop":
        kept = np.ones(columns[0].n_rows, np.bool_)
        kept[totals.rows] = False
        message = f"Rows left out as totals: {len(totals.rows)}. The last {what}."
        return [cells.take(kept) for cells in columns], [("totals_dropped", message)]
    if totals.is_doubtful:
        message = (
            f"Rows labelled {quote(totals.label)} were kept as data. If they sum up other rows, set `total_row=drop`."
        )
        return columns, [("totals_kept", message)]
    raise UnreadableFile(
        f"Line {line_of(int(totals.rows[-1]))} {what}, and a total would distort any fit. "
        "Set `total_row=drop` to leave it out, or `total_row=keep` if it is data."
    )


def _judge_row_names(cells: Cells, options: ReadOptions) -> tuple[bool, list[Notice]]:
    """Whether an unnamed first column is row names: whole numbers or labels, no two alike."""
    if options.row_names == "drop":
        return True, []
    values = cells.values
    if cells.codes is None and values is not None:
        if len(values) and values[0] in (0, 1) and (values == values[0] + np.arange(len(values))).all():
            return True, []
        are_names = (values == values.round()).all() and len(np.unique(values)) == len(values)
    else:
        is_distinct = len(cells.texts.distinct()[0]) == cells.n_rows
        are_names = is_distinct and Column("", cells).describe()[0] not in ("number", "date")
    message = "The unnamed first column was taken for row names and left out. `row_names=keep` keeps it as V1."
    return (True, [("row_names", message)]) if are_names else (False, [])
