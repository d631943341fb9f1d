from itertools import permutations

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from betahat.analyses.selection import shares as module
from betahat.engine.search import shapley
from tests.analyses.subset_cases import FORMULAS, allowed_subsets, clock_table, refitter, repeated, summary_of, table


def column(result, name="shapley_r_squared"):
    return np.array([term[name] for term in result["terms"]])


def over_every_order(terms, sse):
    allowed, additions = {frozenset(each): sse(each) for each in allowed_subsets(terms)}, []
    for order in permutations(terms):
        path = [frozenset(order[:size]) for size in range(len(terms) + 1)]
        if all(each in allowed for each in path):
            gains = dict(zip(order, -np.diff([allowed[each] for each in path]), strict=True))
            additions.append([gains[term] for term in terms])
    return np.mean(additions, axis=0) / sse(())


@pytest.mark.parametrize("formula", FORMULAS)
def test_shares_average_every_order_that_respects_margins(analyse, formula):
    fields = {"data": table(), "formula": formula, "weights": "w"}
    result, fit = analyse("importance", **fields), analyse("fit", **fields)
    refit = refitter(table(), fit["conventions"]["r_squared"] == "centered", "w")
    assert column(result) == approx(over_every_order(list(column(fit, "term")), lambda terms: refit(terms)[0]))
    assert column(result).sum() == approx(fit["fit"]["r_squared"], rel=1e-12)
    assert column(result, "share").sum() == approx(1)
    assert column(result, "rank")[column(result).argmax()] == 1


@pytest.mark.parametrize("formula", FORMULAS[1:5])
def test_sampled_orders_agree_within_their_stated_error(analyse, formula, monkeypatch):
    exact = column(analyse("importance", data=table(), formula=formula))
    monkeypatch.setattr(shapley, "MOST_EXACT_TERMS", 0)
    monkeypatch.setattr(module, "_MOST_ORDERS", 4000)
    first, again, other = (analyse("importance", data=table(), formula=formula, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert "sampled_orders" in [notice["code"] for notice in first["notices"]]
    # A term that always comes last has no sampling error, only rounding.
    assert (abs(column(first) - exact) < 4 * column(first, "sampling_error") + 1e-13).all()
    assert column(first, "sampling_error").max() < 0.01
    assert column(first).sum() == approx(exact.sum())


@pytest.mark.parametrize("count", [17, 25])
def test_orthogonal_terms_get_their_own_r_squared(analyse, count):
    random = np.random.default_rng(0)
    columns = np.linalg.qr(np.column_stack([np.ones(40), random.normal(size=(40, count))]))[0].T[1:]
    y = random.normal(size=40)
    data = {f"x{index}": each.tolist() for index, each in enumerate(columns)}
    result = analyse("importance", data=data | {"y": y.tolist()}, response="y")
    assert column(result) == approx((columns @ y) ** 2 / (40 * y.var()))
    assert (result["conventions"]["orders"] == "all") == (count <= 20)


def test_summaries_repeated_rows_units_and_origins_change_nothing(analyse):
    data = table()
    expected = column(analyse("importance", data=repeated(data), formula=FORMULAS[0]))
    for source in (
        {"data": data, "weights": "k", "weight_kind": "frequency"},
        {"summary": summary_of(repeated(data), "yabcde")},
    ):
        assert column(analyse("importance", formula=FORMULAS[0], **source)) == approx(expected, rel=1e-10)
    a = np.rint(np.array(data["a"]) * 100)
    fields = {"formula": "y ~ a * g + b", "resamples": 50}
    expected = analyse("importance", data=data | {"a": a.tolist()}, **fields)
    moved = {"a": a + 1.7e12, "y": np.array(data["y"]) * 1e150, "b": np.array(data["b"]) * 1e-100}
    found = analyse("importance", data=data | {name: values.tolist() for name, values in moved.items()}, **fields)
    for name in ("shapley_r_squared", "ci_high"):
        assert column(found, name) == approx(column(expected, name), rel=1e-10)


def test_powers_of_epoch_milliseconds_match_exact_arithmetic(analyse):
    data, sse = clock_table()
    result = analyse("importance", data=data, formula="y ~ t + I(t^2) + I(t^3) + x")
    assert column(result) == approx(over_every_order(["t", "I(t^2)", "I(t^3)", "x"], sse), rel=1e-10)


@pytest.mark.parametrize("formula", ["y ~ a * g + b", "y ~ a + b + total", "y ~ 0 + a + b", "y ~ 0 + g + a"])
def test_a_resample_is_a_refit_of_its_rows(analyse, formula, monkeypatch):
    data = table()
    # Level p, the reference, is lost.
    counts = np.random.default_rng(0).integers(0, 3, 60) * (np.array(data["g"]) != "p")
    monkeypatch.setattr(module, "_drawing", lambda model, random: lambda: counts.astype(float))
    result = analyse("importance", data=data, formula=formula, weights="w", resamples=1)
    refit = analyse("importance", data=repeated(data | {"k": counts}), formula=formula, weights="w")
    assert column(result, "ci_low") == approx(column(refit), rel=1e-9)
    assert column(result, "share_ci_high") == approx(column(refit, "share"), rel=1e-9)


def test_intervals_match_a_plain_bootstrap(analyse, monkeypatch):
    data, random = table(n=150), np.random.default_rng(9)
    values, draws = np.array([repeated(data)[name] for name in "yab"]), []
    for _ in range(2000):
        (_, ya, yb), (_, _, ab), _ = np.corrcoef(values[:, random.integers(values.shape[1], size=values.shape[1])])
        both = (ya**2 + yb**2 - 2 * ya * yb * ab) / (1 - ab**2)
        draws.append([(both + ya**2 - yb**2) / 2, (both + yb**2 - ya**2) / 2])
    draws = np.array(draws)

    def check(**source):
        result = analyse("importance", formula="y ~ a + b", resamples=2000, confidence_level=0.8, **source)
        ends = np.array([column(result, "ci_low"), column(result, "ci_high")])
        assert (abs(ends - np.quantile(draws, [0.1, 0.9], axis=0)) < 0.2 * draws.std(axis=0)).all()
        assert column(result, "ranks_first")[0] == approx((draws[:, 0] > draws[:, 1]).mean(), abs=0.05)
        assert column(result, "ranks_first").sum() == approx(1)

    check(data=repeated(data))
    check(data=data, weights="k", weight_kind="frequency")
    # Copies within a cluster add no information.
    tripled = {name: np.repeat(each, 3).tolist() for name, each in zip("yab", values, strict=True)}
    check(data=tripled | {"id": (np.arange(values.size) // 3).tolist()}, cluster="id", covariance="CR1")
    monkeypatch.setattr(module, "_MOST_ORDERS_WORTH", 0)
    monkeypatch.setattr(module, "_ORDERS_PER_RESAMPLE", 4)
    check(data=repeated(data))


def test_degenerate_fits(analyse):
    constant = analyse("importance", data=table(), formula="one ~ a + b", resamples=10)
    assert list(column(constant)) == [None, None]
    exact = analyse("importance", data=table(), formula="total ~ a + b + c", resamples=20)
    assert column(exact).sum() == approx(1)
    assert (column(exact, "ci_low") < column(exact, "ci_high")).all()
    nothing = analyse("importance", data=table(), formula="y ~ one")
    assert (column(nothing)[0], column(nothing, "share")[0]) == (0, None)
    tiny = analyse("importance", data={"y": [1, 1, 2], "a": [1, 2, 4]}, formula="y ~ a", resamples=100)
    assert "resamples_dropped" in [notice["code"] for notice in tiny["notices"]]
    assert column(tiny, "ci_high") == approx([1])


def test_refusals(refusal, client_with):
    fields = {"data": table(), "formula": "y ~ a + b"}
    assert refusal("importance", **fields, resamples=10**6)["code"] == "too_large"
    assert refusal("importance", **fields, seed=-1)["code"] == "invalid_request"
    assert "`covariance`" in refusal("importance", **fields, covariance="HC1")["detail"]
    assert "`cluster`" in refusal("importance", **fields, covariance="CR1", cluster="site")["detail"]
    assert refusal("importance", data=table(), formula="y ~ 1")["code"] == "invalid_request"
    assert refusal("importance", summary=summary_of(table(), "yab"), response="y", resamples=9)["code"] == "needs_rows"
    # The shares themselves take no time, so it is the resamples that run out of it, however busy the machine.
    many = dict(zip("yab", np.random.default_rng(0).integers(100, size=(3, 200_000)).tolist(), strict=True))
    body = {"data": many, "formula": "y ~ a + b", "resamples": 10_000}
    slow = client_with(max_compute_seconds=2, access_log=False).post("/v1/importance", json=body).json()
    assert slow["code"] == "too_slow"
    assert "`resamples`" in slow["detail"]


def test_each_group_gets_the_shares_of_its_own_rows(analyse):
    data = table()
    data["h"][0] = "solo"
    result = analyse("importance", data=data, formula="y ~ a + b + g", by="h")
    assert result["terms"] == analyse("importance", data=data, formula="y ~ a + b + g")["terms"]
    solo, *others = result["groups"]
    assert (solo["terms"], solo["notices"][0]["code"]) == ([], "too_few_rows")
    for group in others:
        alone = analyse("importance", data=data, formula="y ~ a + b + g", where=f"h == '{group['name']}'")
        assert column(group, "shapley_r_squared") == approx(column(alone, "shapley_r_squared"))
    assert "yOffset" in str(analyse("plots/importance", data=data, formula="y ~ a + b + g", by="h"))


def test_a_term_has_a_direction_only_where_its_coefficient_gives_one(analyse):
    data = table()
    data["y"] = (9 * np.array(data["a"]) - 9 * np.array(data["b"]) + data["y"]).tolist()
    result = analyse("importance", data=data, formula="y ~ a + b + g + c + I(c^2)")
    assert [term["direction"] for term in result["terms"]] == ["positive", "negative", None, None, None]
