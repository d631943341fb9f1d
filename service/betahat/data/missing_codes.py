"""Values that stand for missing, such as -999: those that a client names, and those that give themselves away."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from betahat.data.cells import NO_TEXT
from betahat.data.column import Column
from betahat.data.table import Notice, Table
from betahat.data.texts import spread_sample
from betahat.data.typing.labels import is_decimal, tidy
from betahat.data.typing.typed_cells import TypedCells
from betahat.data.values import Numbers, label_of
from betahat.errors import InvalidValue, listing
from betahat.limits import checkpoint

# As in 99, 998, 9999.9, 77 and 888.
_NINES = re.compile(r"9+[6-9](?:\.9+)?|77+|88+")
_SAMPLE_ROWS = 512


def with_missing(table: Table, codes: Sequence[str]) -> Table:
    """Empty each cell that holds one of these texts, or a number equal to one of them however it is written."""
    texts = set(tidy(codes)) - {""}
    numbers = [float(text) for text in texts if is_decimal(text)]
    return table.with_columns(_with_missing(column, texts, numbers) for column in table.columns.values())


def _with_missing(column: Column, texts: set[str], numbers: list[float]) -> Column:
    checkpoint()
    cells = column.cells
    if cells.codes is not None:
        is_code = np.zeros(len(cells.texts) + 1, np.bool_)
        for text in texts:
            checkpoint()
            is_code[cells.texts.equal_to(text)] = True
        if is_code.any():
            column = Column(column.name, cells.emptied(is_code[np.maximum(cells.codes, NO_TEXT)]))
    is_free_text = column.cells.codes is not None and TypedCells(column.name, column.cells).is_free_text()
    if numbers and not is_free_text and not (found := column.numbers_where_possible()[0]).is_date:
        rows = np.isin(found.values, numbers)
        return Column(column.name, column.cells.emptied(rows)) if rows.any() else column
    return column


def suspect_codes(columns: Iterable[Column], rows: NDArray[np.intp] | None) -> list[Notice]:
    """Warn of each far-off value that recurs in these rows of these numeric columns, or in all rows for None."""
    counts: dict[float, int] = defaultdict(int)
    names = defaultdict(list)
    for column in columns:
        try:
            numbers = column.read()
        except InvalidValue:
            continue  # Such a column can still be compared with a text.
        if not isinstance(numbers, Numbers) or numbers.is_date:
            continue
        for extreme in set(column.extremes()):
            if _is_round(extreme) and (count := _count_if_far(extreme, numbers.values, rows)):
                counts[extreme] += count
                names[extreme].append(column.name)
    return [
        Notice(
            "suspect_code",
            f"The value {label_of(code)} occurs {count:,} times in {listing(names[code])}, far from all the others, "
            f"and was used as a number. If it means missing, send the file with `missing_values={label_of(code)}`, "
            "or leave those rows out with `where`.",
        )
        for code, count in counts.items()
        if count > 1
    ]


def _is_round(value: float) -> bool:
    """Whether it is whole or all nines. The test of its size spares writing out most numbers."""
    return value.is_integer() or (abs(value) % 10 >= 9.8 and not repr(value).strip("-9."))


def _count_if_far(extreme: float, values: NDArray[np.float64], rows: NDArray[np.intp] | None) -> int:
    # Codes come in families, as 97, 98 and 99 do, which must not hide each other.
    family = [extreme + step for step in range(-2, 3)] if abs(extreme) >= 7 else [extreme]
    is_long = len(values) > _SAMPLE_ROWS
    sample = values[spread_sample(len(values), _SAMPLE_ROWS)] if is_long else values
    others = sorted({value for value in sample.tolist() if value == value}.difference(family))
    # The other rows can only narrow the gap and widen the range, so most long columns need no pass at all.
    if is_long and others and _is_far(extreme, others, len(values)):
        others = np.unique(values[~(np.isnan(values) | np.isin(values, family))]).tolist()
    if not _is_far(extreme, others, len(others)):
        return 0
    return int(np.count_nonzero((values if rows is None else values[rows]) == extreme))


def _is_far(extreme: float, others: list[float], n_distinct: int) -> bool:
    """Whether a value stands apart from the sorted `others`. The more it looks like a code, the less it takes."""
    if n_distinct < 2:
        return False
    gap, spread = min(abs(extreme - others[0]), abs(extreme - others[-1])), others[-1] - others[0]
    if extreme < 0 <= others[0]:
        return gap > max(5 * spread / n_distinct, 1)
    if _NINES.fullmatch(label_of(abs(extreme))):
        return gap > max(spread / 4, 5 * spread / n_distinct)
    # A few doses may well be 0, 1, 10 and 100.
    return n_distinct >= 10 and gap > 3 * spread
