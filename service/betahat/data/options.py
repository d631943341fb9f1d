"""What a client can say about a file, and what we say about how it was read."""

import codecs
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from betahat.data.cells import DateOrder, LabelCase, Mark, Style

WHITESPACE = "whitespace"
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_DELIMITER_NAMES |= dict.fromkeys((WHITESPACE, "space", " "), WHITESPACE)
# Text encodings to Python, but no file is in them, and some take quadratic time.
_NOT_FOR_FILES = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined", "utf-7")
_RANGE = re.compile(r"([A-Z]{1,3})([1-9][0-9]{0,8})?:([A-Z]{1,3})([1-9][0-9]{0,8})?")

Format = Literal["csv", "xlsx", "xls", "xlsb", "ods", "parquet", "arrow", "json", "jsonl", "stata", "spss", "sas"]


class Area(NamedTuple):
    """A rectangle of cells, counted from 0."""

    rows: slice
    columns: slice


class ReadOptions(BaseModel):
    """Settles what a file leaves open. Each is worked out from the file when it is left out."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    delimiter: str | None = None
    """What separates the cells of a text file: one character, `tab`, or `whitespace` for aligned columns."""
    decimal: Mark | None = None
    """The decimal mark of numbers written as text, in each column that does not plainly use the other."""
    header: bool | None = None
    """Whether the table begins with column names. If false, they are V1, V2, …"""
    skip: int | None = Field(default=None, ge=0, le=10**9)
    """How many lines, or rows of a sheet, come before the table."""
    skip_footer: int | None = Field(default=None, ge=0, le=10**9)
    """How many lines, or rows of a sheet, come after the table, up to the last that is not empty."""
    range: str | None = None
    """The cells that hold the table with its header, such as `A1:F40`, or whole columns, such as `A:F`."""
    tables: Literal["stack", "first"] | None = None
    """Whether to read all the tables as one, or only the first, when the header comes again."""
    encoding: str | None = None
    """The encoding of a text file that is not UTF-8, UTF-16 or Windows-1252, such as `shift_jis`."""
    sheet: str | None = None
    """The name of a workbook's sheet, or its number from 1."""
    date_order: DateOrder | None = None
    """The order of day, month and year in dates such as 03/04/2020."""
    total_row: Literal["drop", "keep"] | None = None
    """`drop` also leaves out the summary rows that are in doubt. `keep` takes every row for data."""
    label_case: LabelCase | None = None
    """Whether labels that differ only in case are kept apart, or merged under the commonest spelling."""
    missing_values: str | None = Field(default=None, max_length=1000)
    """Texts or numbers that mean missing in any column, with commas between them, such as `-200,9999`."""
    value_labels: bool | None = None
    """Whether a Stata or SPSS column with a label for every value is a factor. If false, it holds its codes."""
    short_rows: Literal["pad"] | None = None
    """`pad` takes a line with too few cells to lack its last ones. By default it is refused."""
    row_names: Literal["drop", "keep"] | None = None
    """What to do with an unnamed first column of row names, as R and pandas write. By default, drop."""

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        if given is None or given in _DELIMITER_NAMES:
            return given and _DELIMITER_NAMES[given]
        if len(given) != 1 or not given.isascii() or given in '"\r\n\0':
            raise ValueError("give one ASCII character, `tab` or `whitespace`")
        return given

    @field_validator("missing_values", mode="before")
    @classmethod
    def _as_one_text(cls, given: object) -> object:
        """A Python program may give a number or a list."""
        return (
            ",".join(map(str, given))
            if isinstance(given, list | tuple | set)
            else given
            if given is None
            else str(given)
        )

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, given: str | None) -> str | None:
        try:
            if given is None or (codecs.lookup(given).name not in _NOT_FOR_FILES and "a".encode(given)):
                return given
        except (LookupError, ValueError):
            pass
        raise ValueError("give the name of a text encoding, such as utf-8, cp1251 or shift_jis")

    @field_validator("range")
    @classmethod
    def _two_corners(cls, given: str | None) -> str | None:
        if given is not None and not _area(given):
            raise ValueError("give the top left and bottom right cells, such as A1:F40")
        return given

    @model_validator(mode="after")
    def _one_extent(self) -> Self:
        if self.range is not None and (self.skip is not None or self.skip_footer is not None):
            raise ValueError("`range` already says where the table is, so leave out `skip` and `skip_footer`")
        return self

    def area(self) -> Area:
        """Return the cells that `range` or `skip` leaves to be read."""
        return _area(self.range or "") or Area(slice(self.skip or 0, None), slice(0, None))

    def style(self) -> Style:
        """Return what the options say about how text is written."""
        return Style(self.decimal, self.date_order, self.label_case)


def column_number(letters: bytes) -> int:
    """Number a sheet's column from 1, so that AA is 27."""
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters.upper())))


def _area(reference: str) -> Area | None:
    if not (match := _RANGE.fullmatch(reference.replace("$", "").strip().upper())):
        return None
    left, right = (column_number(letters.encode()) for letters in match.group(1, 3))
    top, bottom = int(match[2] or 1), match[4] and int(match[4])
    return Area(slice(top - 1, bottom), slice(left - 1, right)) if left <= right and top <= (bottom or top) else None


@dataclass(frozen=True)
class Reading:
    """How a file was read. What does not apply to its format is null."""

    format: Format
    compression: Literal["gzip", "zip"] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Mark | None = None
    sheet: str | None = None
    header: bool | None = None
    skip: int | None = None
    """The lines before the table."""
    row_names: bool | None = None
    """Whether a first column of row names was left out."""
    options: dict[str, str | int | bool] | None = None
    """The reading options that were sent."""
    sheets: list[str] | None = None
    """The names of all of a workbook's sheets, in order."""
