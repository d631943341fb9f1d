"""A program on the generated Python client."""

import io
import json
import sys
from typing import TypeVar

from betahat_client import AuthenticatedClient
from betahat_client.api.fit_and_tests import extra_ss, fit
from betahat_client.api.plots import qq_plot
from betahat_client.api.prediction import predict
from betahat_client.models import (
    Columns,
    CovarianceKind,
    DecimalMark,
    ExtraSsRequest,
    FitRequest,
    FitRequestForm,
    PredictRequest,
    Problem,
    QqPlotRequest,
    Row,
)
from betahat_client.types import File

T = TypeVar("T")


def answer(result: T | Problem | None) -> T:
    assert not isinstance(result, Problem), result
    assert result is not None
    return result


def predicted(request: PredictRequest) -> list[float | str | None]:
    predictions = answer(predict.sync(client=client, body=request)).predictions
    return [predictions.estimate[0], predictions.pi_high[0], predictions.status[0].value]


url, key, columns, csv = sys.argv[1:]
client = AuthenticatedClient(url, token=key)
data, formula = Columns.from_dict(json.loads(columns)), "price ~ area + age + district"
new_data = [Row.from_dict({"area": 100, "age": 20, "district": "Hills"})]

fitted = answer(fit.sync(client=client, body=FitRequest(data=data, formula=formula, export=True)))
dataset_id = fitted.dataset_id
test = ExtraSsRequest(dataset_id=dataset_id, formula=formula, test=["age", "district"])
form = FitRequestForm(data=File(io.BytesIO(csv.encode()), "houses.csv"), formula=formula, covariance=CovarianceKind.HC3)
robust = answer(fit.sync(client=client, body=form, decimal=DecimalMark(".")))
plot = answer(qq_plot.sync(client=client, body=QqPlotRequest(dataset_id=dataset_id, formula=formula)))
refused = fit.sync(client=client, body=FitRequest(data=data, formula="prize ~ area"))
assert isinstance(refused, Problem)
assert "layer" in plot.to_dict()

report = {
    "area": fitted.coefficients[1].estimate,
    "r_squared": fitted.fit.r_squared,
    "robust_error": robust.coefficients[1].std_error,
    "f": answer(extra_ss.sync(client=client, body=test)).f,
    "from_id": predicted(PredictRequest(dataset_id=dataset_id, formula=formula, new_data=new_data)),
    "from_model": predicted(PredictRequest(model=fitted.model, new_data=new_data)),
    "plotted_rows": plot.usermeta.rows.used,
    "refusal": refused.code.value,
}
print(json.dumps(report))
