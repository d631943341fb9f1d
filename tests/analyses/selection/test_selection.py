import math

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from tests.analyses.subset_cases import FORMULAS, allowed_subsets, clock_table, refitter, repeated, summary_of, table

CRITERIA = ["bic", "aic", "adj_r_squared", "cp"]
SEARCHES = ["exhaustive", "forward", "backward", "stepwise"]


def scorer(refit, terms, n, criterion):
    sse, rank = refit(terms)
    mse = sse / (n - rank)

    def score(subset):
        sse, rank = refit(subset)
        if criterion in ("aic", "bic"):
            return n * math.log(sse) + rank * (2 if criterion == "aic" else math.log(n))
        return sse / mse + 2 * rank if criterion == "cp" else sse / (n - rank)

    return score


def terms_of(analyse, data, formula):
    return [term["term"] for term in analyse("fit", data=data, formula=formula)["terms"]]


@pytest.mark.parametrize("formula", FORMULAS)
def test_exhaustive_search_equals_brute_force(analyse, formula):
    for seed, criterion in enumerate(CRITERIA):
        data, weights = table(seed), {"weights": "w"} if seed % 2 else {}
        terms, refit = terms_of(analyse, data, formula), refitter(data, "0 +" not in formula, **weights)
        score, subsets = scorer(refit, terms, 60, criterion), list(allowed_subsets(terms))
        result = analyse("select", data=data, formula=formula, criterion=criterion, **weights)
        assert [each["size"] for each in result["best_by_size"]] == list(range(len(terms) + 1))
        for best in result["best_by_size"]:
            assert tuple(best["terms"]) in subsets
            assert (best["ss_error"], best["rank"]) == approx(refit(best["terms"]))
            assert score(best["terms"]) == approx(min(score(each) for each in subsets if len(each) == best["size"]))
        least = min(map(score, subsets))
        assert score(result["selected"]["terms"]) == approx(least)
        assert result["selected"]["size"] == min(len(each) for each in subsets if score(each) == approx(least))


@pytest.mark.parametrize("search", SEARCHES[1:])
@pytest.mark.parametrize("formula", FORMULAS)
def test_each_step_is_the_best_move_and_the_last_has_none(analyse, formula, search):
    data = table(len(formula))
    terms, refit = terms_of(analyse, data, formula), refitter(data, "0 +" not in formula)
    score, subsets = scorer(refit, terms, 60, "aic"), set(map(frozenset, allowed_subsets(terms)))
    result = analyse("select", data=data, formula=formula, search=search, criterion="aic")
    current = frozenset(terms if search == "backward" else ())

    def best_move():
        barred = {"forward": current, "backward": set(terms) - current, "stepwise": ()}[search]
        moves = {current ^ {term} for term in terms if term not in barred} & subsets
        return min(map(score, moves), default=math.inf)

    for step in result["steps"][1:]:
        expected, before = best_move(), score(current)
        assert step["action"] == ("drop" if step["term"] in current else "add")
        current ^= {step["term"]}
        assert score(current) == approx(expected)
        assert score(current) < before + 1e-9
        assert (step["ss_error"], step["rank"]) == approx(refit(current))
    assert best_move() > score(current) - 1e-9
    assert result["selected"]["terms"] == [term for term in terms if term in current]


def test_stepwise_drops_a_term_that_later_ones_make_needless(analyse):
    a, b, blur, error = np.random.default_rng(1).normal(size=(4, 200))
    data = {"y": (a + b + error / 10).tolist(), "a": a.tolist(), "b": b.tolist(), "proxy": (a + b + blur / 2).tolist()}
    result = analyse("select", data=data, formula="y ~ .", search="stepwise")
    moves = [(step["action"], step["term"]) for step in result["steps"]]
    assert (moves[:2], moves[-1]) == ([("start", None), ("add", "proxy")], ("drop", "proxy"))
    assert result["selected"]["formula"] == "y ~ a + b"


def test_the_figures_are_those_of_refits(analyse):
    fields = {"data": table(), "weights": "w"}
    result = analyse("select", formula="y ~ a * g + b + offset(c)", **fields)
    mse = analyse("fit", formula=result["formula"], **fields)["fit"]["mse"]
    assert "post_selection" in [notice["code"] for notice in result["notices"]]
    for best in result["best_by_size"]:
        fit = analyse("fit", formula=best["formula"], **fields)["fit"]
        for name in ("rank", "ss_error", "r_squared", "adj_r_squared", "aic", "bic"):
            assert best[name] == approx(fit[name], rel=1e-10)
        assert best["cp"] == approx(fit["ss_error"] / mse - 60 + 2 * fit["rank"])


@pytest.mark.parametrize("search", SEARCHES)
def test_keep_holds_an_interaction_with_its_margins(analyse, search):
    result = analyse("select", data=table(), formula="y ~ a + b + d * e", keep=["e : d"], search=search)
    assert {"d", "e", "d:e"} <= set(result["selected"]["terms"])
    assert min(each["size"] for each in result["best_by_size"] or result["steps"]) >= 3
    assert "margins_kept" in [notice["code"] for notice in result["notices"]]
    for formula, keep in (("y ~ a", ["a"]), ("y ~ 1", [])):
        assert (
            analyse("select", data=table(), formula=formula, keep=keep, search=search)["selected"]["formula"] == formula
        )


@pytest.mark.parametrize("search", SEARCHES)
def test_summaries_repeated_rows_and_units_change_nothing(analyse, search):
    data, fields = table(3), {"formula": FORMULAS[0], "search": search}
    expected = analyse("select", data=repeated(data), **fields)["selected"]
    del expected["terms"]
    for source in (
        {"data": data, "weights": "k", "weight_kind": "frequency"},
        {"summary": summary_of(repeated(data), "yabcde")},
    ):
        found = analyse("select", **source, **fields)["selected"]
        assert {name: found[name] for name in expected} == approx(expected)
    for unit in (1e-100, 1e150):
        scaled = {name: (np.array(repeated(data)[name]) * unit ** (-1) ** (name == "a")).tolist() for name in "yabcde"}
        found = analyse("select", data=scaled, **fields)["selected"]
        assert (found["formula"], found["cp"]) == (expected["formula"], approx(expected["cp"]))


def test_powers_of_epoch_milliseconds_match_exact_arithmetic(analyse):
    data, sse = clock_table()
    result = analyse("select", data=data, formula="y ~ t + I(t^2) + I(t^3) + x")
    for best in result["best_by_size"]:
        rivals = [each for each in allowed_subsets(["t", "I(t^2)", "I(t^3)", "x"]) if len(each) == best["size"]]
        assert best["ss_error"] == approx(min(map(sse, rivals)), rel=1e-11)


@pytest.mark.parametrize("search", SEARCHES)
def test_an_exact_fit_takes_the_fewest_terms_that_make_it(analyse, search):
    data = table()
    data["y"] = (np.array(data["b"]) * 0.3 - np.array(data["d"]) + 7).tolist()
    selected = analyse("select", data=data, formula=FORMULAS[0], search=search)["selected"]
    assert (selected["terms"], selected["r_squared"], selected["bic"], selected["cp"]) == (["b", "d"], 1, None, None)
    selected = analyse("select", data=data, formula="one ~ a + b", search=search)["selected"]
    assert (selected["terms"], selected["r_squared"]) == ([], None)


@pytest.mark.parametrize("search", SEARCHES)
def test_a_model_with_no_residual_df_is_never_selected(analyse, search):
    assert analyse("select", data=table(n=6), formula=FORMULAS[0], search=search)["selected"]["rank"] < 6


def test_a_hopeless_search_names_the_way_out(client_with):
    values = np.random.default_rng(0).normal(size=(71, 90)).round(3)
    data = {f"x{index}": column.tolist() for index, column in enumerate(values)}
    client = client_with(max_compute_seconds=5, access_log=False)
    for count in (60, 70):
        body = {"data": data, "response": "x70", "predictors": list(data)[:count]}
        problem = client.post("/v1/select", json=body).json()
        assert problem["code"] == "too_slow"
        assert "stepwise" in problem["detail"]
        assert client.post("/v1/select", json=body | {"search": "stepwise"}).status_code == 200


def test_refusals(error_of):
    fields = {"data": table(), "formula": "y ~ a + b"}
    assert error_of("select", **fields, keep=["c"])["code"] == "unknown_term"
    for name, value in (("covariance", "HC3"), ("errors", "ar1"), ("time", "a"), ("confidence_level", 0.9)):
        assert f"`{name}`" in error_of("select", **fields, **{name: value})["detail"]
    assert error_of("select", data=table(), formula="total ~ a + b", criterion="cp")["code"] == "not_estimable"
