import json
from pathlib import Path

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import stats

from tests.made_up import columns, figures, notices, staff

TABLE = staff().assign(
    flag=lambda table: table.site > 5, day=lambda table: [str(np.datetime64("2024-01-01") + 7 * k) for k in table.t]
)
DATA, NEW = columns(TABLE), columns(TABLE[:4])


def test_intervals_agree_with_statsmodels(analyse):
    theirs = smf.ols("y ~ x * g + np.log(w)", TABLE).fit().get_prediction(TABLE[:4]).summary_frame(alpha=0.1)
    ours = analyse("predict", data=DATA, formula="y ~ x * g + log(w)", new_data=NEW, confidence_level=0.9)[
        "predictions"
    ]
    assert ours.pop("status") == ["ok"] * 4
    assert np.transpose(list(ours.values())[:6]) == pytest.approx(theirs.to_numpy())


@pytest.mark.parametrize(
    ("simultaneous", "for_mean", "for_case"),
    [
        ("bonferroni", stats.t.isf(0.025 / 4, 87), stats.t.isf(0.025 / 4, 87)),
        ("scheffe", np.sqrt(3 * stats.f.isf(0.05, 3, 87)), np.sqrt(4 * stats.f.isf(0.05, 4, 87))),
    ],
)
def test_simultaneous_intervals_count_only_the_rows_predicted(analyse, simultaneous, for_mean, for_case):
    theirs = smf.ols("y ~ x + z", TABLE).fit().get_prediction(TABLE[:4])
    new = {"x": [*NEW["x"], None], "z": [*NEW["z"], 1]}
    ours = analyse("predict", data=DATA, formula="y ~ x + z", new_data=new, simultaneous=simultaneous)["predictions"]
    assert ours["ci_high"][:4] == pytest.approx(theirs.predicted_mean + for_mean * theirs.se_mean)
    assert ours["pi_high"][:4] == pytest.approx(theirs.predicted_mean + for_case * theirs.se_obs)


def test_each_row_has_its_own_status_and_shifts_no_other(analyse):
    table = TABLE.assign(total=TABLE.x + TABLE.z)
    good = {"x": 10, "z": 5, "total": 15, "w": 2, "g": "b"}
    changes = {
        "missing": [{"x": None}, {"g": None}, {"z": "NA"}],
        "unknown_level": [{"g": "d"}, {"g": 3}],
        "out_of_domain": [{"w": 0}, {"x": "ten"}, {"z": True}, {"x": [1]}, {"g": {"a": 1}}],
        "not_estimable": [{"total": 15.01}],
        "extrapolation": [{"w": 3.5}, {"w": 1e300}, {"x": 6.5, "z": 8.5, "total": 15}],
        "ok": [{}],
    }
    request = {"data": columns(table), "formula": "y ~ x + z + total + log(w) + g"}
    rows = [good | change for group in changes.values() for change in group]
    found = analyse("predict", **request, new_data=rows)["predictions"]
    assert found["status"] == [status for status, group in changes.items() for _ in group]
    assert [value is None for value in found["estimate"]] == [
        each not in ("ok", "extrapolation") for each in found["status"]
    ]
    alone = analyse("predict", **request, new_data=[good])["predictions"]
    assert {key: values[-1] for key, values in found.items()} == pytest.approx(
        {key: values[0] for key, values in alone.items()}
    )


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ poly(x, 3) + scale(z) * center(w)",
        "y ~ C(site) + flag + I(flag * x) + offset(z)",
        "y ~ day + month(day) + I(x > 10)",
    ],
)
def test_a_fitted_row_predicts_its_fitted_value_in_any_batch(analyse, formula):
    whole = analyse("predict", data=DATA, formula=formula, new_data=DATA)["predictions"]
    sse = analyse("fit", data=DATA, formula=formula)["fit"]["ss_error"]
    assert ((TABLE.y - whole["estimate"]) ** 2).sum() == pytest.approx(sse)
    assert set(whole["status"]) == {"ok"}
    one = analyse("predict", data=DATA, formula=formula, new_data=columns(TABLE[7:8]))["predictions"]
    assert one["estimate"] == pytest.approx(whole["estimate"][7:8])


@pytest.mark.parametrize(("function", "added"), [("log", 0), ("log10", 0), ("log1p", 1)])
def test_a_log_response_comes_back_on_its_own_scale(analyse, function, added):
    fit = smf.ols(f"np.log(y + {added}) ~ x", TABLE).fit()
    frame = np.exp(fit.get_prediction(TABLE[:4]).summary_frame())
    found = analyse("predict", data=DATA, formula=f"{function}(y) ~ x", new_data=NEW)["original_scale"]
    assert found["median"] == pytest.approx(frame["mean"].to_numpy() - added)
    assert found["mean"] == pytest.approx(frame["mean"].to_numpy() * np.exp(fit.resid).mean() - added)
    assert found["pi_high"] == pytest.approx(frame.obs_ci_upper.to_numpy() - added)


def test_a_weighted_fit_needs_the_new_weights_for_prediction_intervals(analyse):
    theirs = smf.wls("y ~ x", TABLE, weights=TABLE.w).fit().get_prediction(TABLE[:4], weights=TABLE.w[:4].to_numpy())
    request = {"data": DATA, "formula": "y ~ x", "weights": "w"}
    assert analyse("predict", **request, new_data=NEW)["predictions"]["pi_low"] == pytest.approx(
        theirs.conf_int(obs=True)[:, 0]
    )
    without = analyse("predict", **request, new_data={"x": NEW["x"]})
    assert (without["predictions"]["pi_low"], "weights_missing" in notices(without)) == ([None] * 4, True)


@pytest.mark.parametrize(
    "fields",
    [
        {"formula": "log(y) ~ poly(x, 2) * g + scale(z) + flag + quarter(day) + offset(w/100)"},
        {"formula": "y ~ 0 + g + x + I(2*x)", "covariance": "HC3", "weights": "w"},
        {
            "formula": "y ~ x + C(site)",
            "covariance": "CR2",
            "cluster": "h",
            "levels": {"site": list(range(11, -1, -1))},
        },
        {"formula": "y ~ x", "errors": "ar1", "time": "day"},
        {"formula": "I(2*x) ~ x"},
    ],
)
def test_an_exported_model_predicts_the_same_on_a_fresh_instance(post, client_with, fields):
    fitted = post("fit", data=DATA, export=True, **fields)
    expected = post("predict", data=DATA, new_data=NEW, **fields)
    found = client_with(cache_mb=0).post("/v1/predict", json={"model": fitted["model"], "new_data": NEW}).json()
    assert found == expected | {"dataset_id": None}
    assert fitted["dataset_id"] not in json.dumps(fitted["model"])


def test_an_exported_model_does_not_grow_with_the_rows(analyse):
    request = {"formula": "y ~ x + g", "covariance": "CR2", "cluster": "t", "export": True}
    sizes = [len(figures(analyse("fit", data=columns(staff(n=n)), **request)["model"])) for n in (60, 600)]
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(
    "saved", sorted((Path(__file__).parents[1] / "saved_models").glob("*.json")), ids=lambda path: path.stem
)
def test_models_saved_by_earlier_releases_still_predict(analyse, saved):
    """The files are fits of made-up data. They are never regenerated."""
    case = json.loads(saved.read_text())
    found = analyse("predict", model=case["model"], new_data=case["new_data"])
    assert found["predictions"]["status"] == case["expected"]["predictions"]["status"]
    assert figures({key: found[key] for key in case["expected"]}) == pytest.approx(figures(case["expected"]), rel=1e-12)
    is_old_series = case["model"]["format_version"] == 1 and case["model"]["series_end"] is not None
    assert ("conservative_interval" in notices(found)) == is_old_series


@pytest.mark.parametrize(
    "damage",
    [
        {"format_version": 3},
        {"series_end": {"rho": 0.5, "residual": 1.0, "coordinates": [1.0], "time": None, "step": 1.0}},
        {"format_version": "1"},
        {"shift": [0.0]},
        {"scale": [0.0] * 6},
        {"basis": {"hi": [], "lo": None}},
        {"basis": {"hi": [[1.0]], "lo": None}},
        {"terms": [[0], [7]]},
        {"terms": [[]]},
        {"learned": {}},
        {"allowances": [1.0]},
        {"covariance_root": [[1.0]]},
        {"columns": []},
        {"response": "y +"},
        {"variables": [{"expression": "eval(x)", "levels": None}, {"expression": "g", "levels": ["a", "b", "c"]}]},
        {"variables": [{"expression": "poly(x, 2)", "levels": None}, {"expression": "g", "levels": ["a", "a", "c"]}]},
        {"surprise": 1},
    ],
)
def test_a_damaged_model_is_refused(analyse, refusal, damage):
    model = analyse("fit", data=DATA, formula="y ~ poly(x, 2) + g", export=True)["model"]
    assert refusal("predict", model=model | damage, new_data=NEW)["status"] == 422


def test_a_model_takes_no_model_fields_and_needs_its_columns(analyse, error_of):
    model = analyse("fit", data=DATA, formula="y ~ x", export=True)["model"]
    assert "`covariance`" in error_of("predict", model=model, new_data=NEW, covariance="HC3")["detail"]
    assert error_of("predict", model=model, new_data={"w": [1]})["code"] == "unknown_column"
    assert "In `new_data`" in notices(analyse("predict", model=model, new_data={"X": [1]}))["column_matched"]
