"""Every analysis in every format."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.anova import anova_lm

import betahat
from betahat.analyses.examples import SAMPLE
from betahat.analyses.registry import ANALYSES
from betahat.analyses.result import BaseResult
from betahat.errors import InvalidRequest
from betahat.render.formats import MEDIA_TYPES
from tests.made_up import staff
from tests.render.samples import compile_latex

TABULAR = [name for name, each in ANALYSES.items() if issubclass(each.result_type, BaseResult)]
MARKUP = "=<i>&$_#%{\\x|\x1b[0m"


def example(name, **more):
    """The analysis's own example, on data in which one level is markup."""
    fields = json.loads(json.dumps(dict(ANALYSES[name].request_type.example)))
    if "district" in fields.get("data", ()):
        fields["data"]["district"] = [MARKUP if each == "Centre" else each for each in fields["data"]["district"]]
    return fields | more


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("betahat.analyses.report.page.can_draw", lambda: False)


@pytest.mark.parametrize("name", TABULAR)
def test_every_analysis_renders_in_every_format(name, client):
    result = ANALYSES[name](**example(name))
    for format in MEDIA_TYPES:
        assert_renders(name, result, format, client)


def assert_renders(name, result, format, client):
    response = client.post(f"/v1/{name}?format={format}", json=example(name))
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith(MEDIA_TYPES[format])
    if name != "report":
        assert response.text == result.render(format)
    for table in result.tables():
        written = result.render(format, table.name)
        if format == "csv":
            header, *rows = list(csv.reader(io.StringIO(written))) or [[]]
            assert header == list(table.data)
            assert len(rows) == len(result.to_frame(table.name))
            assert not any(cell.startswith("=") for row in rows for cell in row)
        else:
            assert "\x1b" not in written
            assert "<i>" not in written or format == "text"
            assert not {"nan", "None", "inf"} & set(written.split())


@pytest.mark.parametrize("name", TABULAR)
def test_every_result_has_a_title_and_names_its_confidence_level(name):
    result = ANALYSES[name](**example(name))
    assert result.document().title != BaseResult.title
    assert len(result.table())
    if any(column.is_bound for table in result.tables() for column in table.columns):
        assert result.conventions["confidence_level"] == 0.95
    assert str(result) + "\n" == result.render("text")
    assert "<table>" in result._repr_html_()


@pytest.mark.parametrize("name", ANALYSES)
def test_every_result_and_plot_names_its_filter_and_weights(name):
    analysis = ANALYSES[name]
    if "where" not in analysis.request_type.model_fields:
        pytest.skip("It takes no filter.")
    fields = example(name, where="keep > 0", weights="mass")
    n = len(next(iter(fields["data"].values())))
    fields["data"] |= {"keep": [1] * n, "mass": [1 + row % 2 for row in range(n)]}
    if name == "calibrate":
        fields["at"] = fields.get("at", {}) | {"mass": [1]}
    answer = analysis(**fields)
    is_plot = name not in TABULAR
    conventions = (answer.spec["usermeta"] if is_plot else answer.to_dict())["conventions"]
    assert (conventions["where"], conventions["weights_column"]) == ("keep > 0", "mass")
    shown = " ".join(answer.spec["title"]["subtitle"]) if is_plot else str(answer)
    assert "here keep > 0; precision weights mass" in shown


def test_clusters_and_time_are_named():
    clustered = betahat.fit(SAMPLE, "price ~ area", covariance="CR1", cluster="agent")
    assert clustered.conventions["cluster_column"] == "agent"
    assert "clustered by agent; 6 clusters; CR1 standard errors" in str(clustered)
    assert betahat.anova(SAMPLE, "price ~ area", time="sold").conventions["time_column"] == "sold"
    assert not {"where", "weights_column", "cluster_column"} & betahat.fit(SAMPLE, "price ~ area").conventions.keys()


@pytest.mark.integration
def test_the_latex_of_every_analysis_compiles(tmp_path):
    results = [ANALYSES[name](**example(name)) for name in TABULAR]
    text, _ = compile_latex("\n\\clearpage\n".join(result.render("latex") for result in results), tmp_path)
    assert all(result.document().title.split()[-1].removesuffix("²") in text for result in results)


@pytest.mark.parametrize("kind", ["classical", "HC3", "CR1"])
def test_vcov_is_that_of_statsmodels(kind):
    table = staff().assign(firm=lambda rows: np.arange(len(rows)) % 12)
    theirs = {
        "classical": {},
        "HC3": {"cov_type": "HC3"},
        "CR1": {"cov_type": "cluster", "cov_kwds": {"groups": table.firm}},
    }
    expected = smf.ols("y ~ x + z", table).fit(**theirs[kind]).cov_params()
    result = betahat.fit(table, "y ~ x + z", vcov=True, covariance=kind, cluster="firm" if kind == "CR1" else None)
    assert_allclose(result.vcov.matrix, expected, rtol=1e-9)
    assert (result.to_frame("vcov").set_index("name").to_numpy() == result.vcov.matrix).all()


def test_vcov_is_null_for_an_aliased_coefficient():
    table = staff().assign(twice=lambda rows: 2 * rows.x)
    matrix = betahat.fit(table, "y ~ x + twice + z", vcov=True).vcov.matrix
    assert np.isnan(matrix[2]).all()
    assert_allclose(matrix[np.ix_([0, 1, 3], [0, 1, 3])], smf.ols("y ~ x + z", table).fit().cov_params())


def test_compared_models_stand_side_by_side():
    formulas = ["price ~ area", "price ~ area + age"]
    result, (small, large) = (
        betahat.compare(SAMPLE, formulas),
        (smf.ols(each, pd.DataFrame(SAMPLE)).fit() for each in formulas),
    )
    lines = [line.split() for line in str(result).splitlines()]
    at = lines.index(["area", f"{small.params.area:.3f}", f"{large.params.area:.3f}"])
    assert lines[at + 1] == [f"({small.bse.area:.3f})", f"({large.bse.area:.3f})"]
    assert ["R²", f"{small.rsquared:.4f}", f"{large.rsquared:.4f}"] in lines
    figures = pd.read_csv(io.StringIO(result.render("csv"))).fillna({"name": ""}).set_index(["name", "statistic"])
    assert_allclose(figures.loc["age", "estimate"], [np.nan, large.params.age], rtol=1e-12)
    assert figures.loc["", "f"].model_2 == pytest.approx(large.compare_f_test(small)[0])


def test_lack_of_fit_has_its_pure_error_table():
    table = pd.DataFrame(SAMPLE).assign(w=lambda rows: 1 + rows.age % 3)
    line, cells = (smf.wls(each, table, weights=table.w).fit() for each in ("price ~ rooms", "price ~ C(rooms)"))
    parts = betahat.diagnostics(table, "price ~ rooms", weights="w").to_frame("lack_of_fit")
    assert_allclose(parts.ss, [line.ssr - cells.ssr, cells.ssr, line.ssr])
    assert parts.df.tolist() == [4, 18, 22]
    assert parts.f[0] == pytest.approx(anova_lm(line, cells).F[1])
    assert betahat.diagnostics(table, "price ~ area + age").lack_of_fit is None


def test_an_unknown_table_or_format_lists_the_known_ones(tmp_path):
    result = betahat.fit(SAMPLE, "price ~ area")
    with pytest.raises(InvalidRequest, match="'coefficients', 'terms'"):
        result.render("csv", "coef")
    with pytest.raises(InvalidRequest, match="'latex'"):
        result.save(tmp_path / "fit.docx")
    result.save(tmp_path / "fit.md")
    assert (tmp_path / "fit.md").read_text(encoding="utf-8") == result.render("markdown")


def test_what_holds_for_one_model_or_group_is_noted():
    assert "(2) Reference levels: district = Centre." in str(
        betahat.compare(SAMPLE, ["price ~ area", "price ~ district"])
    )
    assert "In 'Centre', 'Harbour', 'Hills': Because of" in str(
        betahat.fit_groups(SAMPLE, "price ~ area * age", by="district")
    ).replace("\n", " ")


@pytest.mark.parametrize("name", TABULAR)
def test_a_document_is_the_json_with_the_cells_that_text_shows(name, client):
    answer = client.post(f"/v1/{name}?format=document", json=example(name)).json()
    document, text = answer.pop("document"), client.post(f"/v1/{name}?format=text", json=example(name)).text
    assert answer == client.post(f"/v1/{name}?format=json", json=example(name)).json()
    columns = [column for block in document["blocks"] if block["kind"] == "table" for column in block["columns"]]
    assert columns
    assert all(cell in text for column in columns for cell in column["cells"])


@pytest.mark.parametrize(("name", "error"), [("anova", "the terms before it"), ("extra-ss", "the reduced model")])
def test_a_table_of_tests_says_what_f_and_partial_r_squared_rest_on(name, error):
    plain, robust = (ANALYSES[name](**example(name, covariance=each)).render("text") for each in ("classical", "HC3"))
    assert f"the error left by {error}" in plain
    assert ("Wald test" in plain, "Wald test under HC3" in robust) == (False, True)
