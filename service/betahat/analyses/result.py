"""What the result of every analysis has in common."""

from dataclasses import dataclass, fields, is_dataclass
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

from betahat.data.writers import arrow_table
from betahat.errors import InvalidRequest, listing, quote
from betahat.model.report import Convention, Notice, Report, RowCounts
from betahat.render.document import Block, Document
from betahat.render.footnotes import footnotes, sample_line
from betahat.render.formats import SUFFIXES, WRITERS, as_csv, as_html_fragment
from betahat.render.json_text import as_json, as_plain
from betahat.render.tables import ResultTable, table


@dataclass(frozen=True, kw_only=True)
class BaseResult:
    """The answer to a request. Its fields are the wire's, with NaN for a figure that is undefined."""

    title: ClassVar[str] = "Result"
    formats: ClassVar[tuple[str, ...]] = ("text", "markdown", "html", "latex", "csv", "json")
    """What `render` writes; the first by default."""

    dataset_id: str | None = None
    rows: RowCounts
    conventions: dict[str, Convention]
    notices: list[Notice]

    def to_dict(self) -> dict[str, Any]:
        """Give the result as the service's JSON has it, with None for a figure that is undefined."""
        return as_plain(self)

    def tables(self) -> list[ResultTable]:
        """Give the tables, the main one first. By default: each field that holds records, then the lone figures."""
        common = {each.name for each in fields(Result)}
        own = {name: value for name, value in vars(self).items() if name not in common}
        records = {name: value for name, value in own.items() if isinstance(value, list) or is_dataclass(value)}
        figures = {name: value for name, value in own.items() if isinstance(value, str | int | float)}
        return [
            *(table(name, name.replace("_", " ").capitalize(), value) for name, value in records.items()),
            *([table("figures", "", figures)] if figures else []),
        ]

    def table(self, name: str | None = None) -> ResultTable:
        """Give the table of that name, or the main one."""
        tables = {each.name: each for each in self.tables()}
        if name is not None and name not in tables:
            raise InvalidRequest(f"The result has no table {quote(name)}. Its tables are {listing(tables, 20)}.")
        return tables[name or next(iter(tables))]

    def render(self, format: str | None = None, table: str | None = None) -> str:
        """Write the result, or only the table named, in one of `formats`. CSV is always one table."""
        if (format := format or self.formats[0]) not in self.formats:
            raise InvalidRequest(f"There is no format {quote(format)}. The formats are {listing(self.formats)}.")
        if format == "json":
            if table is not None:
                raise InvalidRequest("JSON is the whole result. Leave out `table`, or ask for another format.")
            return as_json(self).decode()
        return as_csv(self.table(table)) if format == "csv" else WRITERS[format](self.document(table))

    def save(self, path: str | PathLike[str], table: str | None = None) -> None:
        """Write the result to a file whose name ends in .txt, .md, .html, .tex, .csv or .json."""
        suffix = Path(path).suffix[1:].lower()
        Path(path).write_bytes(self.render(SUFFIXES.get(suffix, suffix), table).encode())

    def to_frame(self, table: str | None = None) -> Any:
        """Give the table of that name, or the main one, as a pandas data frame."""
        return arrow_table(self.table(table).data).to_pandas()

    def document(self, table: str | None = None) -> Document:
        """Lay out the result, or one of its tables, between its heading and its footnotes."""
        blocks = self._blocks() if table is None else [self.table(table)]
        level = self.conventions.get("confidence_level")
        return Document(
            self.title,
            [*self._formulas(), sample_line(self.rows, self.conventions)],
            [
                each.at_level(level) if isinstance(each, ResultTable) and isinstance(level, float) else each
                for each in blocks
                if not isinstance(each, ResultTable) or len(each)
            ],
            footnotes(self.conventions, self.notices),
        )

    def figures(self, *names: str) -> dict[str, Any]:
        """Give some of the result's own fields as a record, for a table of one row."""
        return {name: getattr(self, name) for name in names}

    def _blocks(self) -> list[Block]:
        return [each for each in self.tables() if not each.on_request]

    def _formulas(self) -> list[str]:
        return []

    def __str__(self) -> str:
        return self.render("text").rstrip("\n")

    def _repr_html_(self) -> str:
        return as_html_fragment(self.document())


@dataclass(frozen=True, kw_only=True)
class Result(BaseResult):
    """The answer to a request about one formula."""

    formula: str

    @property
    def report(self) -> Report:
        """What the result says about the model behind it."""
        return Report(self.formula, self.rows, self.conventions, self.notices)

    def _formulas(self) -> list[str]:
        return [self.formula]
