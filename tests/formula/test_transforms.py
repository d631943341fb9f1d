import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline

import betahat
from betahat.errors import BetahatError
from tests.made_up import field, figures, staff

TABLE = staff(n=60)
X, Z = TABLE.x, TABLE.z
NEW = TABLE[:8].assign(x=np.linspace(X.min() - 2, X.max() + 2, 8))


def fit(formula, data=TABLE, **fields):
    return betahat.fit(data, formula, **fields).to_dict()


def predicted(formula, new=NEW, data=TABLE, **fields):
    return betahat.predict(data, formula, new_data=new, **fields).to_dict()["predictions"]


def by_hand(basis):
    """The predictions of a regression on a basis that holds the constant."""
    return basis(NEW.x.to_numpy()) @ np.linalg.lstsq(basis(X.to_numpy()), TABLE.y)[0]


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("pmax(x - 10, 0)", (X - 10).clip(lower=0)),
        ("pmin(x, 10, z + 9)", np.minimum(X.clip(upper=10), Z + 9)),
        ("np.maximum(np.log(x), 2.3)", np.log(X).clip(lower=2.3)),
        ("ifelse(x > 10, log(x - 10), z)", np.log((X - 10).abs()).where(X > 10, Z)),
        ("ifelse(count - 1, x, 0)", X.where(TABLE["count"] != 1, 0)),
        ('ifelse(x > 10, "high", g)', TABLE.g.mask(X > 10, "high")),
        ("sin(2*pi*x/12)", np.sin(2 * np.pi * X / 12)),
        ("I(tan(w) + atan(z) + tanh(z) + asinh(x))", np.tan(TABLE.w) + np.arctan(Z) + np.tanh(Z) + np.arcsinh(X)),
        ("cut(t, c(-Inf, 20, 40, Inf))", pd.cut(TABLE.t, [-1, 20, 40, 99], labels=list("abc")).astype(str)),
        (
            "cut(t, breaks = c(0, 20, 59), right = FALSE, include.lowest = TRUE)",
            pd.cut(TABLE.t, [0, 20, 60], right=False, labels=list("ab")).astype(str),
        ),
        *(
            (spelling, TABLE.g.replace("b", "0 first"))
            for spelling in ('C(g, ref = "b")', 'relevel(as.factor(g), "b")', "C(g, Treatment(reference='b'))")
        ),
        ("C(count - 2, ref = 0)", TABLE["count"].map({2: "a", 1: "b", 3: "c"})),
    ],
)
def test_functions_equal_columns_computed_beforehand(expression, values):
    data = TABLE.assign(ready=values)
    assert figures(fit(f"y ~ {expression}")) == pytest.approx(figures(fit("y ~ ready", data)), rel=1e-9)
    assert predicted(f"y ~ {expression}", data[:3])["estimate"] == pytest.approx(
        predicted("y ~ ready", data[:3], data)["estimate"]
    )


@pytest.mark.parametrize(
    ("call", "knots"), [("ns(x, 4)", X.quantile([0.25, 0.5, 0.75])), ("ns(x, knots = c(11, 9))", [9, 11])]
)
def test_ns_spans_the_natural_splines_and_goes_on_straight(call, knots):
    knots = [X.min(), *knots, X.max()]
    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")

    def basis(x):
        nearest = x.clip(X.min(), X.max())
        return spline(nearest) + spline(nearest, 1) * (x - nearest)[:, None]

    assert predicted(f"y ~ {call}")["estimate"] == pytest.approx(by_hand(basis))


@pytest.mark.parametrize(
    ("call", "degree", "knots"),
    [("bs(x, df = 5)", 3, X.quantile([1 / 3, 2 / 3])), ("bs(x)", 3, []), ("bs(x, knots = 10, degree = 1)", 1, [10])],
)
def test_bs_spans_the_truncated_powers(call, degree, knots):
    def basis(x):
        return np.column_stack([np.vander(x - 10, degree + 1), *((x - knot).clip(0) ** degree for knot in knots)])

    assert predicted(f"y ~ {call}")["estimate"] == pytest.approx(by_hand(basis))


def test_splines_have_the_coefficients_of_r():
    # From lm() with the splines package.
    data = {"x": [1, 2, 4, 7, 8, 11, 15, 16, 20], "y": [3, 1, 4, 1, 5, 9, 2, 6, 5]}
    for call, expected in {
        "ns(x, 3)": [2.14949969509, 4.28422671018, 3.89946445887, 1.43500453943],
        "bs(x, 4)": [2.8986480626492, -3.5651960840775, 7.6670204241018, -0.0438030364672, 1.9848876562157],
    }.items():
        assert field(fit(f"y ~ {call}", data)["coefficients"], "estimate") == pytest.approx(expected, rel=1e-9)


def test_knots_count_frequency_weights_as_rows():
    weighted = fit("y ~ ns(x, 5)", weights="count", weight_kind="frequency")
    repeated = fit("y ~ ns(x, 5)", TABLE.loc[TABLE.index.repeat(TABLE["count"])].reset_index(drop=True))
    assert field(weighted["coefficients"], "estimate") == pytest.approx(field(repeated["coefficients"], "estimate"))


def test_exported_models_replay_every_transform():
    formula = 'y ~ ns(x, 3) * C(g, ref = "c") + bs(z, 4) + cut(w, c(0, 1, Inf)) + pmax(scale(t), 0) + cos(pi * t/7)'
    model = fit(formula, export=True)["model"]
    # A column that the fit never saw must not stand in for the constant.
    replayed = betahat.predict(model=model, new_data=NEW.assign(pi=1.0)).to_dict()["predictions"]
    assert replayed["pi_low"] == pytest.approx(predicted(formula)["pi_low"], rel=1e-12)
    model["learned"]["ns(x, 3)"].reverse()
    with pytest.raises(BetahatError, match="fitted state"):
        betahat.predict(model=model, new_data=NEW)


def test_a_new_row_outside_the_breaks_has_no_prediction():
    found = predicted("y ~ cut(x, c(0, 10, 20))", {"x": [5, 25, None]})
    assert found["status"][1:] == ["out_of_domain", "missing"]


def test_a_column_called_pi_is_that_column():
    assert figures(fit("y ~ pi", TABLE.assign(pi=X))) == figures(fit("y ~ x"))


@pytest.mark.parametrize("period", ["2023-{:02}", "2023{:02}", "{:02}.2023", "2023M{}"])
def test_periods_have_months_and_quarters(period):
    months = TABLE.t % 12 + 1
    data = TABLE.assign(p=months.map(period.format), day=months.map("2023-{:02}-01".format))
    assert figures(fit("y ~ quarter(p)", data)) == figures(fit("y ~ quarter(day)", data))
    assert predicted("y ~ month(p)", data[9:10], data) == predicted("y ~ month(day)", data[9:10], data)


@pytest.mark.parametrize(
    ("term", "mention"),
    [
        ("ns(count, 3)", "distinct values"),
        ("ns(pmax(t, 40), 4)", "quantiles coincide"),
        ("ns(x, knots = c(10, 99))", "strictly between"),
        ("ns(x, 3, knots = 10)", "does not match"),
        ("bs(x, 2)", "from 3 to"),
        ("log(ns(x, 2))", "as a term"),
        ("ns(g, 2)", "categories"),
        ("cut(x, 3)", "ends of its intervals"),
        ("cut(t, c(0, 30, 60))", "outside the breaks in row"),
        ('C(g, ref = "B")', "Did you mean 'b'"),
        ("C(g, ref = b)", "needs quotes"),
        ("C(g, Sum)", "treatment coding"),
        ("ifelse(x > 1, z)", "ifelse(x > 10, z, 0)"),
        ("ifelse(x > 9, log(x - 10), 0)", "not a finite real number"),
        ("pmax(x, 0, na.rm = TRUE)", "pmax(x - 10, 0)"),
        ("log(pi)", "no column 'pi'"),
    ],
)
def test_mistakes_are_named(term, mention):
    with pytest.raises(BetahatError) as error:
        fit(f"y ~ {term}")
    assert mention in str(error.value)


def test_a_timestamp_goes_by_its_own_clock():
    # Saturday has begun in Berlin, but not yet in UTC.
    data = {"y": [1, 2, 4, 8], "at": [f"2024-03-0{day}T00:30:00+01:00" for day in (1, 2, 3, 4)]}
    for where, mean in {'weekday(at) == "Sat"': 2, 'at < "2024-03-02"': 1, 'at < "2024-03-02T00:00Z"': 1.5}.items():
        assert fit("y ~ 1", data, where=where)["coefficients"][0]["estimate"] == pytest.approx(mean)
