from xml.etree import ElementTree

import pytest

from tests.analyses.subset_cases import table


def test_importance_draws_the_shares_largest_first(analyse):
    fields = {"data": table(), "formula": "y ~ e + a * g + b", "resamples": 40}
    terms = sorted(analyse("importance", **fields)["terms"], key=lambda term: term["rank"])
    values = analyse("plots/importance", **fields)["data"]["values"]
    signs = {"positive": "+", "negative": "\N{MINUS SIGN}", None: ""}
    assert [row.pop("sign") for row in values] == [signs[term["direction"]] for term in terms]
    assert values == [{name: term[name] for name in values[0]} for term in terms]
    assert {"term", "shapley_r_squared", "ci_low"} <= values[0].keys()


def test_means_draws_every_cell(analyse):
    fields = {"data": table(), "formula": "y ~ g * sparse + a", "within": "sparse"}
    means = analyse("means", **fields, variable="g")["means"]
    for name in ("variable", "term"):
        values = analyse("plots/means", **fields, **{name: "g"})["data"]["values"]
        assert values == [{name: mean[name] for name in values[0]} for mean in means]


@pytest.mark.parametrize(
    ("kind", "fields"), [("importance", {"resamples": 20}), ("means", {"variable": "a.b'<c>", "within": "h"})]
)
def test_odd_names_are_drawn_as_text(client, kind, fields):
    body = {"data": table() | {"a.b'<c>": table()["g"]}, "response": "y", "predictors": ["a.b'<c>", "h"], **fields}
    svg = client.post(f"/v1/plots/{kind}", json=body, headers={"Accept": "image/svg+xml"}).text
    assert "a.b'<c>" in ElementTree.fromstring(svg).itertext()


def test_refusals(error_of):
    assert error_of("plots/importance", data=table(), formula="one ~ a")["code"] == "not_estimable"
    assert "`variable`" in error_of("plots/means", data=table(), formula="y ~ g")["detail"]
    assert "Swap" in error_of("plots/means", data=table(), formula="y ~ g + C(site)", term="g", within="site")["detail"]
