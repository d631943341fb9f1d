import numpy as np
import pytest
import statsmodels.formula.api as smf
from statsmodels.robust import norms

from betahat.engine.linalg import coordinates
from betahat.engine.solvers import robust
from tests.made_up import columns, field, figures, notices, staff

TABLE = staff().assign(y=lambda table: table.y + 25 * table.index.isin([4, 40]) - 12 * (table.index == 7))
MODEL = {"data": columns(TABLE), "formula": "y ~ x + z + t"}
NORMS = {"huber": norms.HuberT(), "bisquare": norms.TukeyBiweight()}
BOTH = pytest.mark.parametrize("loss", NORMS)


def estimates(response, key="estimate"):
    return field(response["coefficients"], key)


def oracle(formula, table, loss):
    return smf.rlm(formula, table, M=NORMS[loss]).fit(
        scale_est=lambda _, residuals: np.median(np.abs(residuals)) / 0.6745, conv="coefs", tol=1e-13, maxiter=500
    )


@BOTH
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 0 + x + z"])
def test_agrees_with_statsmodels(analyse, loss, formula):
    ours, theirs = analyse("robust-fit", data=MODEL["data"], formula=formula, loss=loss), oracle(formula, TABLE, loss)
    assert estimates(ours) == pytest.approx(theirs.params.to_numpy(), rel=1e-9)
    assert ours["scale"] == pytest.approx(theirs.scale, rel=1e-9)
    # statsmodels divides the variance of psi' by n, and MASS by n - 1.
    slopes, n, k = NORMS[loss].psi_deriv(theirs.sresid.to_numpy()), len(TABLE), len(theirs.params)
    mass, own = (1 + k / n * slopes.var(ddof=ddof) / slopes.mean() ** 2 for ddof in (1, 0))
    assert estimates(ours, "std_error") == pytest.approx(theirs.bse.to_numpy() * mass / own, rel=1e-9)

    far = theirs.sresid.abs().loc[lambda sizes: sizes > 1.345].sort_values(ascending=False).index
    assert [each["row"] for each in ours["downweighted"]] == far.tolist()
    assert field(ours["downweighted"], "weight") == pytest.approx(theirs.weights[far].to_numpy())
    assert field(ours["downweighted"], "residual") == pytest.approx(theirs.resid[far].to_numpy())
    assert ours["downweighted_count"] == len(far)


def test_precision_weights_scale_the_rows(analyse):
    root = np.sqrt(TABLE.w)
    scaled = columns({"one": root, "x": TABLE.x * root, "y": TABLE.y * root})
    ours = analyse("robust-fit", data=MODEL["data"], formula="y ~ x", weights="w")
    plain = analyse("robust-fit", data=scaled, formula="y ~ 0 + one + x")
    for key in ("estimate", "std_error"):
        assert estimates(ours, key) == pytest.approx(estimates(plain, key), rel=1e-9)


@BOTH
@pytest.mark.parametrize("first", [0, 1, 2])
def test_frequency_weights_equal_repeated_rows(analyse, loss, first):
    table, fields = TABLE[first:], {"formula": "y ~ x + g", "loss": loss}
    counted = analyse("robust-fit", data=columns(table), weights="count", weight_kind="frequency", **fields)
    repeated = analyse("robust-fit", data=columns(table.loc[table.index.repeat(table["count"])]), **fields)
    assert figures(counted["coefficients"]) == pytest.approx(figures(repeated["coefficients"]), rel=1e-8)
    assert counted["scale"] == pytest.approx(repeated["scale"], rel=1e-9)


@pytest.mark.parametrize("unit", [1e-100, 1e150])
def test_units_and_origins_change_nothing(analyse, unit):
    moved = TABLE.assign(y=TABLE.y * unit, x=TABLE.x / unit, t=TABLE.t + 1.7e12)
    plain, ours = analyse("robust-fit", **MODEL), analyse("robust-fit", **MODEL | {"data": columns(moved)})
    assert estimates(ours, "t")[1:] == pytest.approx(estimates(plain, "t")[1:], rel=1e-9)
    assert ours["scale"] / unit == pytest.approx(plain["scale"], rel=1e-9)


@BOTH
def test_the_size_of_a_gross_outlier_costs_no_digits(analyse, loss):
    large, absurd = (
        analyse("robust-fit", **MODEL | {"data": columns(TABLE.assign(y=[size, *TABLE.y[1:]]))}, loss=loss)
        for size in (1e4, 1e80)
    )
    assert estimates(absurd) == pytest.approx(estimates(large), rel=1e-9)


def test_an_ill_conditioned_design_keeps_its_digits(analyse):
    data = columns(TABLE.assign(t=TABLE.t + 2000))
    raw, orthogonal = (
        analyse("robust-fit", data=data, formula=f"y ~ poly(t, 5, raw = {flag})") for flag in ("TRUE", "FALSE")
    )
    assert estimates(raw, "t")[-1] == pytest.approx(estimates(orthogonal, "t")[-1], rel=1e-9)


def test_an_offset_and_an_aliased_column_change_nothing_else(analyse):
    ours = analyse("robust-fit", data=MODEL["data"], formula="y ~ x + z + I(2 * x) + offset(3 * z)")
    expected = [*(estimates(analyse("robust-fit", data=MODEL["data"], formula="y ~ x + z")) - [0, 0, 3]), np.nan]
    assert estimates(ours) == pytest.approx(expected, rel=1e-9, nan_ok=True)
    assert "aliased" in notices(ours)


def test_rows_keep_the_numbers_they_were_sent_with(analyse):
    ours = analyse("robust-fit", **MODEL | {"data": columns(TABLE) | {"x": [None, *TABLE.x[1:]]}})
    assert {each["row"] for each in ours["downweighted"][:3]} == {4, 7, 40}


@BOTH
@pytest.mark.parametrize("slope", [0, 2])
def test_a_majority_on_one_line_gives_that_line_and_no_standard_errors(analyse, loss, slope):
    y = [slope * x + {3: 500, 11: -9e5}.get(x, 0) for x in range(20)]
    ours = analyse("robust-fit", data={"x": [*range(20)], "y": y}, formula="y ~ x", loss=loss)
    assert estimates(ours) == pytest.approx([0, slope], abs=1e-13)
    assert np.isnan(estimates(ours, "std_error")).all()
    assert (ours["scale"], [*notices(ours)]) == (0, ["zero_scale"])
    assert [(each["row"], each["weight"]) for each in ours["downweighted"]] == [(11, 0), (3, 0)]


@pytest.mark.parametrize(("y", "expected"), [([4, 4, 4], [4, 0]), ([1, 3, 5], [1, 2]), ([1, 3], [1, 2])])
def test_an_exact_fit_is_left_as_it_is(analyse, y, expected):
    ours = analyse("robust-fit", data={"x": [*range(len(y))], "y": y}, formula="y ~ x")
    assert estimates(ours) == pytest.approx(expected)
    assert np.isnan(estimates(ours, "p_value")).all()
    assert ours["downweighted"] == []
    assert "exact_fit" in notices(ours)


def test_a_level_of_two_distant_rows_is_not_passed_off_as_estimated(analyse, error_of):
    fields = {"data": columns(TABLE.assign(pair=TABLE.index.isin([4, 7]))), "formula": "y ~ x + pair"}
    assert "not_unique" in notices(analyse("robust-fit", **fields))
    assert error_of("robust-fit", **fields, loss="bisquare")["code"] == "not_estimable"


def test_an_outlier_in_a_small_level_is_resisted_or_refused(analyse, error_of):
    def fields(size):
        table = TABLE.assign(y=[size, *TABLE.y[1:]], few=TABLE.index < 3)
        return {"data": columns(table), "formula": "y ~ x + few"}

    large, larger = (estimates(analyse("robust-fit", **fields(size))) for size in (1e3, 1e13))
    assert larger == pytest.approx(large, rel=1e-9)
    for size in (1e20, 1e30):
        assert "swamps" in error_of("robust-fit", **fields(size))["detail"]


def test_an_exported_model_gives_confidence_intervals_only(analyse):
    fit = analyse("robust-fit", data=MODEL["data"], formula="y ~ x + z", export=True)
    ours = analyse("predict", model=fit["model"], new_data={"x": [0, 10], "z": [0, 5]})["predictions"]
    assert ours["estimate"][1] == pytest.approx(estimates(fit) @ [1, 10, 5])
    assert [ours["ci_low"][0], ours["ci_high"][0]] == pytest.approx(
        [estimates(fit, k)[0] for k in ("ci_low", "ci_high")]
    )
    assert (ours["pi_low"], ours["status"]) == ([None, None], ["extrapolation", "ok"])


def test_rows_too_many_to_keep_are_computed_again(analyse, monkeypatch):
    kept = analyse("robust-fit", **MODEL)
    monkeypatch.setattr(coordinates, "_MOST_KEPT_CELLS", 0)
    assert analyse("robust-fit", **MODEL) == kept


def test_an_unfinished_iteration_is_refused(error_of, monkeypatch):
    monkeypatch.setattr(robust, "_MOST_ITERATIONS", 2)
    assert error_of("robust-fit", **MODEL)["code"] == "not_converged"


@pytest.mark.parametrize("path", ["robust-fit", "box-cox"])
def test_what_cannot_be_honoured_is_refused(error_of, path):
    for name, value in (("covariance", "HC1"), ("errors", "ar1"), ("time", "t")):
        assert f"`{name}`" in error_of(path, **MODEL, **{name: value})["detail"]
    summary = {"n": 50, "columns": ["x", "y"], "means": [0, 9], "covariance": [[1, 0.5], [0.5, 1]]}
    assert error_of(path, summary=summary, response="y")["code"] == "needs_rows"
