from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import ElasticNet, Ridge

from betahat.engine.solvers.folds import fold_members
from tests.made_up import columns, field, figures, notices, staff
from tests.rational import exactly, inverse

TABLE = staff().assign(near=lambda table: table.x + table.z + np.sin(table.t) / 4)
NAMES = ["x", "z", "near", "t"]
MODEL = {"data": columns(TABLE), "formula": "y ~ x + z + near + t"}
X, Y, W = TABLE[NAMES].to_numpy(), TABLE.y.to_numpy(), TABLE.w.to_numpy()
BOTH = pytest.mark.parametrize("path", ["ridge", "lasso"])


def estimates(response):
    return field(response["coefficients"], "estimate")


def spreads(x, weights):
    return np.sqrt(np.cov(x.T, aweights=weights, bias=True).diagonal())


def elastic_net(x, y, weights, penalty, l1_ratio=1, intercept=True):
    scale = spreads(x, weights)
    scale[scale < 1e-12] = np.inf
    oracle = ElasticNet(penalty, l1_ratio=l1_ratio, fit_intercept=intercept, tol=1e-13, max_iter=1_000_000)
    oracle.fit(x / scale, y, sample_weight=weights)
    return np.array([*[oracle.intercept_] * intercept, *(oracle.coef_ / scale)])


def table_of(x, y):
    return {f"x{index}": column.tolist() for index, column in enumerate(x.T)} | {"y": y.tolist()}


@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_agrees_with_scikit_learn(analyse, intercept):
    scale = spreads(X, W)
    oracle = Ridge(0.05 * W.sum(), fit_intercept=intercept).fit(X / scale, Y, sample_weight=W)
    ours = analyse(
        "ridge", data=MODEL["data"], response="y", predictors=NAMES, intercept=intercept, weights="w", penalty=0.05
    )
    assert estimates(ours) == pytest.approx([*[oracle.intercept_] * intercept, *(oracle.coef_ / scale)], rel=1e-10)
    residuals, about = Y - oracle.predict(X / scale), Y - intercept * np.average(Y, weights=W)
    assert ours["r_squared"] == pytest.approx(1 - W @ residuals**2 / (W @ about**2))


def test_the_ridge_path_follows_its_definitions(analyse):
    ours, r = analyse("ridge", **MODEL), np.corrcoef(X.T, Y)
    path, n = ours["path"], len(Y)

    def by_definition(penalty):
        shrunk = np.linalg.inv(r[:-1, :-1] + penalty * np.eye(4))
        slopes, df = shrunk @ r[:-1, -1], np.trace(shrunk @ r[:-1, :-1])
        sse = n * Y.var() * (np.append(-slopes, 1) @ r @ np.append(-slopes, 1))
        return [*slopes, *np.diag(shrunk @ r[:-1, :-1] @ shrunk), df, n * sse / (n - 1 - df) ** 2]

    found = np.transpose([*path["standardized"].values(), *path["vif"].values(), path["effective_df"], path["gcv"]])
    assert found == pytest.approx(np.array([by_definition(penalty) for penalty in path["penalty"]]), rel=1e-8)
    chosen = [
        *field(ours["coefficients"], "standardized")[1:],
        *ours["vif"].values(),
        ours["effective_df"],
        ours["gcv"],
    ]
    assert chosen == pytest.approx(by_definition(ours["penalty"]))
    assert ours["gcv"] == min(path["gcv"])
    assert all(by_definition(ours["penalty"] * step)[-1] > ours["gcv"] for step in (0.999, 1.001))


@BOTH
def test_no_penalty_is_least_squares(analyse, path):
    ours = analyse(path, **MODEL, penalty=0)
    assert estimates(ours).tolist() == estimates(analyse("fit", **MODEL)).tolist()
    assert ours["effective_df"] == 4


@pytest.mark.parametrize(("path", "fields"), [("ridge", {}), ("lasso", {"l1_ratio": 0})])
def test_a_tiny_penalty_on_ill_conditioned_columns_matches_exact_arithmetic(analyse, path, fields):
    x = np.arange(20.0, 50)
    y, penalty = np.round(100 * np.sin(x / 3)), 2.0**-50
    centred = np.array([exactly(x) ** power - (exactly(x) ** power).sum() / 30 for power in range(1, 9)])
    gram = centred @ centred.T
    truth = inverse(gram + np.diag(gram.diagonal() * Fraction(penalty))) @ (centred @ exactly(y))
    ours = analyse(
        path, data=columns({"x": x, "y": y}), formula="y ~ poly(x, 8, raw = TRUE)", penalty=penalty, **fields
    )
    assert estimates(ours)[1:] == pytest.approx(truth.astype(float), rel=1e-12, abs=0)


@pytest.mark.parametrize(("l1_ratio", "intercept"), [(1, True), (0.4, True), (1, False)])
def test_lasso_agrees_with_scikit_learn(analyse, l1_ratio, intercept):
    fields = {"response": "y", "predictors": NAMES, "intercept": intercept, "weights": "w", "l1_ratio": l1_ratio}
    ours = analyse("lasso", data=MODEL["data"], penalty=0.15, **fields)
    theirs = elastic_net(X, Y, W, 0.15, l1_ratio, intercept)
    assert estimates(ours) == pytest.approx(theirs, rel=1e-8, abs=0)


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0.01])
@pytest.mark.parametrize(
    ("kind", "n", "p"), [("plain", 12, 60), ("plain", 80, 45), ("binary", 6, 30), ("repeats", 30, 8), ("close", 25, 12)]
)
def test_every_point_of_the_path_is_optimal(analyse, kind, n, p, l1_ratio):
    rng = np.random.default_rng(n)
    x = rng.normal(size=(n, p))
    if kind == "binary":
        x = (x > np.median(x, axis=0)).astype(float)
    if kind == "repeats":
        x[:, 1], x[:, 3] = x[:, 0], x[:, 2] - x[:, 0]
    if kind == "close":
        x = x * 1e-5 + rng.normal(size=(n, 1))
    y = np.round(3 * x[:, :3].sum(axis=1) + rng.normal(size=n))
    path = analyse("lasso", data=table_of(x, y), response="y", penalty=1e-6, l1_ratio=l1_ratio)["path"]
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    slopes, penalties = np.array([*path["standardized"].values()]) * y.std(), np.array(path["penalty"])
    pull = z.T @ ((y - y.mean())[:, None] - z @ slopes) / n - penalties * (1 - l1_ratio) * slopes
    bound = penalties * l1_ratio
    assert np.where(slopes, np.abs(pull - bound * np.sign(slopes)), np.abs(pull) - bound).max() < 1e-10
    assert path["nonzero"] == np.count_nonzero(slopes, axis=0).tolist()
    assert path["nonzero"][0] == 0 < path["nonzero"][1]


def test_cross_validation_equals_refitting_without_each_fold(analyse):
    # `rare` is constant whenever its one row is held out.
    x = np.column_stack([X[:, :2], np.arange(len(Y)) == 5])
    ours = analyse("lasso", data=table_of(x, Y) | {"w": W.tolist()}, response="y", weights="w", folds=4, seed=7)
    penalties, validation = np.array(ours["path"]["penalty"]), ours["cross_validation"]
    for at in (3, 30, 70):
        errors, shares = [], []
        for held in fold_members(len(Y), 4, 7):
            kept = np.setdiff1d(np.arange(len(Y)), held)
            fit = elastic_net(x[kept], Y[kept], W[kept], penalties[at])
            errors.append(np.average((Y[held] - fit[0] - x[held] @ fit[1:]) ** 2, weights=W[held]))
            shares.append(W[held].sum())
        assert validation["mse"][at] == pytest.approx(np.average(errors, weights=shares), rel=1e-9)
        assert validation["std_error"][at] == pytest.approx(np.sqrt(np.cov(errors, aweights=shares, bias=True) / 3))
    best = np.argmin(validation["mse"])
    assert ours["penalty"] == validation["penalty_min"] == penalties[best]
    within = np.array(validation["mse"]) <= validation["mse"][best] + validation["std_error"][best]
    assert validation["penalty_1se"] == penalties[within].max()


def test_large_folds_give_the_errors_of_refitting(analyse):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(30_000, 3)).round(2)
    y = (x @ [1, 0, 0.1] + rng.normal(size=len(x))).round(2)
    ours = analyse("lasso", data=table_of(x, y), response="y", folds=2)
    halves, sse = list(fold_members(len(y), 2, 0)), 0
    for held, kept in (halves, halves[::-1]):
        fit = elastic_net(x[kept], y[kept], None, ours["path"]["penalty"][40])
        sse += ((y[held] - fit[0] - x[held] @ fit[1:]) ** 2).sum()
    assert ours["cross_validation"]["mse"][40] == pytest.approx(sse / len(y), rel=1e-10)


@pytest.mark.parametrize(("n", "count"), [(10, 10), (23, 5), (100, 2)])
def test_folds_are_even_and_hold_each_row_once(n, count):
    folds = list(fold_members(n, count, 3))
    assert sorted(np.concatenate(folds)) == list(range(n))
    assert np.ptp([len(fold) for fold in folds]) <= 1


def test_the_seed_decides_the_folds(analyse):
    first, again, other = (analyse("lasso", **MODEL, seed=seed) for seed in (1, 1, 2))
    assert first == again
    assert first["cross_validation"]["mse"] != other["cross_validation"]["mse"]
    assert (other["conventions"]["seed"], other["conventions"]["folds"]) == (2, 10)


def test_folds_with_a_penalty_report_errors_and_keep_the_penalty(analyse):
    ours = analyse("lasso", **MODEL, penalty=0.3, folds=5)
    assert ours["penalty"] == 0.3
    assert len(ours["cross_validation"]["mse"]) == len(ours["path"]["penalty"])
    assert analyse("lasso", **MODEL, penalty=0.3)["cross_validation"] is None


@BOTH
def test_frequency_weights_equal_repeated_rows(analyse, path):
    counted = analyse(path, **MODEL, weights="count", weight_kind="frequency")
    repeated = analyse(path, data=columns(TABLE.loc[TABLE.index.repeat(TABLE["count"])]), formula=MODEL["formula"])
    assert figures(counted) == pytest.approx(figures(repeated), rel=1e-8)


@BOTH
@pytest.mark.parametrize("unit", [1e-100, 1e150])
def test_units_and_origins_change_nothing(analyse, path, unit):
    moved = TABLE.assign(y=TABLE.y * unit, x=TABLE.x / unit, t=TABLE.t + 1.7e12)
    plain, ours = analyse(path, **MODEL), analyse(path, data=columns(moved), formula=MODEL["formula"])
    standardized = [field(each["coefficients"], "standardized")[1:] for each in (ours, plain)]
    assert standardized[0] == pytest.approx(standardized[1], rel=1e-9)
    assert ours["penalty"] == pytest.approx(plain["penalty"] * (unit if path == "lasso" else 1), rel=1e-9, abs=0)


def test_the_elastic_net_still_finds_a_fit_in_large_units(analyse):
    ours = analyse("lasso", data=columns(TABLE.assign(y=TABLE.y * 1e9)), formula=MODEL["formula"], l1_ratio=0.5)
    assert ours["r_squared"] > 0.95 * analyse("fit", **MODEL)["fit"]["r_squared"]


@BOTH
def test_a_summary_gives_the_fit_of_its_rows(analyse, path):
    part = TABLE[[*NAMES, "y"]]
    summary = {"n": 90, "columns": [*part], "means": part.mean().tolist(), "covariance": part.cov().values.tolist()}
    ours = analyse(path, summary=summary, response="y", penalty=0.1)
    assert figures(ours) == pytest.approx(figures(analyse(path, **MODEL, penalty=0.1)), rel=1e-8)


def test_ridge_takes_more_columns_than_rows(analyse):
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(8, 30)), rng.normal(size=8)
    oracle = Ridge(0.2 * 8).fit(x / x.std(axis=0), y)
    ours = analyse("ridge", data=table_of(x, y), response="y", penalty=0.2)
    assert estimates(ours) == pytest.approx([oracle.intercept_, *(oracle.coef_ / x.std(axis=0))], rel=1e-10)
    assert not ours["notices"]
    assert 0 < analyse("ridge", data=table_of(x, y), response="y")["effective_df"] < 7


@BOTH
def test_a_constant_column_is_null_and_changes_nothing(analyse, path):
    ours = analyse(path, data=columns(TABLE.assign(k=0.1)), formula="y ~ k + x + z + near + t")
    constant = ours["coefficients"].pop(1)
    assert (constant["estimate"], constant["aliased"]) == (None, True)
    assert "'k'" in notices(ours)["aliased"]
    assert figures(ours) == pytest.approx(figures(analyse(path, **MODEL)), rel=1e-8)


def test_ridge_shares_an_effect_between_copies_and_the_lasso_says_that_it_cannot_choose(analyse):
    copies = {"data": columns(TABLE.assign(again=TABLE.x)), "formula": "y ~ x + again + z", "penalty": 0.1}
    _, first, second, _ = estimates(analyse("ridge", **copies))
    assert first == pytest.approx(second)
    lasso, single = analyse("lasso", **copies), analyse("lasso", **copies | {"formula": "y ~ x + z"})
    assert estimates(lasso)[1:3].sum() == pytest.approx(estimates(single)[1])
    assert lasso["effective_df"] == single["effective_df"] == 2
    assert [*notices(lasso)] == ["not_unique"]


@BOTH
def test_a_constant_response_has_no_slopes_and_no_penalty(analyse, path):
    ours = analyse(path, data=columns(TABLE.assign(y=0.3)), formula="y ~ x + z")
    assert estimates(ours).tolist() == [0.3, 0, 0]
    assert (ours["penalty"], ours["r_squared"], [*notices(ours)]) == (None, None, ["constant_response"])


@BOTH
def test_predictors_that_tell_nothing_get_a_notice(analyse, path):
    data = {"x": [-1, 1, -1, 1] * 5, "y": [1, 1.01, 5, 5] * 5}
    ours = analyse(path, data=data, formula="y ~ x")
    assert "largest penalty" in notices(ours)["penalty_at_edge"]
    assert ours["effective_df"] < 1e-5


@BOTH
@pytest.mark.parametrize(
    "formula", ["y ~ x + z + offset(w)", "y ~ 0 + x + z + offset(w)", "y ~ x + z + both + offset(w)"]
)
def test_an_exported_model_predicts_by_its_coefficients_with_no_intervals(analyse, path, formula):
    table = TABLE.assign(both=TABLE.x + TABLE.z)
    fit = analyse(path, data=columns(table), formula=formula, penalty=0.1, export=True, weights="count")
    # These rows break the dependency, which is no obstacle to a penalized fit.
    new = pd.DataFrame({"(Intercept)": 1, "x": [9, 11], "z": [5, 5], "both": [15, 15], "w": [1, 2]})
    ours = analyse("predict", model=fit["model"], new_data=columns(new))
    expected = new[[each["name"] for each in fit["coefficients"]]] @ estimates(fit) + new.w
    assert ours["predictions"]["estimate"] == pytest.approx(expected.tolist(), rel=1e-12)
    assert ours["predictions"]["ci_low"] == ours["predictions"]["pi_high"] == [None, None]
    assert [*notices(ours)] == ["no_intervals"]


@BOTH
def test_a_penalized_fit_leaves_the_cached_model_alone(analyse, path):
    before = analyse("fit", **MODEL, export=True)
    analyse(path, **MODEL, penalty=1, export=True)
    assert analyse("fit", **MODEL, export=True) == before


@BOTH
@pytest.mark.parametrize(
    ("fields", "code", "mention"),
    [
        ({"covariance": "HC3"}, "invalid_request", "`covariance`"),
        ({"errors": "ar1"}, "invalid_request", "`errors`"),
        ({"time": "t"}, "invalid_request", "`time`"),
        ({"confidence_level": 0.9}, "invalid_request", "`confidence_level`"),
        ({"penalty": -1}, "invalid_request", "penalty"),
        ({"formula": "y ~ 1"}, "invalid_request", "nothing to shrink"),
        ({"formula": "y ~ I(0 * x)"}, "not_estimable", "No predictor varies"),
        ({"formula": "y ~ 0 + x + I(0 * x + 1)"}, "invalid_request", "intercept"),
        ({"formula": "y ~ x + I(2 * x)", "penalty": 0}, "not_estimable", "positive `penalty`"),
        ({"where": "t < 2"}, "too_few_rows", "3"),
    ],
)
def test_refusals(error_of, path, fields, code, mention):
    problem = error_of(path, **MODEL | fields)
    assert problem["code"] == code
    assert mention in problem["detail"]


def test_cross_validation_needs_enough_rows(refusal):
    summary = {"n": 50, "columns": ["x", "y"], "means": [0, 0], "covariance": [[1, 0.5], [0.5, 1]]}
    assert refusal("lasso", summary=summary, response="y")["code"] == "needs_rows"
    assert refusal("lasso", **MODEL, folds=91)["code"] == "too_few_rows"
    assert refusal("lasso", **MODEL, folds=10**9)["code"] == "too_large"
