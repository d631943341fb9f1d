"""What the result of every analysis has in common."""

from dataclasses import dataclass
from typing import Any

from betahat.model.report import Convention, Notice, Report, RowCounts
from betahat.render.json_text import as_plain


@dataclass(frozen=True, kw_only=True)
class BaseResult:
    """The answer to a request. Its fields are the wire's, with NaN for a figure that is undefined."""

    dataset_id: str | None = None
    rows: RowCounts
    conventions: dict[str, Convention]
    notices: list[Notice]

    def to_dict(self) -> dict[str, Any]:
        """The result as the service's JSON has it, with None for a figure that is undefined."""
        return as_plain(self)


@dataclass(frozen=True, kw_only=True)
class Result(BaseResult):
    """The answer to a request about one formula."""

    formula: str

    @property
    def report(self) -> Report:
        """What the result says about the model behind it."""
        return Report(self.formula, self.rows, self.conventions, self.notices)
