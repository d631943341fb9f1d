import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import betahat
from betahat.errors import InvalidRequest, UnknownTerm
from tests.made_up import staff

BANDS = {"estimate": "mean", "ci_low": "mean_ci_lower", "ci_high": "mean_ci_upper", "pi_low": "obs_ci_lower"}


def layers(plot, mark):
    return [pd.DataFrame(each["data"]["values"]) for each in plot.spec["layer"] if each["mark"]["type"] == mark]


def points(plot):
    return pd.DataFrame(plot.spec["data"]["values"]).set_index("row").sort_index()


def positive():
    return staff().assign(y=lambda rows: rows.y - rows.y.min() + 30)


def monthly(n=48):
    random, months = np.random.default_rng(3), pd.date_range("2020-01-01", periods=n, freq="MS")
    table = pd.DataFrame({"when": months.strftime("%Y-%m-%d"), "ads": random.normal(size=n)})
    return table.assign(y=50 + 3 * table.ads + random.normal(size=n).cumsum())


@pytest.mark.parametrize(
    ("ours", "theirs", "undo"),
    [("y", "y", lambda v: v), ("log(y + 1)", "np.log1p(y)", np.expm1), ("sqrt(y)", "np.sqrt(y)", np.square)],
)
def test_the_curve_and_bands_are_in_the_responses_own_units(ours, theirs, undo):
    table = positive()
    plot = betahat.plots.fit(table, f"{ours} ~ poly(x, 2) * g + z", term="poly(x, 2)", by="g", confidence_level=0.9)
    (curve,) = layers(plot, "line")
    held = np.quantile(table.z, 0.5, method="inverted_cdf")
    fitted = smf.ols(f"{theirs} ~ (x + I(x**2)) * g + z", table).fit()
    expected = fitted.get_prediction(curve.assign(g=curve.group, z=held)).summary_frame(alpha=0.1)
    for name, column in BANDS.items():
        assert_allclose(curve[name], undo(expected[column]), rtol=1e-8)
    assert_allclose(points(plot).observed, table.y)
    assert_allclose(curve.groupby("group").x.max(), table.groupby("g").x.max())


def test_adjusted_points_are_residuals_about_the_curve():
    table = staff()
    fitted, held = smf.ols("y ~ x + z", table).fit(), np.quantile(table.z, 0.5, method="inverted_cdf")
    drawn = points(betahat.plots.fit(table, "y ~ x + z", points="adjusted"))
    assert_allclose(drawn.observed, table.y - fitted.params.z * (table.z - held))


def test_a_factor_has_intervals():
    table = staff()
    (means,) = layers(betahat.plots.fit(table, "y ~ g"), "point")
    assert_allclose(means.estimate, table.groupby("g").y.mean()[means.x])


@pytest.mark.parametrize("weights", ["w", "1/x^2"])
def test_the_prediction_band_follows_weights_that_go_with_x(weights):
    x = np.repeat([1.0, 2, 5, 10], 3)
    table = pd.DataFrame({"x": x, "w": x**-2, "y": x * np.random.default_rng(0).normal(3, 0.1, 12)})
    (curve,) = layers(betahat.plots.fit(table, "y ~ x", weights=weights), "line")
    expected = smf.wls("y ~ x", table, weights=table.w).fit().get_prediction(curve, weights=curve.x**-2)
    assert_allclose(curve.pi_high, expected.summary_frame().obs_ci_upper)


@pytest.mark.parametrize(("formula", "errors"), [("y ~ ads", "ar1"), ("y ~ ads + lag(ads, 1)", "independent")])
@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%Y-%m", "%Y%m"])
def test_a_forecast_goes_on_from_the_series(formula, errors, spelling):
    dates = monthly().when
    table = monthly().assign(when=pd.to_datetime(dates).dt.strftime(spelling))
    past, fields = table[:40].to_csv(index=False).encode(), {"time": "when", "errors": errors}
    fields["new_data"] = table[40:].drop(columns="y").to_csv(index=False).encode()
    plot = betahat.plots.fit(past, formula, **fields)
    fitted, ahead = layers(plot, "line")
    assert ahead.x.tolist() == dates[40:].tolist()
    assert plot.spec["layer"][0]["encoding"]["x"]["type"] == "temporal"
    assert_allclose(ahead.pi_low, betahat.predict(past, formula, **fields).predictions.pi_low)
    del fields["new_data"]
    assert_allclose(
        fitted.estimate, betahat.diagnostics(past, formula, observations="all", **fields).observations.fitted
    )


@pytest.mark.parametrize(
    ("fields", "error", "cause"),
    [
        ({"term": "z"}, InvalidRequest, "does not use 'z'"),
        ({"term": "nothing"}, UnknownTerm, "nothing"),
        ({"term": "x:g"}, InvalidRequest, "no one axis"),
        ({"term": "x", "by": "x"}, InvalidRequest, "different"),
    ],
)
def test_a_plot_that_cannot_be_drawn_says_why(fields, error, cause):
    with pytest.raises(error, match=cause):
        betahat.plots.fit(staff(), "y ~ x * g", **fields)


def test_dffits_are_those_of_statsmodels():
    expected = smf.ols("y ~ x + g", staff()).fit().get_influence().dffits[0]
    assert_allclose(points(betahat.plots.dffits(staff(), "y ~ x + g")).dffits, expected)


def test_residuals_against_a_column_outside_the_model():
    table = monthly()
    table.loc[5, "when"] = None
    plot = betahat.plots.residuals(table, "y ~ ads", term="when")
    assert points(plot).value.tolist() == table.when.dropna().tolist()
    assert_allclose(points(plot).residual, smf.ols("y ~ ads", table).fit().resid.drop(5))
    assert "1 row is left out for want of a value of when." in plot.spec["title"]["subtitle"]


def test_slopes_against_a_date():
    plot = betahat.plots.slopes(monthly(), "y ~ ads * when", variable="ads")
    assert plot.spec["data"]["values"][0]["value"].startswith("2020-01-01")
    assert plot.render("svg").count(b">2022<") == 1


def test_a_plot_is_saved_by_the_ending_of_its_name(tmp_path):
    plot = betahat.plots.fit(staff(), "y ~ x")
    plot.save(tmp_path / "fit.png")
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert plot._repr_mimebundle_()["image/svg+xml"].startswith("<svg")
    with pytest.raises(InvalidRequest, match="'svg'"):
        plot.save(tmp_path / "fit.jpg")


@pytest.mark.parametrize("spacing", ["h", "D"])
def test_times_with_a_zone_are_predicted_as_they_are_and_shown_by_their_clock(spacing):
    table = monthly().assign(when=pd.date_range("2024-03-30", periods=48, freq=spacing, tz="Europe/Berlin"))
    (curve,) = layers(betahat.plots.fit(table, "y ~ when"), "line")
    assert curve.x[0].removesuffix("T00:00:00.000Z") == "2024-03-30"
    fitted = smf.ols("y ~ t", table.assign(t=(table.when - table.when[0]).dt.total_seconds())).fit()
    assert_allclose(curve.estimate, fitted.fittedvalues, rtol=1e-8)
    assert "later in when" in betahat.report(table, "y ~ when").statements[0].sentences[0]
