import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.signal import lfilter

import betahat

AR1 = {"errors": "ar1", "time": "t"}


def series(seed, n, rho=0.8):
    rng = np.random.default_rng(seed)
    x, errors = rng.normal(size=n), lfilter([1], [1, -rho], rng.normal(size=n + 100))[100:]
    return pd.DataFrame({"t": np.arange(n), "x": x, "w": rng.uniform(0.5, 2, n), "y": 5 + x + errors})


def codes(result):
    return [notice.code for notice in result.notices]


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_forecast_is_the_best_linear_unbiased_predictor(weights):
    """Goldberger's predictor and its variance, from the dense covariance matrix of all the errors."""
    table = series(0, 60)
    old, new = table[:50], table.iloc[[50, 51, 59]]
    fit = betahat.fit(old, "y ~ x", weights=weights, **AR1).fit
    spreads = table.w.to_numpy() ** -0.5 if weights else np.ones(60)
    omega = fit.rho ** np.abs(np.subtract.outer(range(60), range(60))) * np.outer(spreads, spreads) / (1 - fit.rho**2)
    design, precision, across = np.c_[np.ones(60), table.x], np.linalg.inv(omega[:50, :50]), omega[new.index, :50]
    bread = np.linalg.inv(design[:50].T @ precision @ design[:50])
    z = design[new.index] - across @ precision @ design[:50]
    estimate = z @ bread @ design[:50].T @ precision @ old.y.to_numpy() + across @ precision @ old.y.to_numpy()
    variance = fit.mse * np.diag(z @ bread @ z.T)
    unexplained = fit.mse * (omega[new.index, new.index] - np.diag(across @ precision @ across.T))

    found = betahat.predict(old, "y ~ x", weights=weights, new_data=new, **AR1).predictions
    assert found.estimate == pytest.approx(estimate)
    assert found.std_error == pytest.approx(np.sqrt(variance))
    assert found.pi_high == pytest.approx(estimate + stats.t.isf(0.025, 48) * np.sqrt(variance + unexplained))


def test_one_step_intervals_cover_at_about_the_ideal_width():
    covered, widths = [], []
    for seed in range(400):
        table = series(seed, 101, rho=0.9)
        found = betahat.predict(table[:100], "y ~ x + t", new_data=table[100:], **AR1).predictions
        covered.append(found.pi_low[0] < table.y[100] < found.pi_high[0])
        widths.append((found.pi_high[0] - found.pi_low[0]) / (2 * stats.norm.isf(0.025)))
    assert 0.925 <= np.mean(covered) <= 0.975
    assert np.mean(widths) <= 1.08


MONTHS = pd.date_range(end="2024-10-01", periods=60, freq="MS")
QUARTERS = pd.period_range(end="2026Q2", periods=60, freq="Q")


@pytest.mark.parametrize(
    "times",
    [
        pd.bdate_range(end="2024-04-05", periods=60).strftime("%Y-%m-%d"),
        pd.bdate_range(end="2024-04-05", periods=60, tz="Europe/Berlin").strftime("%Y-%m-%dT%H:%M%z"),
        pd.date_range(end="2024-03-31 12:00", periods=60, freq="h", tz="Europe/Berlin").strftime("%Y-%m-%dT%H:%M%z"),
        pd.date_range(end="2024-04-05", periods=60, freq="W").strftime("%Y-%m-%d"),
        pd.date_range(end="2024-11-30", periods=60, freq="ME").strftime("%Y-%m-%d"),
        *(MONTHS.strftime(spelling) for spelling in ("%Y-%m", "%Y%m", "%m.%Y", "%m/%Y", "%b %Y", "%YM%m")),
        MONTHS.strftime("%m.%Y").astype(float),
        MONTHS.strftime("%Y%m").astype(int),
        QUARTERS.strftime("%YQ%q"),
        np.round(2000 + np.arange(60) / 12, 3),
    ],
    ids=lambda times: str(times[0]),
)
def test_steps_count_the_series_own_periods(times):
    numbered = series(1, 60)
    expected = betahat.predict(numbered[:50], "y ~ x", new_data=numbered[48:], **AR1).predictions
    table = numbered.assign(t=times)
    fit = betahat.fit(table[:50].sample(frac=1, random_state=0), "y ~ x", export=True, **AR1)
    found = betahat.predict(model=fit.to_dict()["model"], new_data=table[48:]).predictions
    assert "time_gaps" not in codes(fit)
    assert found.pi_high == pytest.approx(expected.pi_high)
    assert "time_gaps" in codes(betahat.fit(table.drop(index=20), "y ~ x", **AR1))


def test_a_row_without_a_readable_time_gets_no_carry_and_a_notice():
    table = series(1, 60).assign(t=MONTHS.strftime("%Y-%m"))
    new = {"x": [0] * 4, "t": ["2020-01", "soon", None, "2024-11"]}
    found = betahat.predict(table, "y ~ x", new_data=new, **AR1)
    past, unreadable, missing, following = found.predictions.estimate
    assert past == unreadable == missing != following
    assert "time_missing" in codes(found)


def test_text_that_is_no_period_is_named():
    table = series(1, 60).assign(t=[*MONTHS.strftime("%Y-%m")[:59], "2024-13"])
    with pytest.raises(betahat.BetahatError, match="'2024-13' in row 59"):
        betahat.fit(table, "y ~ x", **AR1)


@pytest.mark.parametrize("spelling", ["%Y-%m", "%Y%m", "%Y-%m-15"])
def test_yearmon_is_an_even_trend_in_years_for_months_however_written(spelling):
    table = series(1, 40).assign(month=pd.date_range("2020-03", periods=40, freq="MS").strftime(spelling))
    fit, counted = betahat.fit(table, "y ~ yearmon(month)"), betahat.fit(table, "y ~ I(2020 + (t + 2) / 12)")
    assert [each.estimate for each in fit.coefficients] == pytest.approx([c.estimate for c in counted.coefficients])
    assert "ach year later in month" in betahat.report(table, "y ~ yearmon(month)").render("text")
