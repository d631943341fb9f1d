import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from tests.made_up import columns, notices, staff

FORMULA = "y ~ x + z + g"
MEASURES = ("leverage", "standardized_residual", "studentized_residual", "cooks_distance", "dffits", "covratio")


def by_refitting(design, response):
    """Each measure from its definition, leaving out one row at a time."""
    n, k = design.shape
    inverse, estimates = np.linalg.inv(design.T @ design), np.linalg.lstsq(design, response)[0]
    residuals = response - design @ estimates
    mse, found = residuals @ residuals / (n - k), []
    for row, x in enumerate(design):
        rest, rest_response = np.delete(design, row, axis=0), np.delete(response, row)
        without, (sse,), *_ = np.linalg.lstsq(rest, rest_response)
        variance, rest_inverse = sse / (n - k - 1), np.linalg.inv(rest.T @ rest)
        change, error, leverage = estimates - without, response[row] - x @ without, x @ inverse @ x
        found.append(
            {
                "leverage": leverage,
                "standardized_residual": residuals[row] / np.sqrt(mse * (1 - leverage)),
                "studentized_residual": error / np.sqrt(variance * (1 + x @ rest_inverse @ x)),
                "cooks_distance": np.sum((design @ change) ** 2) / (k * mse),
                "dffits": x @ change / np.sqrt(variance * leverage),
                "covratio": np.linalg.det(variance * rest_inverse) / np.linalg.det(mse * inverse),
                "dfbetas": change / np.sqrt(variance * inverse.diagonal()),
                "error": error,
            }
        )
    return {name: np.array([each[name] for each in found]) for name in found[0]}


@pytest.mark.parametrize(
    "fields",
    [{}, {"weights": "w"}, {"errors": "ar1", "time": "t"}, {"errors": "ar1", "time": "t", "weights": "w"}],
    ids=str,
)
@pytest.mark.parametrize("intercept", [True, False])
def test_influence_is_that_of_real_refits(analyse, fields, intercept):
    table = staff(n=40)
    body = {"data": columns(table), "formula": f"y ~ {int(intercept)} + x + z + offset(log(x))", **fields}
    result, fit = analyse("diagnostics", observations="all", **body), analyse("fit", **body)
    order = np.argsort(table.t.to_numpy()) if "time" in fields else np.arange(40)
    raw = np.column_stack([np.ones(40), table.x, table.z, table.y - np.log(table.x)])[:, 1 - intercept :]
    both = (raw * np.sqrt(table.w.to_numpy()[:, None] if "weights" in fields else 1))[order]
    rho = fit["fit"]["rho"] or 0
    both = np.vstack([both[:1] * np.sqrt(1 - rho**2), both[1:] - rho * both[:-1]])
    expected, got = by_refitting(both[:, :-1], both[:, -1]), result["observations"]

    assert got["row"] == list(range(40))
    for name in MEASURES:
        assert_allclose(np.array(got[name])[order], expected[name], rtol=1e-7, err_msg=name)
    assert_allclose(np.array(list(got["dfbetas"].values())).T[order], expected["dfbetas"], rtol=1e-7, atol=1e-11)
    assert result["press"] == pytest.approx(np.sum(expected["error"] ** 2), rel=1e-9)
    fitted = raw[:, :-1] @ [each["estimate"] for each in fit["coefficients"]] + np.log(table.x)
    assert_allclose(got["fitted"], fitted, rtol=1e-10)
    assert_allclose(got["residual"], table.y - fitted, atol=1e-10)


def test_a_row_with_a_frequency_weight_has_the_figures_of_one_of_its_copies(analyse):
    table = staff()
    repeated = table.loc[table.index.repeat(table["count"])]
    body = {"formula": FORMULA, "observations": "all"}
    counted = analyse("diagnostics", data=columns(table), weights="count", weight_kind="frequency", **body)
    plain = analyse("diagnostics", data=columns(repeated), **body)
    for name in ("fitted", "residual", *MEASURES):
        assert_allclose(np.repeat(counted["observations"][name], table["count"]), plain["observations"][name], 1e-8)
    for name, changes in counted["observations"]["dfbetas"].items():
        assert_allclose(np.repeat(changes, table["count"]), plain["observations"]["dfbetas"][name], atol=1e-11)
    assert counted["press"] == pytest.approx(plain["press"])
    assert counted["thresholds"] == pytest.approx(plain["thresholds"])


@pytest.mark.parametrize("wild", [1e7, 1e12, 9.99e20])
def test_a_wild_value_keeps_the_digits_of_its_studentized_residual(analyse, wild):
    table = staff()
    table.loc[7, "y"] = wild
    result = analyse("diagnostics", data=columns(table), formula=FORMULA)
    others = smf.ols(FORMULA, table.drop(7)).fit().get_prediction(table.loc[[7]])
    assert result["observations"]["row"][0] == 7
    expected = (wild - others.predicted_mean[0]) / others.se_obs[0]
    assert result["observations"]["studentized_residual"][0] == pytest.approx(expected, rel=1e-9)


def test_flagged_rows_are_those_past_a_threshold_worst_first(analyse):
    table = staff(n=9000)
    table["y"] += np.random.default_rng(1).standard_t(5, 9000)
    table.loc[8000, ["x", "y"]] = 90, -50
    table.loc[3, "z"] = np.nan
    body = {"data": columns(table.astype(object).where(table.notna(), None)), "formula": "y ~ x + z + C(site)"}
    whole, flagged = analyse("diagnostics", observations="all", **body), analyse("diagnostics", **body)
    dfbetas = np.array(list(whole["observations"].pop("dfbetas").values()))
    rows = pd.DataFrame(whole["observations"]).set_index("row")
    assert 3 not in rows.index
    sizes = rows.assign(dfbetas=np.abs(dfbetas).max(axis=0), covratio=rows.covratio - 1)
    for name, threshold in whole["thresholds"].items():
        assert [name in flags for flags in rows["flags"]] == (sizes[name].abs() > threshold).tolist()
    worst = rows[rows["flags"].map(bool)].sort_values("cooks_distance", ascending=False)
    assert flagged["flagged"] == len(worst) > 100
    assert flagged["observations"]["row"] == worst.index[:100].tolist()
    assert set(flagged["observations"]["flags"][0]) == set(whole["thresholds"])
    listed = rows.index.get_indexer(worst.index[:100])
    assert_allclose(list(flagged["observations"]["dfbetas"].values()), dfbetas[:, listed], atol=1e-12)
    assert "observations_cut" in notices(flagged)
    assert analyse("diagnostics", observations="none", **body)["observations"] is None


def test_a_row_of_leverage_one_has_nulls_and_harms_no_other(analyse):
    table = staff()
    table.loc[4, "g"] = "only"
    result = analyse("diagnostics", data=columns(table), formula=FORMULA, observations="all")
    without = analyse("diagnostics", data=columns(table.drop(4)), formula=FORMULA, observations="all")["observations"]
    got = result["observations"]
    assert [got[name][4] for name in MEASURES] == [1, None, None, None, None, None]
    assert (got["flags"][4], got["dfbetas"]["x"][4], result["press"]) == (["leverage"], None, None)
    assert "row 4" in notices(result)["leverage_one"]
    assert np.delete(got["studentized_residual"], 4).tolist() == pytest.approx(without["studentized_residual"])


def test_an_aliased_column_has_no_dfbetas_and_changes_nothing_else(analyse):
    body = {"data": columns(staff()), "observations": "all"}
    aliased = analyse("diagnostics", formula="y ~ x + I(2*x + 1) + z", **body)["observations"]
    plain = analyse("diagnostics", formula="y ~ x + z", **body)["observations"]
    assert set(aliased["dfbetas"]["I(2 * x + 1)"]) == {None}
    assert aliased["dfbetas"]["z"] == pytest.approx(plain["dfbetas"]["z"])
    assert aliased["cooks_distance"] == pytest.approx(plain["cooks_distance"])


def test_an_exact_fit_has_leverages_but_no_noise(analyse):
    x = np.linspace(0.1, 2.3, 12)
    result = analyse("diagnostics", data=columns({"x": x, "y": 0.3 * x + 0.7}), formula="y ~ x", observations="all")
    got = result["observations"]
    assert sum(got["leverage"]) == pytest.approx(2)
    assert set(got["residual"]) == {0}
    assert {value for name in MEASURES[1:] for value in got[name]} == {None}
    assert (result["press"], result["findings"]) == (0, [])
    assert all(test["p_value"] is None and "exactly" in test["reason"] for test in result["tests"])


def test_a_row_without_which_the_fit_is_exact_is_flagged_and_null(analyse):
    x = np.linspace(0.1, 2.3, 12)
    result = analyse("diagnostics", data=columns({"x": x, "y": 0.3 * x + (x == x[5])}), formula="y ~ x")
    got = result["observations"]
    assert (got["row"][0], got["studentized_residual"][0]) == (5, None)
    assert "studentized_residual" in got["flags"][0]
    assert "row 5" in notices(result)["exact_without_row"]
    assert result["findings"][0]["assumption"] == "outliers"


def test_one_residual_df_leaves_nothing_to_studentize_by(analyse):
    result = analyse("diagnostics", data={"x": [1, 2, 4], "y": [1, 3, 2]}, formula="y ~ x", observations="all")
    assert np.abs(result["observations"]["standardized_residual"]) == pytest.approx(1)
    assert result["observations"]["studentized_residual"] == [None] * 3
    assert "one_residual_df" in notices(result)


def test_observations_come_as_csv_and_arrow(client, analyse):
    body = {"data": columns(staff()), "formula": FORMULA, "observations": "all"}
    expected = analyse("diagnostics", **body)["observations"]
    text = client.post("/v1/diagnostics", json=body, headers={"accept": "text/csv"}).text
    stream = client.post("/v1/diagnostics", json=body, headers={"accept": "application/vnd.apache.arrow.stream"})
    for table in (
        pd.read_csv(io.StringIO(text), keep_default_na=False),
        pa.ipc.open_stream(stream.content).read_pandas(),
    ):
        assert table["dfbetas_g[b]"].tolist() == expected["dfbetas"]["g[b]"]
        assert table["dffits"].tolist() == expected["dffits"]
        assert [flags.split() for flags in table["flags"]] == expected["flags"]
    refused = client.post("/v1/diagnostics", json=body | {"observations": "none"}, headers={"accept": "text/csv"})
    assert refused.json()["code"] == "invalid_request"


def test_too_many_observations_are_refused(client_with):
    body = {"data": columns(staff()), "formula": FORMULA, "observations": "all"}
    assert client_with(max_result_cells=500).post("/v1/diagnostics", json=body).json()["code"] == "too_large"


def test_a_summary_has_no_rows(error_of):
    summary = {"n": 20, "columns": ["y", "x"], "means": [0, 0], "covariance": [[2, 1], [1, 2]]}
    assert error_of("diagnostics", summary=summary, formula="y ~ x")["code"] == "needs_rows"
