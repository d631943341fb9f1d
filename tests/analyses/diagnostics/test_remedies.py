"""Following the remedies to the end must lead to a sound model."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import betahat

SLOPE = 0.5


def ar1(rng, shape, rho):
    return lfilter([1], [1, -rho], rng.normal(size=np.add(shape, (0,) * (np.size(shape) - 1) + (50,))))[..., 50:]


def panel(rng, units=30, visits=8, spread=1.0, rho=0.3):
    """`x` is given to whole units, which is where ignoring them does most harm."""
    unit, visit = np.divmod(np.arange(units * visits), visits)
    x, errors = (
        rng.normal(size=units)[unit],
        spread * rng.normal(size=units)[unit] + ar1(rng, (units, visits), rho).ravel(),
    )
    table = {"farm": unit // 10, "animal": [f"a{each}" for each in unit], "visit": visit, "x": x}
    return pd.DataFrame(table | {"y": SLOPE * x + 0.2 * visit + errors}), {"formula": "y ~ x + visit"}


def shuffled_panel(rng):
    table, fields = panel(rng)
    return table.sample(frac=1, random_state=0), fields


def monthly(rng, n=144, season=2.0, bend=0.0, rho=0.6):
    t, dates = np.arange(n), pd.date_range("2010-01-01", periods=n, freq="MS")
    wave = np.sin(np.pi * t / 6)
    x = ar1(rng, n, 0.6) + wave * bool(season)
    y = SLOPE * x + 0.05 * t + season * wave + bend * (2 * t / n - 1) ** 2 + ar1(rng, n, rho)
    table = pd.DataFrame({"date": dates.strftime("%Y-%m"), "year": dates.year, "t": t, "x": x, "y": y})
    return table, {"formula": "y ~ x + t", "time": "date"}


def bent_series(rng):
    return monthly(rng, season=0, bend=12)


def curve(rng, n=200, shape=np.square):
    z = rng.uniform(-2, 2, n)
    x = shape(z) + rng.normal(size=n)
    return pd.DataFrame({"x": x, "z": z, "y": SLOPE * x + shape(z) + rng.normal(size=n)}), {"formula": "y ~ x + z"}


def wave(rng):
    return curve(rng, shape=lambda z: 2 * np.sin(2.5 * z))


def fan(rng, n=200):
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": SLOPE * x + np.exp(0.6 * x) * rng.normal(size=n)}), {"formula": "y ~ x"}


def findings(table, fields):
    return betahat.diagnostics(table, observations="none", **fields).findings


def followed(table, fields):
    """The model that is left when no finding offers another least-squares fit."""
    for _ in range(8):
        remedies = [each.remedy for each in findings(table, fields) if each.remedy.path == "/v1/fit"]
        if not remedies:
            return fields
        fields = remedies[0].fields
    raise AssertionError(f"The remedies do not end: {fields}")


def covers(table, fields):
    estimates = betahat.fit(table, **fields).coefficients
    return any(each.name == "x" and each.ci_low < SLOPE < each.ci_high for each in estimates)


@pytest.mark.parametrize("make", [panel, shuffled_panel, monthly, bent_series, curve, wave, fan])
def test_the_final_model_covers_at_about_its_nominal_rate(make):
    cases = [make(np.random.default_rng(seed)) for seed in range(60)]
    assert np.mean([covers(table, fields) for table, fields in cases]) < 0.85
    assert np.mean([covers(table, followed(table, fields)) for table, fields in cases]) >= 0.88


@pytest.mark.parametrize(
    ("make", "fields"),
    [
        (lambda rng: panel(rng, spread=0, rho=0), {}),
        (panel, {"covariance": "CR2", "cluster": "animal"}),
        (panel, {"covariance": "CR1", "cluster": ["animal", "visit"]}),
        (lambda rng: monthly(rng, season=0, rho=0), {}),
        (lambda rng: monthly(rng, season=0, rho=0), {"weights": "1 + t", "weight_kind": "sampling"}),
        (lambda rng: monthly(rng, season=0, rho=0.9), {"errors": "ar1"}),
    ],
    ids=["rows", "clusters", "two_way", "months", "survey", "ar1"],
)
def test_sound_panels_and_series_seldom_have_a_finding(make, fields):
    cases = (make(np.random.default_rng(seed)) for seed in range(80))
    assert sum(bool(findings(table, own | fields)) for table, own in cases) <= 8


@pytest.mark.parametrize(
    "fields",
    [{}, {"formula": "y ~ x + visit + animal"}, {"errors": "ar1"}, {"covariance": "HAC", "lags": 3}],
    ids=["outside", "in_model", "ar1", "hac"],
)
def test_blocks_lead_to_their_cluster(fields):
    table, own = panel(np.random.default_rng(0), units=50, visits=12, rho=0.7)
    (finding,) = (each for each in findings(table, own | fields) if each.assumption == "independence")
    assert finding.remedy.fields | {"formula": ""} == {"formula": "", "covariance": "CR2", "cluster": "animal"}
    assert finding.remedy.drops == [name for name in ("lags", "errors") if name in fields]


def test_the_remedies_of_a_model_with_lags_keep_its_time_and_units():
    rng = np.random.default_rng(0)
    table, _ = panel(rng)
    table = table.assign(z=table.visit + rng.normal(0, 0.1, 240), y=table.y + 15 * (table.index == 7))
    found = findings(table, {"formula": "y ~ x + visit + lag(z, by = animal)", "time": "visit"})
    remedies = {each.assumption: each.remedy for each in found}
    assert betahat.fit(table, **remedies["independence"].fields).conventions["clusters"] == 30
    assert remedies["outliers"].drops == remedies["collinearity"].drops == []


def test_the_unit_is_found_among_many_columns():
    rng = np.random.default_rng(0)
    table, fields = panel(rng)
    noise = np.c_[rng.normal(size=(240, 100)), rng.integers(0, 30, (240, 100)), rng.random((240, 100)) < 0.05]
    wide = pd.concat([pd.DataFrame(noise).add_prefix("c"), table], axis=1)
    assert followed(wide, fields)["cluster"] == "animal"


def test_units_that_hang_together_lead_to_the_wider_cluster():
    rng = np.random.default_rng(0)
    table, fields = panel(rng, units=150, visits=4)
    assert followed(table.assign(y=table.y + rng.normal(size=15)[table.farm]), fields)["cluster"] == "farm"


@pytest.mark.parametrize("time", [{}, {"time": "date"}])
def test_one_series_gets_ar1_though_it_falls_into_years(time):
    for seed in range(10):
        table, fields = monthly(np.random.default_rng(seed), season=0)
        assert followed(table.assign(law=table.t > 70), {"formula": fields["formula"], **time})["errors"] == "ar1"


@pytest.mark.parametrize(
    ("frequency", "effect", "term"),
    [
        ("MS", lambda dates: dates.month == 12, "month(date)"),
        ("QS", lambda dates: dates.quarter == 2, "quarter(date)"),
        ("D", lambda dates: dates.day_of_week > 4, "weekday(date)"),
        ("B", lambda dates: dates.day_of_week == 0, "weekday(date)"),
    ],
)
@pytest.mark.parametrize("fields", [{}, {"errors": "ar1", "covariance": "HAC"}])
def test_a_season_is_found_under_any_errors(frequency, effect, term, fields):
    dates = pd.date_range("1990-01-01", periods=120, freq=frequency)
    table = {"date": list(dates.strftime("%Y-%m-%d")), "y": 3 * effect(dates) + ar1(np.random.default_rng(0), 120, 0.6)}
    assert followed(table, {"formula": "y ~ 1", "time": "date", **fields})["formula"] == f"y ~ {term}"


def test_ar1_errors_do_not_hide_a_curve():
    for seed in range(10):
        table, fields = bent_series(np.random.default_rng(seed))
        assert "I(t^2)" in followed(table, fields | {"errors": "ar1"})["formula"]


def test_a_spline_takes_the_place_of_a_predictor_that_no_power_straightens():
    table, fields = wave(np.random.default_rng(0))
    assert followed(table, fields)["formula"].startswith("y ~ x + ns(z, ")


def test_unequal_variance_can_be_modelled_as_well_as_allowed_for():
    table, fields = fan(np.random.default_rng(0), n=400)
    (finding,) = (each for each in findings(table, fields) if each.assumption == "constant_variance")
    (modelled,) = finding.alternatives
    assert (finding.remedy.fields["covariance"], modelled.fields["variance"]) == ("HC3", "x")
    assert findings(table, modelled.fields) == []


@pytest.mark.parametrize("fields", [{"weights": "w", "weight_kind": "sampling"}, {"variance": "x"}])
def test_no_remedy_is_one_that_the_weights_rule_out(fields):
    rng = np.random.default_rng(0)
    table, own = monthly(rng, season=0)
    table = table.assign(w=rng.uniform(1, 3, 144), y=20 + table.y + 12 * (table.t == 70))
    found = findings(table, own | fields)
    assert {"independence", "outliers"} <= {each.assumption for each in found}
    for remedy in (each.remedy for each in found if "plots" not in each.remedy.path):
        assert getattr(betahat, remedy.path[4:].replace("-", "_"))(table, **remedy.fields).rows.used == 144


def test_a_normality_finding_quotes_the_test_beside_it():
    found = 0
    for seed in range(120):
        rng = np.random.default_rng(seed)
        x = rng.uniform(1, 10, 100)
        errors = x * (rng.normal(size=100) if seed % 4 else rng.exponential(size=100))
        result = betahat.diagnostics({"x": x, "y": x**2 + errors / 2}, "y ~ x")
        (p_value,) = (test.p_value for test in result.tests if test.name == "shapiro_wilk")
        for finding in (each for each in result.findings if each.assumption == "normality"):
            found += 1
            assert p_value < 0.01
            assert ("p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.2g}") in finding.message
    assert found


def test_an_outlier_finding_gives_its_rows_and_says_what_its_remedy_drops():
    table, fields = monthly(np.random.default_rng(0), season=0)
    table.loc[40, "y"] += 8
    table = table[::-1].reset_index(drop=True)
    (finding,) = (each for each in findings(table, fields | {"errors": "ar1"}) if each.assumption == "outliers")
    assert 103 in finding.rows
    assert finding.remedy.path == "/v1/robust-fit"
    assert "errors" in finding.remedy.drops
    assert "`errors`" in finding.message


def test_predicted_r_squared_is_that_of_refits_without_each_row():
    table, _ = fan(np.random.default_rng(0), n=30)
    errors = [
        table.y[row] - np.polyval(np.polyfit(*table.drop(index=row).to_numpy().T, 1), table.x[row]) for row in range(30)
    ]
    expected = 1 - np.sum(np.square(errors)) / (29 * table.y.var())
    assert betahat.diagnostics(table, "y ~ x").predicted_r_squared == pytest.approx(expected)


@pytest.mark.parametrize("make", [panel, shuffled_panel])
def test_a_time_that_the_units_share_leads_to_their_cluster(make):
    table, fields = make(np.random.default_rng(0))
    assert followed(table, fields | {"time": "visit"})["cluster"] == "animal"
    assert "time_repeats" in [each.code for each in betahat.fit(table, time="visit", **fields).notices]


def test_a_time_that_repeats_within_one_series_is_dropped_for_ar1():
    table, _ = monthly(np.random.default_rng(0), season=0)
    table.loc[5, "date"] = table.date[4]
    assert followed(table, {"formula": "y ~ x + t", "time": "date"}).keys() == {"formula", "errors"}


def test_doses_that_each_run_repeats_are_not_its_units():
    for seed in range(10):
        rng, run, dose = np.random.default_rng(seed), np.arange(176) // 16, np.arange(176) // 2 % 8
        errors = rng.normal(size=11)[run] + np.repeat(rng.normal(0, 2, 88), 2) + rng.normal(0, 0.3, 176)
        fields = followed({"run": run, "dose": dose, "y": dose + errors}, {"formula": "y ~ C(dose)"})
        assert fields.get("cluster") != "dose"


def test_a_power_in_the_model_is_not_raised_again():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 300)
    (finding, *_) = findings({"x": x, "y": x**4 + rng.normal(size=300)}, {"formula": "y ~ x + I(x^2)"})
    assert finding.remedy.fields["formula"] == "y ~ x + I(x^2) + I(x^3) + I(x^4)"


def test_slopes_that_differ_by_a_factor_lead_to_their_product():
    rng = np.random.default_rng(0)
    x, g = rng.uniform(0, 10, 200), rng.integers(0, 3, 200)
    table = {"x": x, "g": np.array(list("abc"))[g], "y": x * (1 + g / 2) + rng.normal(size=200)}
    assert followed(table, {"formula": "y ~ x + g"}) == {"formula": "y ~ x + g + x:g"}


def test_box_cox_is_offered_only_if_it_would_change_the_response():
    offered = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 10, 80)
        table = {"x": x, "y": 1 + 10 * x + rng.exponential(size=80)}
        for remedy in (each.remedy for each in findings(table, {"formula": "y ~ x"})):
            offered += 1
            assert remedy.path != "/v1/box-cox" or betahat.box_cox(table, **remedy.fields).suggested.power != 1
    assert offered > 20


@pytest.mark.parametrize(("rho", "least", "most"), [(0, 0, 2), (0.9, 27, 40)])
def test_runs_within_absorbed_units_lead_to_their_cluster(rho, least, most):
    unit, year = np.divmod(np.arange(50 * 20), 20)
    table, found = {"unit": unit, "year": year, "on": 1.0 * (unit % 2 * year > 9)}, 0
    for seed in range(40):
        errors = ar1(np.random.default_rng(seed), (50, 20), rho).ravel()
        found += followed(table | {"y": errors}, {"formula": "y ~ on | unit + year"}).get("cluster") == "unit"
    assert least <= found <= most
