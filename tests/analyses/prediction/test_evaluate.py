import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import betahat
from betahat.engine.solvers.folds import fold_members
from betahat.errors import BetahatError


def orders(n=90, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "t": np.arange(n),
            "x": rng.uniform(1, 5, n),
            "z": rng.normal(size=n),
            "g": rng.choice(list("abc"), n),
            "shop": np.arange(n) % 15,
            "w": rng.uniform(0.5, 2, n),
            "count": rng.integers(1, 4, n),
        }
    )
    return table.assign(y=8 + 2 * table.x + table.z + (table.g == "b") + rng.normal(size=n))


TABLE = orders()
TABLE["rare"] = ["lone", *np.resize(["p", "q"], len(TABLE) - 1)]


def codes(result):
    return {each.code for each in result.notices}


def measured(observed, estimate, low, high, weights=None):
    error = np.asarray(observed - estimate)
    spread = np.average((observed - np.average(observed, weights=weights)) ** 2, weights=weights)
    mse = np.average(error**2, weights=weights)
    return {
        "n": len(error),
        "rmse": np.sqrt(mse),
        "mae": np.average(np.abs(error), weights=weights),
        "bias": np.average(error, weights=weights),
        "r_squared": 1 - mse / spread,
        "coverage": np.average((low <= observed) & (observed <= high), weights=weights),
    }


def by_refits(table, formula, splits, **fields):
    """The errors of separate fits, each of which sees only its own training rows."""
    modelled, original = [], []
    for training, held in splits:
        found = betahat.predict(
            table.iloc[training], formula, new_data=table.iloc[held], confidence_level=0.7, **fields
        )
        each, units = found.predictions, found.original_scale
        modelled.append([each.observed, each.estimate, each.pi_low, each.pi_high])
        original.append([units.observed, units.median, units.pi_low, units.pi_high] if units else modelled[-1])
    pooled = [np.concatenate(each, axis=1) for each in (modelled, original)]
    return [pytest.approx(measured(*each[:, ~np.isnan(each[1])]), rel=1e-8) for each in pooled]


def others(folds):
    return [(np.setdiff1d(np.arange(len(TABLE)), held), held) for held in folds]


def test_a_holdout_agrees_with_statsmodels_overall_and_by_group():
    new = orders(40, seed=1)
    theirs = smf.ols("np.log(y) ~ x + g", TABLE).fit().get_prediction(new).summary_frame(alpha=0.3)
    columns = np.array([np.log(new.y), theirs["mean"], theirs.obs_ci_lower, theirs.obs_ci_upper])
    model = betahat.fit(TABLE, "log(y) ~ x + g", export=True).to_dict()["model"]
    for fields in ({"data": TABLE, "formula": "log(y) ~ x + g"}, {"model": model}):
        ours = betahat.evaluate(**fields, new_data=new, by="g", confidence_level=0.7)
        assert vars(ours.metrics) == pytest.approx(measured(*columns))
        assert vars(ours.original_scale) == pytest.approx(measured(*np.exp(columns)) | {"of": "y"})
        assert [group.name for group in ours.groups] == ["a", "b", "c"]
        for group in ours.groups:
            assert vars(group.metrics) == pytest.approx(measured(*columns[:, new.g == group.name]))


def test_rows_that_cannot_be_scored_are_counted_and_shift_no_other():
    new = orders(20, seed=1)[["y", "x", "g"]].to_dict("records")
    good = new[0]
    bad = [good | {"y": None}, good | {"x": None}, good | {"g": "d"}, good | {"y": -1}, good | {"y": "lost"}]
    clean, found = (betahat.evaluate(TABLE, "log(y) ~ x + g", new_data=rows) for rows in (new, bad + new))
    assert vars(found.metrics) == pytest.approx(vars(clean.metrics))
    assert found.status_counts == clean.status_counts | {"missing": 2, "unknown_level": 1, "out_of_domain": 2}
    assert "unknown_level in 'g'" in str(found).replace('"', "'")


@pytest.mark.parametrize(
    ("formula", "fields"),
    [
        ("y ~ x + z + g", {}),
        ("log(y) ~ poly(x, 3) * g + offset(z / 10)", {"weights": "w"}),
        ("I(1/y) ~ 0 + x + I(2 * x) + g", {}),
        ("y ~ I(t + 1e9) + I((t + 1e9)^2)", {}),
        ("y ~ x + rare", {}),
        ("sqrt(y) ~ ns(x, df = 4)", {}),
        ("y ~ 0 + scale(x)", {}),
        ("y ~ center(x):z", {}),
        ("y ~ abs(center(x))", {}),
        ("scale(y) ~ x", {}),
        ("y ~ x + z", {"variance": "x"}),
        ("y ~ x | shop", {}),
        ("y ~ a * x^b", {"start": {"a": 5, "b": 1}}),
    ],
)
def test_folds_agree_with_real_refits(formula, fields):
    ours = betahat.evaluate(TABLE, formula, folds=4, seed=3, confidence_level=0.7, **fields)
    modelled, original = by_refits(TABLE, formula, others(fold_members(len(TABLE), 4, 3)), **fields)
    assert vars(ours.metrics) == modelled
    assert {key: getattr(ours.original_scale or ours.metrics, key) for key in vars(ours.metrics)} == original
    assert ours.status_counts["unknown_level"] == ("rare" in formula)


def test_one_fold_for_each_row_gives_press():
    found = betahat.evaluate(TABLE, "y ~ x * g", folds=len(TABLE))
    press = smf.ols("y ~ x * g", TABLE).fit().get_influence().ess_press
    assert found.metrics.rmse**2 * len(TABLE) == pytest.approx(press)


def test_a_wild_row_does_not_spoil_the_fold_that_leaves_it_out():
    table = TABLE.assign(y=TABLE.y.mask(TABLE.t == 7, 1e12), x=TABLE.x.mask(TABLE.t == 8, 1e9))
    ours = betahat.evaluate(table, "y ~ x", folds=3, confidence_level=0.7)
    assert vars(ours.metrics) == by_refits(table, "y ~ x", others(fold_members(len(table), 3, 0)))[0]


def test_folds_keep_clusters_whole():
    ours = betahat.evaluate(TABLE, "y ~ x + g", folds=15, covariance="CR1", cluster="shop", confidence_level=0.7)
    shops = [np.flatnonzero(TABLE.shop == shop) for shop in range(15)]
    assert vars(ours.metrics) == by_refits(TABLE, "y ~ x + g", others(shops))[0]


@pytest.mark.parametrize(
    ("formula", "fields"),
    [("y ~ x + t", {}), ("y ~ x + poly(t, 2)", {"weights": "w"}), ("y ~ x", {"errors": "ar1"})],
)
def test_folds_in_time_look_only_backward(formula, fields):
    shuffled = TABLE.sample(frac=1, random_state=0)
    ours = betahat.evaluate(shuffled, formula, folds=3, time="t", confidence_level=0.7, **fields)
    splits = [(np.arange(start), np.arange(start, start + 22)) for start in (24, 46, 68)]
    assert vars(ours.metrics) == by_refits(TABLE, formula, splits, time="t", **fields)[0]
    if "errors" in fields:
        in_order = betahat.evaluate(TABLE, formula, folds=3, confidence_level=0.7, **fields)
        assert vars(in_order.metrics) == pytest.approx(vars(ours.metrics))


@pytest.mark.parametrize("formula", ["y ~ lag(y) + x", "diff(y) ~ lag(x) + ns(z, df = 2)"])
def test_lags_in_folds_take_the_observed_past(formula):
    ours = betahat.evaluate(TABLE, formula, folds=3, time="t", confidence_level=0.7)
    splits = [(np.arange(start), np.arange(start, start + 22)) for start in (24, 46, 68)]
    assert vars(ours.metrics) == by_refits(TABLE, formula, splits, time="t")[0]


def test_rows_of_one_time_stay_together_and_so_do_clusters_that_follow_each_other():
    table = TABLE.assign(day=TABLE.t // 10, week=TABLE.t // 10)
    splits = [(np.arange(start), np.arange(start, start + 20)) for start in (30, 50, 70)]
    truth = by_refits(table, "y ~ x", splits)[0]
    for fields in ({"time": "day"}, {"time": "t", "cluster": "week", "covariance": "CR1"}):
        assert vars(betahat.evaluate(table, "y ~ x", folds=3, confidence_level=0.7, **fields).metrics) == truth
    panel = betahat.evaluate(table, "y ~ x", folds=3, time="day", cluster="g", covariance="CR1")
    assert "clusters_split" in codes(panel)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ ns(x, df = 3)"])
def test_counts_equal_repeated_rows_and_a_filter_equals_deleted_ones(formula):
    repeated, counts = TABLE.loc[TABLE.index.repeat(TABLE["count"])], {"weights": "count", "weight_kind": "frequency"}
    for first, second in (
        (betahat.evaluate(TABLE, formula, folds=5, **counts), betahat.evaluate(repeated, formula, folds=5)),
        (
            betahat.evaluate(TABLE, formula, new_data=TABLE, **counts),
            betahat.evaluate(repeated, formula, new_data=repeated),
        ),
        (
            betahat.evaluate(TABLE, formula, folds=5, where="z > -1"),
            betahat.evaluate(TABLE[TABLE.z > -1], formula, folds=5),
        ),
    ):
        assert vars(first.metrics) == pytest.approx(vars(second.metrics))
        assert first.status_counts == second.status_counts


def test_sampling_weights_weigh_the_errors():
    new, fields = orders(30, seed=2), {"weights": "w", "weight_kind": "sampling"}
    error = new.y - smf.wls("y ~ x", TABLE, weights=TABLE.w).fit().predict(new)
    found = betahat.evaluate(TABLE, "y ~ x", new_data=new, **fields).metrics
    assert (found.n, found.bias) == (30, pytest.approx(np.average(error, weights=new.w)))
    assert "weights_missing" in codes(betahat.evaluate(TABLE, "y ~ x", new_data=new.drop(columns="w"), **fields))


@pytest.mark.parametrize("method", [betahat.ridge, betahat.lasso, betahat.robust_fit])
def test_any_exported_model_is_scored(method):
    model, new = method(TABLE, "y ~ x + z", export=True).to_dict()["model"], orders(30, seed=2)
    error = new.y - betahat.predict(model=model, new_data=new[["x", "z"]]).predictions.estimate
    found = betahat.evaluate(model=model, new_data=new)
    assert found.metrics.mae == pytest.approx(error.abs().mean())
    assert np.isnan(found.metrics.coverage)
    assert "no_intervals" in codes(found)


def test_drift_names_what_moved_and_how_far():
    old, new = orders(600), orders(400, seed=1)
    model = betahat.fit(old, "y ~ x + z + g + w + t", time="t", export=True).to_dict()["model"]
    assert not any(each.moved for each in betahat.evaluate(model=model, new_data=new.assign(t=new.t + 600)).drift)
    new = new.assign(x=new.x + 1, z=new.z * 3, g=new.g.replace("a", "d"))
    drift = {each.column: each for each in betahat.evaluate(model=model, new_data=new).drift}
    assert {name for name, each in drift.items() if each.moved} == {"x", "z", "g"}
    assert drift["x"].shift == pytest.approx((new.x.mean() - old.x.mean()) / old.x.std())
    assert drift["x"].outside == pytest.approx((new.x > old.x.max()).mean())
    assert drift["z"].spread_ratio == pytest.approx(new.z.std() / old.z.std())
    assert drift["g"].outside == pytest.approx((new.g == "d").mean())


def test_compare_scores_every_model_on_the_same_held_out_rows():
    formulas = ["y ~ x", "log(y) ~ x + z"]
    compared = betahat.compare(TABLE, formulas, folds=5, seed=2)
    alone = [betahat.evaluate(TABLE, formula, folds=5, seed=2) for formula in formulas]
    assert [each.cross_validation for each in compared.models] == [each.metrics for each in alone]
    row = compared.to_frame().set_index("statistic").loc["cv_rmse"]
    assert [row.model_1, row.model_2] == [alone[0].metrics.rmse, alone[1].original_scale.rmse]
    assert [each.cross_validation.n for each in betahat.compare(TABLE, ["y ~ x", "y ~ rare"], folds=5).models] == [
        89
    ] * 2


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"folds": 3, "new_data": TABLE}, "not both"),
        ({"seed": 1}, "needs `folds`"),
        ({"folds": 91}, "as many rows"),
        ({"folds": 16, "cluster": "shop", "covariance": "CR1"}, "as many clusters"),
        ({"folds": 2, "cluster": ["shop", "g"], "covariance": "CR1"}, "two columns"),
        ({"folds": 3, "time": "count"}, "different times"),
        ({"folds": 3, "formula": "y ~ x | shop", "cluster": "shop", "covariance": "CR1"}, "unknown_level"),
        ({"new_data": TABLE[["x"]]}, "`new_data`"),
        ({"folds": 3, "by": "region"}, "region"),
        ({"folds": 3, "start": {"a": 1}, "formula": "y ~ a * x", "errors": "ar1"}, "`start`"),
    ],
)
def test_refusals(fields, words):
    with pytest.raises(BetahatError, match=words):
        betahat.evaluate(TABLE, **{"formula": "y ~ x"} | fields)


def test_groups_follow_levels_and_one_row_has_no_r_squared():
    found = betahat.evaluate(TABLE, "y ~ x", folds=3, by="rare", levels={"rare": ["q", "lone", "p"]})
    assert [(group.name, group.metrics.n) for group in found.groups] == [("q", 44), ("lone", 1), ("p", 45)]
    assert np.isnan(found.groups[1].metrics.r_squared)
    assert "undefined_metrics" in codes(found)
