"""The analyses that follow from absorbed effects, against the same on dummies. All the data are made up."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import betahat
from betahat.analyses.registry import ANALYSES
from betahat.errors import InvalidFormula, InvalidRequest
from tests.made_up import assert_same_figures, both, panel

DOCS = Path(__file__).parents[2] / "docs"
SAVED = Path(__file__).parent / "saved_models/v2_absorbed_effects.json"
WEIGHTS = [{}, {"weights": "w"}, {"weights": "count", "weight_kind": "frequency"}]
FIGURES = ("estimate", "std_error", "ci_low", "pi_high")


def codes(result):
    return {each.code for each in result.notices}


def through_json(fit):
    return json.loads(fit.render("json"))["model"]


@pytest.mark.parametrize("sets", [("unit",), ("region", "year", "unit", "firm")])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_predictions_and_their_intervals_are_those_of_the_dummies(sets, weights):
    new = panel(seed=1).assign(region=lambda rows: rows.unit % 12)
    found, truth = both(betahat.predict, sets=sets, new_data=new, **weights)
    exported = through_json(betahat.fit(panel(), found.formula, export=True, **weights))
    for answer in (found, betahat.predict(model=exported, new_data=new)):
        assert answer.formula == found.formula
        assert_same_figures([answer.predictions], [truth.predictions], *FIGURES)


@pytest.mark.parametrize("covariance", ["classical", "HC1"])
def test_a_row_that_the_fit_does_not_determine_has_a_status(covariance):
    data = panel().assign(firm=lambda rows: rows.firm % 3 + 3 * (rows.unit >= 15), trait=lambda rows: rows.unit**0.5)
    data["store"] = "s" + data.unit.astype(str)
    new = {
        "x": [0.5] * 6,
        "store": ["s4", "s4", "s4", "new", None, "s4"],
        "trait": [2, 2, 3, 2, 2, 2],
        "firm": [1, 4, 1, 1, 1, 1],
        "year": [2011.0, 2011, 2011, 2011, 2011, 1999],
    }
    formula = "y ~ trait + x | store + firm + I(firm > 2):year"
    found = betahat.predict(data, formula, new_data=new, covariance=covariance)
    assert found.predictions.status == ["ok", *["not_estimable"] * 2, "unknown_level", "missing", "unknown_level"]
    truth = betahat.predict(data, "y ~ x + store + C(firm) + I(firm > 2):C(year)", new_data=new)
    assert found.predictions.estimate[0] == pytest.approx(truth.predictions.estimate[0], rel=1e-10)
    assert np.isnan(found.predictions.ci_low[0]) == ("no_intervals" in codes(found)) == (covariance == "HC1")
    exported = through_json(betahat.fit(data, formula, export=True, covariance=covariance))
    assert betahat.predict(model=exported, new_data=new).to_dict() == found.to_dict()


def test_a_model_with_damaged_effects_is_refused():
    saved = json.loads(SAVED.read_text())
    saved["model"]["absorbed"]["sets"][0]["effects"][0].pop()
    with pytest.raises(InvalidRequest, match="damaged"):
        betahat.predict(model=saved["model"], new_data=saved["new_data"])


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("outlier", [0, 1e7])
def test_influence_is_that_of_the_dummies(weights, outlier):
    data = panel()
    data.loc[5, ["y", "count"]] = data.y[5] + outlier, 1
    found, truth = both(betahat.diagnostics, sets=("unit", "year", "firm"), data=data, observations="all", **weights)
    figures = ("fitted", "leverage", "studentized_residual", "cooks_distance", "dffits", "covratio")
    assert_same_figures([found.observations], [truth.observations], *figures, rel=1e-7)
    assert list(found.observations.dfbetas) == ["x", "z", "g[b]", "g[c]"]
    assert found.observations.dfbetas["x"] == pytest.approx(truth.observations.dfbetas["x"], rel=1e-7)
    assert (found.press, found.thresholds) == (pytest.approx(truth.press), truth.thresholds)


@pytest.mark.parametrize("plot", ["residuals", "qq", "scale_location", "observed_fitted", "leverage", "cooks"])
def test_plots_of_the_rows_are_those_of_the_dummies(plot):
    found, truth = both(getattr(betahat.plots, plot))
    pd.testing.assert_frame_equal(*(pd.DataFrame(each.spec["data"]["values"]) for each in (found, truth)))


def test_what_needs_leverages_says_so_where_the_levels_are_too_many(client_with):
    client = client_with(max_design_columns=5)
    body = {"data": panel().to_dict("list"), "formula": "y ~ x | unit + year"}
    for path, fields in (
        ("fit", {"covariance": "HC3"}),
        ("fit", {"covariance": "CR3", "cluster": "g"}),
        ("diagnostics", {}),
    ):
        refused = client.post(f"/v1/{path}", json=body | fields)
        assert (refused.status_code, "HC1 and CR1" in refused.json()["detail"]) == (413, True)
    assert client.post("/v1/plots/residuals", json=body).status_code == 200
    assert "average_leverage" in client.post("/v1/plots/qq", json=body).text


@pytest.mark.parametrize("covariance", [{}, {"covariance": "HC3"}, {"covariance": "CR2", "cluster": "unit"}])
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("over", [None, "firm"])
def test_means_and_slopes_are_those_of_the_dummies(covariance, weights, over):
    fields = {"terms": "x * g + I(x^2) + z", "over": over, **covariance, **weights}
    means, truth = both(betahat.means, variable="g", at={"z": [0, 1]}, **fields)
    assert_same_figures(means.contrasts, truth.contrasts, "estimate", "std_error", "p_value")
    has_errors = over is None and "cluster" not in covariance and weights != WEIGHTS[1]
    assert_same_figures(means.means, truth.means, "estimate", *["std_error"] * has_errors)
    assert np.isnan(means.means[0].std_error) == ("no_intervals" in codes(means)) == (not has_errors)
    slopes, truth = both(betahat.slopes, variable="x", **fields)
    assert_same_figures(slopes.slopes + slopes.contrasts, truth.slopes + truth.contrasts, "estimate", "std_error")


def test_a_column_that_decides_the_effects_cannot_be_varied():
    with pytest.raises(InvalidRequest, match="decides the absorbed effects"):
        betahat.slopes(panel(), "y ~ x * year | unit + year", variable="year")
    with pytest.raises(InvalidRequest, match="decides the absorbed effects"):
        betahat.means(panel(), "y ~ g + g:year | unit + year", variable="g", at={"year": [2011]})


def test_models_with_different_effects_are_compared_as_their_dummies_are():
    sides = ["x", "x | region", "x | unit", "x + z | unit", "x + z | unit + year", "x | firm"]
    found = betahat.compare(panel(), [f"y ~ {side}" for side in sides])
    dummies = ["x", "x + C(region)", "x + C(unit)", "x + z + C(unit)", "x + z + C(unit) + C(year)", "x + C(firm)"]
    truth = betahat.compare(panel(), [f"y ~ {side}" for side in dummies])
    assert_same_figures(found.models, truth.models, "rank", "r_squared", "press", "aic")
    assert_same_figures(found.tests[:-1], truth.tests[:-1], "f", "df", "df_residual", "p_value", "ss", "larger")
    assert found.tests[-1] is None
    (line,) = (line for line in str(found).splitlines() if line.startswith("unit effects"))
    assert line.split()[2:] == ["No", "No", "Yes", "Yes", "Yes", "No"]
    robust = betahat.compare(panel(), ["y ~ x | unit", "y ~ x | unit + year"], covariance="HC1")
    assert (robust.tests, codes(robust)) == ([None], {"not_nested"})


@pytest.mark.parametrize(
    "terms", ["C(since, ref = -1)", "treated * C(since_2012, ref = -1)", "treated:C(since_2012, ref = -1)"]
)
def test_an_event_study_is_drawn_in_time_order_with_its_reference(terms):
    data = panel(years=14).assign(treated=lambda rows: rows.unit % 2, since_2012=lambda rows: rows.year - 2012)
    data["since"] = np.where(data.treated, data.since_2012, -1)
    truth = betahat.fit(data, "y ~ C(since, ref = -1) + x + C(unit) + C(year)").coefficients[1:]
    expected = {each.name.partition("[")[2][:-1]: each for each in truth if "since" in each.name}
    fit = betahat.fit(data, f"y ~ {terms} + x | unit + year")
    assert [each.estimate for each in fit.coefficients if each.name.endswith("[3]")][-1] == pytest.approx(
        expected["3"].estimate
    )
    term = terms.replace(" * ", ":")
    plot = betahat.plots.coefficients(data, f"y ~ {terms} + x | unit + year", term=term)
    values = plot.spec["data"]["values"]
    assert [row["period"] for row in values] == [str(period) for period in range(-2, 12)]
    reference = values.pop(1)
    assert (reference["estimate"], reference["ci_low"], reference["name"][-4:]) == (0, None, "[-1]")
    for row in values:
        own = expected[row["period"]]
        assert (row["estimate"], row["ci_low"]) == pytest.approx((own.estimate, own.ci_low))


def test_the_manual_quotes_the_table_of_its_difference_in_differences():
    page = (DOCS / "panels.md").read_text()
    formulas = re.findall(r"^  '(log.*)'", page, re.MULTILINE)
    table = str(betahat.compare(DOCS / "stores.csv", formulas, covariance="CR1", cluster="store"))
    example = page.split("\n## ")[1]
    quoted = re.findall(r"-?0\.\d+", example)
    assert len(quoted) == 10
    assert all(figure in table for figure in quoted)


def test_a_factor_too_wide_for_the_design_is_pointed_to_the_bar(refusal, analyse):
    rows = np.arange(9000)
    data = {"y": np.sin(rows), "x": np.cos(rows**2), "unit": rows // 3, "year": rows % 3}
    data = {name: values.tolist() for name, values in data.items()}
    problem = refusal("fit", data=data, formula="y ~ x + C(unit) + C(year)")
    suggested = problem["detail"].rpartition(": ")[2]
    assert (problem["status"], suggested) == (413, "y ~ x + C(year) | unit")
    assert analyse("fit", data=data, formula=suggested)["absorbed"] == [{"name": "unit", "levels": 3000}]
    assert "|" not in refusal("fit", data=data, formula="y ~ x * C(unit)")["detail"]


@pytest.mark.parametrize("name", [name for name, each in ANALYSES.items() if not each.request_type.absorbs])
def test_an_analysis_that_has_not_opted_in_refuses_absorbed_effects(name):
    analysis = ANALYSES[name]
    fields = dict(analysis.request_type.example)
    field = analysis.formula_field
    fields[field] = f"{fields[field]} | rooms" if field == "formula" else [f"{each} | rooms" for each in fields[field]]
    with pytest.raises(InvalidFormula, match="absorb"):
        analysis(**fields)
