"""Predictions with their ids and observed values, in original units, and from curves."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, stats

import betahat
from betahat.errors import BetahatError
from tests.analyses.prediction.test_evaluate import TABLE, codes, orders

CURVE = {"formula": "y ~ top * x / (half + x)", "start": {"top": 20, "half": 1}}


def exported(fit):
    return fit.to_dict()["model"]


def test_kept_columns_come_back_as_sent_and_lead_the_same_table_everywhere(client):
    sent = {
        "zip": ["007", "0420", None],
        "long": ["9007199254740993", "9007199254740995", "1"],
        "number": [3, None, 12],
        "day": ["03/04/2024", "25/04/2024", "01/05/2024"],
        "status": ["=1+1", "NA", "b"],
        "flag": [True, False, None],
    }
    request = {"formula": "y ~ x", "new_data": sent | {"x": [2, None, 3]}, "keep": list(sent)}
    request["data"] = TABLE[["x", "y"]].to_dict("list")
    assert client.post("/v1/predict", json=request).json()["kept"] == sent
    text = client.post("/v1/predict?format=csv", json=request).text
    assert text == betahat.predict(**request).render("csv")
    assert text.splitlines()[1].startswith('"007","9007199254740993",3,"03/04/2024","\'=1+1",true,')
    arrow = pa.ipc.open_stream(client.post("/v1/predict?format=arrow", json=request).content).read_all()
    assert arrow.column_names[:7] == ["zip", "long", "number", "day", "kept_status", "flag", "estimate"]
    assert arrow["kept_status"].to_pylist() == sent["status"]


def test_who_is_below_the_range_and_by_how_much():
    table = TABLE.assign(id=[f"e{row:03}" for row in TABLE.t])
    theirs = np.exp(smf.ols("np.log(y) ~ x", table).fit().get_prediction().summary_frame(alpha=0.2))
    gaps = (table.y - theirs.obs_ci_lower)[lambda gap: gap < 0].sort_values()
    found = betahat.predict(table, "log(y) ~ x", keep="id", confidence_level=0.8)
    listed = pd.read_csv(io.StringIO(found.render("csv", "outside"))).query("outside == 'below'")
    assert list(listed.id) == list(table.id[gaps.index])
    assert list(listed.original_outside_by) == pytest.approx(list(gaps))
    assert found.original_scale.observed.tolist() == table.y.tolist()
    assert found.predictions.residual == pytest.approx(np.log(table.y / theirs["mean"]))
    assert str(found).index(listed.id[0]) < str(found).index("All rows")


def test_a_status_names_its_column():
    good = {"x": 2, "z": 0, "g": "a", "shop": 1}
    changes = [{"g": "d"}, {"x": -1}, {"z": "low"}, {"z": None}, {"shop": 99}, {"z": 9}, {}]
    found = betahat.predict(TABLE, "y ~ log(x) + z + g | shop", new_data=[good | each for each in changes])
    assert found.predictions.status_column == ["g", "x", "z", "z", "shop", "z", None]


def test_the_passing_of_time_is_no_extrapolation():
    days = pd.date_range("2024-01-01", periods=100).astype(str)
    table = TABLE.assign(day=days[:90], month=pd.period_range("2010-01", periods=90, freq="M").astype(str))
    new = {"t": [95, 99], "day": list(days[-2:]), "month": ["2030-01", "2030-02"], "x": [3, 9]}
    for formula, fields in (
        ("y ~ t + x", {"time": "t"}),
        ("y ~ t + x", {"time": "day"}),
        ("y ~ t + x", {"errors": "ar1"}),
        ("y ~ day + x", {}),
        ("y ~ year(month) + x", {"time": "month"}),
    ):
        model = exported(betahat.fit(table, formula, export=True, **fields))
        assert betahat.predict(model=model, new_data=new).predictions.status == ["ok", "extrapolation"]
    assert betahat.predict(table, "y ~ t", time="t", new_data={"t": [-5]}).predictions.status == ["extrapolation"]
    assert betahat.predict(table, "y ~ t", new_data={"t": [99]}).predictions.status == ["extrapolation"]


@pytest.mark.parametrize(
    ("response", "forward", "back"),
    [
        ("sqrt(y)", np.sqrt, np.square),
        ("I(y^2)", np.square, np.sqrt),
        ("I(1/y)", np.reciprocal, np.reciprocal),
        ("I(1/sqrt(y))", lambda y: y**-0.5, lambda z: z**-2),
        ("I(1/y^2)", lambda y: y**-2, lambda z: z**-0.5),
        ("I(y/1000)", lambda y: y / 1000, lambda z: z * 1000),
        ("I(1/(y/w))", np.reciprocal, np.reciprocal),
    ],
)
def test_every_monotone_response_is_undone(response, forward, back):
    table = TABLE.assign(y=TABLE.y + 20, w=1 + TABLE.w / 50)
    inner = table.y / table.w if "w" in response else table.y
    fit = smf.ols("changed ~ x", table.assign(changed=forward(inner))).fit()
    theirs = fit.get_prediction(table[:5]).summary_frame()
    model = exported(betahat.fit(table, f"{response} ~ x", export=True))
    found = betahat.predict(model=model, new_data=table[:5]).original_scale
    assert found.median == pytest.approx(back(theirs["mean"]))
    assert found.mean == pytest.approx([back(each + fit.resid).mean() for each in theirs["mean"]], rel=1e-8)
    ends = np.sort(back(theirs[["obs_ci_lower", "obs_ci_upper"]].to_numpy()))
    assert np.transpose([found.pi_low, found.pi_high]) == pytest.approx(ends)


def test_an_interval_stops_at_the_edge_of_what_the_response_can_be():
    table = TABLE.assign(y=np.exp(2 * TABLE.z))
    root, reciprocal = (betahat.predict(table, f"{each} ~ x", new_data={"x": 3}) for each in ("sqrt(y)", "I(1/y)"))
    assert root.original_scale.pi_low[0] == 0 < root.original_scale.pi_high[0]
    assert reciprocal.original_scale.pi_low[0] > 0
    assert np.isnan(reciprocal.original_scale.pi_high[0])
    assert "past_response_range" in codes(root) & codes(reciprocal)


def test_a_curve_predicts_with_delta_method_intervals():
    (top, half), covariance = optimize.curve_fit(
        lambda x, top, half: top * x / (half + x), TABLE.x, TABLE.y, [20, 1], xtol=1e-14, ftol=1e-14
    )
    x = np.array([1.5, 4, 9])
    gradient = np.array([x / (half + x), -top * x / (half + x) ** 2])
    variance, fit = (
        np.einsum("ij,ik,kj->j", gradient, covariance, gradient),
        betahat.nonlinear(TABLE, **CURVE, export=True),
    )
    for fields in ({"data": TABLE, **CURVE}, {"model": exported(fit)}):
        found = betahat.predict(**fields, new_data={"x": [*x, None]})
        rows = found.predictions
        assert (found.formula, rows.status) == (fit.formula, ["ok", "ok", "extrapolation", "missing"])
        assert rows.estimate[:3] == pytest.approx(top * gradient[0])
        assert rows.std_error[:3] == pytest.approx(np.sqrt(variance), rel=1e-5)
        margin = stats.t.isf(0.025, 88) * np.sqrt(variance + fit.fit.mse)
        assert (rows.pi_high - rows.estimate)[:3] == pytest.approx(margin)


@pytest.mark.parametrize("fields", [{}, {"weights": "1/x"}, {"covariance": "HC3"}])
def test_a_straight_curve_is_the_linear_model_in_every_use(fields):
    curve = {"formula": 'log(y) ~ a + b * scale(x) + c * (g == "b")', "start": dict.fromkeys("abc", 1)} | fields
    linear, new = {"formula": 'log(y) ~ scale(x) + I(g == "b")'} | fields, orders(20, seed=4)
    model = exported(betahat.nonlinear(TABLE, **curve, export=True))
    pd.testing.assert_frame_equal(
        betahat.predict(model=model, new_data=new).to_frame(), betahat.predict(TABLE, **linear, new_data=new).to_frame()
    )
    assert vars(betahat.evaluate(model=model, new_data=new).metrics) == pytest.approx(
        vars(betahat.evaluate(TABLE, **linear, new_data=new).metrics)
    )
    asked = {"variable": "x", "observed": [14], "at": {"g": "a"}}
    truth = vars(betahat.calibrate(TABLE, **linear, **asked).estimates[0])
    for named in ({"model": model}, {"data": TABLE, **curve}):
        assert vars(betahat.calibrate(**named, **asked).estimates[0]) == pytest.approx(truth)
    plots = betahat.plots
    for plot in (plots.fit, plots.residuals, plots.qq, plots.scale_location, plots.observed_fitted):
        ours, theirs = (pd.DataFrame(plot(TABLE, **each).spec["data"]["values"]) for each in (curve, linear))
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-4)


@pytest.mark.parametrize(
    "damage",
    [
        {"curve": None},
        {"method": "ridge"},
        {"curve": {"formula": "y ~ a * x", "parameters": [{"name": "a", "value": 1.0}]}},
        {"curve": {"formula": "y ~ x", "parameters": []}},
        {"columns": []},
    ],
)
def test_a_damaged_curve_is_refused(damage):
    with pytest.raises(BetahatError):
        betahat.predict(model=exported(betahat.nonlinear(TABLE, **CURVE, export=True)) | damage, new_data={"x": 2})


def test_a_reading_above_the_plateau_has_no_solution():
    top, half = (each.estimate for each in betahat.nonlinear(TABLE, **CURVE).coefficients)
    found = betahat.calibrate(TABLE, **CURVE, variable="x", observed=[14, 1.1 * top, 9 * top]).estimates
    assert found[0].estimate == pytest.approx(14 * half / (top - 14))
    assert [each.status for each in found[1:]] == ["no_solution"] * 2


def test_a_model_holds_no_text_that_its_formula_only_tests():
    table = TABLE.assign(email=[f"{row}@example.org" if row % 2 else None for row in TABLE.t])
    assert "example.org" not in betahat.fit(table, "y ~ x + is.na(email)", export=True).render("json")


def test_the_response_is_found_in_any_case_and_a_bad_one_fails_no_prediction():
    found = betahat.predict(TABLE, "log(y) ~ x", new_data={"x": [2, 2, 2], "Y": [99, -1, "lost"]})
    assert (found.predictions.outside, found.predictions.status) == (["above", None, None], ["ok"] * 3)
    assert "column_matched" in codes(found)
