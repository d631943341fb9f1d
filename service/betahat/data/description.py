"""What a table was found to hold, so that its owner can see that it was read as meant."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from betahat.data.cells import ROWS_WORTH_THREADS
from betahat.data.column import Column, ColumnKind
from betahat.data.table import Table
from betahat.data.texts import MANY_TEXTS, spread_sample
from betahat.data.typing.dates import date_labels
from betahat.data.typing.labels import tidy
from betahat.data.values import Numbers, label_of
from betahat.engine.threads import in_parallel
from betahat.errors import InvalidValue

Cell = float | str | bool | None

_ROWS_SHOWN = 5
_LEVELS_SHOWN = 10
_LONGEST_TEXT_SHOWN = 200


@dataclass(frozen=True)
class LevelCount:
    """How many rows hold one level."""

    name: str
    count: int


@dataclass(frozen=True)
class DatasetColumn:
    """What a column was found to hold."""

    name: str
    type: ColumnKind
    """`invalid` for one that a model could not use as it is."""
    missing: int
    min: float | str | None = None
    """Of numbers, or of dates in ISO 8601; likewise `max` and `mean`."""
    max: float | str | None = None
    mean: float | str | None = None
    levels: list[LevelCount] | None = None
    """Of text and booleans: the ten commonest. Among thousands of levels, only those that recur in a sample."""
    problem: str | None = None
    """Why the column is `invalid`."""


@dataclass(frozen=True)
class Contents:
    """A table's columns, and its first and last rows as they were read."""

    columns: list[DatasetColumn]
    head: list[dict[str, Cell]]
    tail: list[dict[str, Cell]]


def describe_table(table: Table) -> Contents:
    """Type every column and sum it up."""
    shown = np.arange(min(table.n_rows, _ROWS_SHOWN))
    rows = np.concatenate((shown, shown + table.n_rows - len(shown)))
    found = in_parallel(
        lambda column: _describe(column, rows), list(table.columns.values()), table.n_rows >= ROWS_WORTH_THREADS
    )
    records = [{summary.name: cells[row] for summary, cells in found} for row in range(len(rows))]
    return Contents([summary for summary, _ in found], records[: len(shown)], records[len(shown) :])


def cells_at(table: Table, rows: NDArray[np.intp]) -> dict[str, list[Cell]]:
    """Give some rows of every column, as they were read."""
    return {name: _describe(column, rows)[1] for name, column in table.columns.items()}


def _describe(column: Column, rows: NDArray[np.intp]) -> tuple[DatasetColumn, list[Cell]]:
    (kind, n_missing), cells = column.describe(), column.cells
    if kind == "text" and len(cells.texts) >= MANY_TEXTS and cells.values is None and cells.declared_order is None:
        texts: list[Cell] = [None if text == "NA" else text and _shown(text) for text in cells.texts_at(rows)]
        return DatasetColumn(column.name, kind, n_missing, levels=_commonest_in_sample(column)), texts
    try:
        found = column.read()
    except InvalidValue as error:
        return DatasetColumn(column.name, kind, n_missing, problem=str(error)), _as_sent(column, rows)
    if isinstance(found, Numbers):
        low, high, mean = _min_max_mean(column, found) if n_missing < len(found.values) else [None] * 3
        return DatasetColumn(column.name, kind, n_missing, low, high, mean), [*_written(found.take(rows))]
    counts = np.bincount(found.codes + 1, minlength=len(found.levels) + 1)[1:]
    levels = [LevelCount(_shown(found.levels[code]), int(counts[code])) for code in _commonest(counts)]
    shown: list[Cell] = [
        None if code < 0 else found.levels[code] == "true" if found.is_boolean else _shown(found.levels[code])
        for code in found.codes[rows].tolist()
    ]
    return DatasetColumn(column.name, kind, n_missing, levels=levels), shown


def _min_max_mean(column: Column, found: Numbers) -> list[float | str | None]:
    present = found.values[~np.isnan(found.values)] if found.has_missing else found.values
    with np.errstate(over="ignore", invalid="ignore"):
        mean = present.mean()
    if not np.isfinite(mean):
        mean = (present / len(present)).sum()
    if not found.is_date:
        return [*column.extremes(), float(mean)]
    ends = found.take(np.array([np.argmax(found.values == extreme) for extreme in column.extremes()]))
    to_the_second = np.array([round(mean * 86_400) / 86_400])
    offset = None if ends.zone_offsets is None else ends.zone_offsets[:1]
    return _written(ends) + _written(Numbers(to_the_second, False, True, offset))


def _written(found: Numbers) -> list[float | str | None]:
    """Numbers as they are, and dates in ISO 8601 by their own clock."""
    values = found.values.tolist()
    written = date_labels(np.nan_to_num(found.clock)) if found.is_date else values
    if found.zone_offsets is not None:
        minutes = np.rint(found.zone_offsets * 1440).astype(int).tolist()
        zones = [f"{'-' if ahead < 0 else '+'}{abs(ahead) // 60:02}:{abs(ahead) % 60:02}" for ahead in minutes]
        written = [label + "T00:00:00" * ("T" not in label) + zone for label, zone in zip(written, zones, strict=True)]
    return [each if value == value else None for each, value in zip(written, values, strict=True)]


def _commonest(counts: NDArray[np.intp]) -> list[int]:
    return [code for code in np.argsort(-counts, kind="stable")[:_LEVELS_SHOWN].tolist() if counts[code]]


def _commonest_in_sample(column: Column) -> list[LevelCount]:
    """The counts are exact. Sorting every id or email into levels would cost more than reading the file."""
    codes, texts = column.cells.codes, column.cells.texts
    assert codes is not None
    sample = codes[spread_sample(len(codes), MANY_TEXTS // 2)]
    distinct, places = texts.take(sample[sample >= 0]).distinct()
    in_sample = np.bincount(places)
    in_sample[distinct.equal_to("NA")] = 0
    in_sample[in_sample == 1] = 0
    if not (chosen := distinct.take(np.array(_commonest(in_sample), np.intp))):
        return []
    counts = np.bincount(np.append(texts.places_in(chosen), -1)[codes] + 1, minlength=len(chosen) + 1)[1:]
    return [LevelCount(_shown(chosen[code]), int(counts[code])) for code in _commonest(counts)]


def _as_sent(column: Column, rows: NDArray[np.intp]) -> list[Cell]:
    values = column.cells.values
    cells: list[Cell] = [text and _shown(text) for text in column.cells.texts_at(rows)]
    for place, value in enumerate([] if values is None else values[rows].tolist()):
        if value == value:
            cells[place] = value if np.isfinite(value) else label_of(value)
    return cells


def _shown(text: str) -> str:
    return tidy([text[:_LONGEST_TEXT_SHOWN]])[0] + "…" * (len(text) > _LONGEST_TEXT_SHOWN)
