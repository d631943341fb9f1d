"""The ways in which a request can name a fitted model, and the rows to predict from it."""

from typing import NamedTuple

from pydantic import Field

from betahat.analyses.request import Request, TableField
from betahat.data.table import Table
from betahat.errors import InvalidRequest, UnknownColumn
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.estimators.nonlinear import Nonlinear, fit_curve
from betahat.model.prediction.export import ExportedModel
from betahat.model.prediction.predictor import Predictor
from betahat.model.report import Notice
from betahat.model.source import Source
from betahat.model.spec import ModelSpec


class CurveOrLinear(Request):
    """The field of an analysis that takes a nonlinear formula as well as a linear one."""

    start: dict[str, float] | None = Field(default=None, min_length=1)
    """Makes the formula a curve, as in `nonlinear`: the name and starting value of each parameter."""

    def estimate(self, source: Source) -> LeastSquares | Nonlinear:
        """Fit the model to the data."""
        return source.model(self.spec()) if self.start is None else fit_curve(source.table(), self.spec(), self.start)


class FittedOrExported(CurveOrLinear):
    """The fields of an analysis that only predicts, and so can do without the fitted rows."""

    model: ExportedModel | None = None
    """In place of the data and all model fields: the `model` of a fit with `export`."""

    def predictor(self, source: Source) -> Predictor:
        """Give the exported model, or else the fit to the data."""
        if self.model is None:
            return self.estimate(source).predictor
        fields = type(self).model_fields
        named = sorted(self.model_fields_set & {"start", *ModelSpec.model_fields})
        sent = [f"`{name}`" for name in named if getattr(self, name) != fields[name].default]
        if sent or source.content is not None:
            other = sent[0] if sent else "`data`, `dataset_id` or `summary`"
            raise InvalidRequest(f"`model` is already fitted, so it cannot go with {other}. Send one.")
        return self.model.predictor()


class Asked(NamedTuple):
    """A model with the rows that it is to predict."""

    predictor: Predictor
    rows: Table
    is_forecast: bool
    """Whether the rows may come after an AR(1) series. The data's own do so only where their times say so."""
    notices: list[Notice]
    """About how new rows were read."""


class NewRowsRequest(FittedOrExported):
    """The fields of an analysis that predicts a table."""

    new_data: TableField = None
    """The rows to predict, in any form that `data` takes. By default, every row of the data itself."""

    def asked(self, source: Source) -> Asked:
        """Give the model, with the new rows or else the data's own."""
        predictor = self.predictor(source)
        if (rows := self.new_data) is not None:
            return Asked(
                predictor, rows, True, [Notice(each.code, f"In `new_data`: {each.message}") for each in rows.notices]
            )
        if not isinstance(source.content, Table):
            raise InvalidRequest("There are no rows to predict. Send `new_data` or `new_dataset_id`.")
        end = predictor.parts.series_end
        return Asked(predictor, source.content, bool(end and end.time), [])

    def require_columns(self, rows: Table, names: list[str] | None) -> None:
        """Refuse a name that is no column of the rows to predict."""
        if lacking := [name for name in names or () if name not in rows.columns]:
            raise UnknownColumn(lacking[0], rows.columns, "The data" if self.new_data is None else "`new_data`")
