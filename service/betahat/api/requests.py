"""What a request has on the wire besides the fields of its analysis."""

from functools import cache

from pydantic import create_model

from betahat.analyses.request import Request, SummaryFields, TableField


class SourceFields(SummaryFields):
    data: TableField | None = None
    """Columns, `{"x": [1, 2], "y": [3, 4]}`, or rows, `[{"x": 1, "y": 3}]`. Null or absent is missing."""
    dataset_id: str | None = None
    """In place of `data`: the id that an earlier response gave."""


@cache
def with_source(request_type: type[Request]) -> type[SourceFields]:
    return create_model(request_type.__name__, __base__=(SourceFields, request_type))  # type: ignore[arg-type]
