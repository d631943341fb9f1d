"""What the result of every analysis has in common."""

from dataclasses import dataclass
from typing import Any, ClassVar, get_args

from betahat.data.writers import arrow_table
from betahat.errors import InvalidRequest, listing, quote
from betahat.model.report import Convention, Notice, Report, RowCounts
from betahat.render.document import Block, Document
from betahat.render.footnotes import footnotes, sample_line
from betahat.render.formats import WRITERS, Format, as_csv, as_html_fragment
from betahat.render.json_text import as_plain
from betahat.render.tables import ResultTable


@dataclass(frozen=True, kw_only=True)
class BaseResult:
    """The answer to a request. Its fields are the wire's, with NaN for a figure that is undefined."""

    title: ClassVar[str] = "Result"

    dataset_id: str | None = None
    rows: RowCounts
    conventions: dict[str, Convention]
    notices: list[Notice]

    def to_dict(self) -> dict[str, Any]:
        """The result as the service's JSON has it, with None for a figure that is undefined."""
        return as_plain(self)

    def tables(self) -> list[ResultTable]:
        """Give the result's tables, the main one first. See `betahat.render.tables`."""
        raise NotImplementedError

    def table(self, name: str | None = None) -> ResultTable:
        """Give the table of that name, or the main one."""
        tables = {each.name: each for each in self.tables()}
        if name is not None and name not in tables:
            raise InvalidRequest(f"The result has no table {quote(name)}. Its tables are {listing(tables, 20)}.")
        return tables[name or next(iter(tables))]

    def render(self, format: Format = "text", table: str | None = None) -> str:
        """Write the result, or only the table named, as text, markdown, html or latex. As csv it is one table."""
        if format == "csv":
            return as_csv(self.table(table))
        if format not in WRITERS:
            raise InvalidRequest(f"There is no format {quote(format)}. The formats are {listing(get_args(Format))}.")
        return WRITERS[format](self.document(table))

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

    def _blocks(self) -> list[Block]:
        return list(self.tables())

    def _formulas(self) -> list[str]:
        return []

    def __str__(self) -> str:
        return self.render().rstrip("\n")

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
