"""Lets a request name a column in another letter case, or with other spacing, than its table does."""

from collections.abc import Callable
from typing import Any, TypeVar

from betahat.analyses.request import Request
from betahat.data.table import Table
from betahat.errors import InvalidRequest, UnknownColumn, quote
from betahat.limits import checkpoint
from betahat.model.source import Source

_Result = TypeVar("_Result")


def run_matching_names(run: Callable[[Source, Any], _Result], source: Source, request: Request) -> _Result:
    """Run an analysis. Where it misses a column, give that name to the one that matches it, and run it again.

    So no analysis has to list the names in its fields, the result spells them as the request did, and a request
    whose names are all exact pays nothing. The model's own names are missed before it is fitted, and a name missed
    in `new_data` finds the fit still in its source.
    """
    missed: list[str] = []
    matched_source, matched_request = source, request
    while True:
        try:
            return run(matched_source, matched_request)
        except UnknownColumn as error:
            checkpoint()
            tables = {field: value for field, value in request if isinstance(value, Table)}
            content = source.content
            if (
                isinstance(content, Table)
                and error.name in content.columns.keys() - matched_source.table().columns.keys()
            ):
                raise InvalidRequest(f"The request spells column {quote(error.name)} in two ways. Use one.") from None
            if error.name in missed or all(
                table.matching([error.name]) is table
                for table in (content, *tables.values())
                if isinstance(table, Table)
            ):
                raise
            missed.append(error.name)
        if isinstance(content, Table) and content.matching(missed[-1:]) is not content:
            matched_source = Source(content.matching(missed))
        matched_request = request.model_copy(update={field: table.matching(missed) for field, table in tables.items()})
