"""What the request of every analysis has in common."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, GetCoreSchemaHandler, ValidationInfo
from pydantic_core import CoreSchema, core_schema
from typing_extensions import TypeAliasType

from betahat.data.table import Table
from betahat.model.spec import ModelSpec
from betahat.model.summary import Summary

Cell = float | str | bool | None
Columns = TypeAliasType("Columns", dict[str, list[Cell]])
Row = TypeAliasType("Row", dict[str, Cell])


class ReadApart:
    """Marks a field whose value a table reader has decoded, a column at a time, before pydantic runs."""

    @staticmethod
    def __get_pydantic_core_schema__(_: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        def take_table(_: object, info: ValidationInfo[dict[str | None, Table]]) -> Table:
            if info.field_name not in info.context:
                raise ValueError("it takes columns, rows or a file, not null")
            return info.context[info.field_name]

        return core_schema.with_info_plain_validator_function(
            take_table, json_schema_input_schema=handler.generate_schema(Columns | list[Row])
        )


TableField = Annotated[Table, ReadApart]
"""A top-level field of a request that takes JSON columns, JSON rows or a file in a form."""


class AnalysisRequest(ModelSpec):
    model_config = ConfigDict(defer_build=True)

    data: TableField | None = None
    """Columns, `{"x": [1, 2], "y": [3, 4]}`, or rows, `[{"x": 1, "y": 3}]`. Null or absent is missing."""
    dataset_id: str | None = None
    """In place of `data`: the id that an earlier response gave."""
    summary: Summary | Annotated[list[Summary], Field(min_length=1)] | None = None
    """In place of `data`: the table's moments, or a list of them, one per partition."""
    confidence_level: float = Field(default=0.95, gt=0, lt=1)
    """The coverage of every interval."""
