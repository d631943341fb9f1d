"""The ways in which a request can name the fitted model that it wants to use."""

from pydantic import Field

from betahat.analyses.request import Request
from betahat.errors import InvalidRequest
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.estimators.nonlinear import Nonlinear, fit_curve
from betahat.model.export import ExportedModel
from betahat.model.predictor import Predictor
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
