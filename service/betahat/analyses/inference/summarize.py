"""A small summary of the rows under one formula, which stands in for them in later requests."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from betahat.analyses.analysis import Analysis
from betahat.analyses.request import IndependentErrorsRequest, SummaryField
from betahat.analyses.result import Result
from betahat.data.table import Table
from betahat.errors import InvalidRequest
from betahat.model.partitions.fits import Partitioned, report_on
from betahat.model.partitions.stored import FormulaSummary, merged_summaries
from betahat.model.partitions.summaries import Summarized
from betahat.model.source import Source
from betahat.render.tables import ResultTable, table


class SummarizeRequest(IndependentErrorsRequest):
    """A model whose rows are to be summarized."""

    summary: SummaryField | None = None
    """An earlier summary to add the rows to, or a list of them to merge. It brings its own model fields."""


@dataclass(frozen=True, kw_only=True)
class Summarization(Result):
    """A summary, with what it says about its rows."""

    title = "Summary"

    summary: FormulaSummary
    """What `fit`, `select`, `predict` and the like take in place of the data and the model fields."""

    def tables(self) -> list[ResultTable]:
        """Give the variables that the summary holds."""
        variables = self.summary.variables
        columns = {
            "variable": [self.formula.partition(" ~ ")[0], *(each.expression for each in variables)],
            "levels": [None, *(each.levels and len(each.levels) for each in variables)],
        }
        return [table("variables", "Variables", columns, notes=["Only the result as JSON holds the summary itself."])]


def summarize(source: Source, request: SummarizeRequest) -> Summarization:
    """Reduce the rows to a small summary, or add them to an earlier one."""
    spec, sent = request.spec(), request.summary
    data = None if source.content is None and sent else source.data()
    if data is not None and not isinstance(data, Table | Partitioned):
        raise InvalidRequest("Send the rows to summarize as `data`.")
    if sent is not None:
        summarized = merged_summaries(sent if isinstance(sent, list) else [sent]).adding(data, spec)
    else:
        assert data is not None
        summarized = Summarized.of(data, spec)
    assert summarized.piece.design is not None
    report = report_on(summarized.piece, summarized.spec, summarized.piece.design, summarized.approximate)
    fields = report.adding(*(data.notices if isinstance(data, Table) else ()))
    return Summarization(**fields | {"formula": summarized.formula.text}, summary=FormulaSummary.of(summarized))


class Summarize(Analysis[..., Any]):
    """The analysis, whose call without a model also gives the plain moments of Arrow batches."""

    def __call__(self, data: object = None, formula: Any = None, /, *rest: Any, **fields: Any) -> Any:
        """Give a `Summarization`; or for `summarize(batches, columns)`, a summary without a formula, as a dict."""
        if isinstance(formula, str) or not fields.keys() <= {"batches", "columns"}:
            return super().__call__(data, formula, *rest, **fields)
        batches = fields.get("batches", data)
        if not isinstance(batches, Iterable) or isinstance(batches, str | Mapping) or hasattr(batches, "columns"):
            raise InvalidRequest("Say which model to summarize: give `formula`, such as y ~ a + b, or `response`.")
        from betahat.model.partitions.moments import moments_of  # It loads pyarrow.

        return moments_of(batches, fields.get("columns", formula))
