"""What every response says about the model behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, TypedDict

import numpy as np
from numpy.typing import NDArray
from pydantic import GetPydanticSchema

from betahat.data.table import Notice as Notice


def described_as(wire_type: object) -> GetPydanticSchema:
    return GetPydanticSchema(lambda _, handler: handler(wire_type))


# In code an undefined figure is NaN; the JSON encoder writes it as null.
Figure = Annotated[float, described_as(float | None)]
Figures = Annotated[NDArray[np.float64], described_as(list[float | None])]
FigureMatrix = Annotated[NDArray[np.float64], described_as(list[list[float | None]])]
RowNumbers = Annotated[NDArray[np.intp], described_as(list[int])]

Convention = str | bool | int | float | dict[str, str] | None


@dataclass(frozen=True)
class RowCounts:
    total: int
    used: int
    missing: int
    filtered: int
    zero_weight: int
    missing_by_column: dict[str, int]
    singletons: int = 0
    """Dropped as alone in a level of the absorbed effects."""


class ResultFields(TypedDict):
    formula: str
    rows: RowCounts
    conventions: dict[str, Convention]
    notices: list[Notice]


@dataclass(frozen=True)
class Report:
    formula: str
    rows: RowCounts
    conventions: Mapping[str, Convention]
    notices: Sequence[Notice]

    def adding(self, *notices: Notice, **conventions: Convention) -> ResultFields:
        """The common fields of a result, with what one analysis has to add."""
        return {
            "formula": self.formula,
            "rows": self.rows,
            "conventions": {**self.conventions, **conventions},
            "notices": [*self.notices, *notices],
        }
