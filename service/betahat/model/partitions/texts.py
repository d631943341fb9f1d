"""Makes tables of Arrow batches, so that a column has the type in each that it would have in the whole.

Text is first taken for plain words, which costs no pass. If a batch holds anything else, such as numbers, dates or
codes, one pass collects the column's distinct texts, and these are typed as those of a table in memory are.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from betahat.data.arrow import table_from_arrow
from betahat.data.cells import EXACT_INTEGERS, NO_TEXT, Cells, Style
from betahat.data.column import Column
from betahat.data.table import Table
from betahat.data.typing.typed_cells import TypedCells
from betahat.data.values import Categories, Numbers
from betahat.errors import InvalidValue

_MOST_TEXTS = 50_000
_MOST_COPIES = 1_000_000


class NotPlainWords(InvalidValue):
    """Some columns of text cannot be typed from one batch. It never reaches the user."""

    def __init__(self, columns: list[str]) -> None:
        super().__init__("Columns of text need a pass of their own.")
        self.columns = columns


@dataclass(frozen=True)
class TextType:
    """How a column of text is read in every batch."""

    kind: Literal["labels", "values", "as_found"]
    style: Style = field(default_factory=Style)
    is_date: bool = False
    markers: tuple[str, ...] = ("NA",)
    """Among labels, the texts that stand for missing."""


def typed_table(arrow: Any, types: Mapping[str, TextType], levels: Mapping[str, Sequence[str]]) -> Table:
    """Make the table of one batch. `types` has the columns of text that were found not to be plain words."""
    import pyarrow as pa

    table, unsure, columns = table_from_arrow(arrow, keep_index=True, defer=True), [], []
    texts = text_columns(arrow)
    for each in arrow.schema:
        column = table.column(each.name)
        is_text = each.name in texts
        if not column.cells.filled().any() if is_text else arrow[each.name].null_count == len(arrow):
            has_labels = is_text or pa.types.is_boolean(each.type) or pa.types.is_dictionary(each.type)
            is_date = pa.types.is_date(each.type) or pa.types.is_timestamp(each.type)
            if (known := types.get(each.name)) and known.kind == "values":
                has_labels, is_date = False, known.is_date
            column = Column(each.name, _empty(len(arrow), has_labels, is_date))
        elif is_text and column.cells.declared_order is None:
            if each.name not in types and not _are_plain_words(column):
                unsure.append(each.name)
            column = _as_type(column, types.get(each.name, TextType("labels")), levels.get(each.name, ()))
        columns.append(column)
    if unsure:
        raise NotPlainWords(unsure)
    return Table(columns, len(arrow))


def text_columns(arrow: Any) -> frozenset[str]:
    """Name the columns of strings or bytes."""
    import pyarrow as pa

    kinds = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())
    return frozenset(each.name for each in arrow.schema if each.type in kinds)


def _empty(n_rows: int, has_labels: bool, is_date: bool) -> Cells:
    if has_labels:
        return Cells(codes=np.full(n_rows, NO_TEXT, np.int32), declared_order=())
    return Cells(np.full(n_rows, np.nan), is_date=is_date)


def _are_plain_words(column: Column) -> bool:
    typed = TypedCells(column.name, column.cells)
    return typed.nature in ("text", "free text") and not typed.has_values() and isinstance(typed.natural(), Categories)


def _as_type(column: Column, known: TextType, named: Sequence[str]) -> Column:
    cells = column.cells._replace(style=known.style)
    assert cells.codes is not None
    if known.kind == "labels":
        if markers := [at for text in known.markers if text not in named for at in cells.texts.equal_to(text)]:
            cells = cells._replace(codes=np.where(np.isin(cells.codes, markers), np.int32(NO_TEXT), cells.codes))
        return Column(column.name, cells._replace(declared_order=()))
    if known.kind == "values":
        numbers, unreadable = TypedCells(column.name, cells).numbers
        # Ids too long for a double must keep their text.
        if not (unreadable | (np.abs(numbers.values) >= EXACT_INTEGERS)).any():
            return Column(column.name, Cells(numbers.values, is_date=known.is_date, zone_offsets=numbers.zone_offsets))
    return Column(column.name, cells)


@dataclass(frozen=True)
class Vocabulary:
    """The distinct texts of some columns with their counts, or an even sample of them if they are very many."""

    counts: dict[str, Any]

    @classmethod
    def of(cls, arrow: Any) -> Self:
        """Count the texts in one batch."""
        import pyarrow as pa

        ones = np.ones(len(arrow), np.int64)
        texts = {name: arrow[name].cast(pa.large_binary()) for name in arrow.column_names}
        return cls({name: _counted([pa.table({"text": each, "count": ones})]) for name, each in texts.items()})

    def merged(self, other: Self) -> Self:
        """Add the counts of other rows."""
        return type(self)({name: _counted([own, other.counts[name]]) for name, own in self.counts.items()})

    def compact(self) -> Self:
        """It is always as small as it can be."""
        return self

    def types(self, categorical: Collection[str]) -> dict[str, TextType]:
        """Type each column. `categorical` are those that the model reads as categories whatever they hold."""
        return {name: _type_of(name, counted, name in categorical) for name, counted in self.counts.items()}


def _counted(parts: list[Any]) -> Any:
    import pyarrow as pa

    summed = pa.concat_tables(parts).drop_null().group_by("text", use_threads=False).aggregate([("count", "sum")])
    summed = summed.rename_columns({"count_sum": "count"})
    return summed.take(np.arange(0, len(summed), len(summed) // _MOST_TEXTS + 1)) if len(summed) else summed


def _type_of(name: str, counted: Any, is_categorical: bool) -> TextType:
    counts = counted["count"].to_numpy()
    copies = np.ceil(counts / max(1, counts.sum() / _MOST_COPIES)).astype(np.intp)
    distinct = table_from_arrow(counted.select(["text"])).column("text").cells
    typed = TypedCells(name, distinct.take(np.repeat(np.arange(len(counts)), copies)))
    natural = typed.natural()
    if isinstance(natural, Numbers):
        return TextType("values", typed.settled_style(), natural.is_date)
    if is_categorical or isinstance(natural, Categories):
        lacking = np.flatnonzero(typed.categories(()).codes[np.cumsum(copies) - 1] < 0)
        markers = ("NA", *filter(None, distinct.texts_at(lacking)))
        return TextType("as_found" if typed.nature == "boolean" else "labels", markers=markers)
    if typed.nature in ("number", "date"):
        # The batch that holds the stray text refuses it, unless `where` leaves that row out.
        return TextType("values", typed.settled_style(), typed.nature == "date")
    raise InvalidValue(re.sub(r" in row \d+", "", natural))
