"""Predictions from a model that is fitted now or was exported earlier."""

from typing import Self

from fastapi import APIRouter
from pydantic import model_validator

from betahat.analyses.examples import SAMPLE
from betahat.analyses.prediction import predict as predicting
from betahat.api.call import Call
from betahat.api.endpoint import analysis
from betahat.api.requests import AnalysisRequest, TableField
from betahat.errors import InvalidRequest
from betahat.model.export import ExportedModel
from betahat.model.predictor import predictor_of
from betahat.model.spec import ModelSpec

router = APIRouter(tags=["Prediction"])


class PredictRequest(AnalysisRequest):
    new_data: TableField
    """The rows to predict, in any form that `data` takes."""
    model: ExportedModel | None = None
    """In place of the data and all model fields: the `model` of a fit with `export`."""
    simultaneous: predicting.Simultaneous = "none"
    """Widens the intervals so that they hold for all rows at once."""

    @model_validator(mode="after")
    def _model_stands_alone(self) -> Self:
        if self.model is not None:
            for name in ("data", "dataset_id", "summary", *ModelSpec.model_fields):
                if getattr(self, name) != type(self).model_fields[name].default:
                    raise InvalidRequest(f"`model` is already fitted, so it cannot go with `{name}`. Send one.")
        return self


@analysis(
    router,
    "/v1/predict",
    example={
        "data": SAMPLE,
        "formula": "log(price) ~ area + district",
        "new_data": {"area": [90, 150], "district": ["Centre", "Hills"]},
    },
    per_row=predicting.Prediction.per_row,
)
def predict(request: PredictRequest, call: Call) -> predicting.Prediction:
    """Predict new rows, with intervals"""
    predictor = predictor_of(call.model()) if request.model is None else request.model.predictor()
    return predicting.predict(predictor, request.new_data, request.confidence_level, request.simultaneous)
