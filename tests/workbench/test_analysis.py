"""From a table to a result that can be handed on."""

import json

import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

from tests.workbench.bench import OPEN
from tests.workbench.tables import SMALL, as_csv, troubled

pytestmark = pytest.mark.integration

FULL = "y ~ nitrogen + rainfall + soil_ph + seed_rate + variety"


@pytest.fixture
def wheat(prefixed):
    return pd.read_csv(f"{prefixed}/workbench/wheat.csv").rename(columns={"yield": "y"}).dropna()


def test_the_sample_shows_the_figures_of_statsmodels(bench, wheat, expect):
    bench.press("Sample")
    full = smf.ols(FULL, wheat).fit()
    assert bench.column("#fit", "Estimate")["nitrogen"] == pytest.approx(full.params["nitrogen"])
    assert bench.column("#fit", "Std. error")["variety[Bronze]"] == pytest.approx(full.bse["variety[T.Bronze]"])
    assert bench.figures()["R²"] == f"{full.rsquared:.4f}"

    bench.press("Tests")
    assert bench.column(OPEN, "Sum of squares")["variety"] == pytest.approx(anova_lm(full, typ=2).sum_sq["variety"])
    bench[OPEN].get_by_label("Type", exact=True).select_option("1")
    bench.settle()
    first = smf.ols("y ~ nitrogen", wheat).fit()
    assert bench.column(OPEN, "Sum of squares")["nitrogen"] == pytest.approx(first.ess)

    bench.press("Extra sum of squares")
    for term in ("soil_ph", "seed_rate"):
        bench[f"{OPEN} [data-field=test]"].get_by_label(term).check()
    bench.settle()
    f, _, _ = full.compare_f_test(smf.ols("y ~ nitrogen + rainfall + variety", wheat).fit())
    assert bench.column(OPEN, "F") == {"SSR(soil_ph, seed_rate | nitrogen, rainfall, variety)": pytest.approx(f)}
    bench[f"{OPEN} [data-field=given]"].get_by_label("(no terms)").check()
    expect(bench[OPEN]).to_contain_text("SSR(soil_ph, seed_rate)")

    bench.press("Effects", "Means")
    means = bench.column(OPEN, "Estimate")
    assert means["Bronze"] == pytest.approx(full.predict(wheat.assign(variety="Bronze")).mean())
    assert all(request.url.startswith((bench.url, "data:")) for request in bench.requests)


def test_every_analysis_on_offer_answers_and_its_commands_run(bench, expect):
    bench.press("Sample")
    needs = {"Hypothesis": ("Constraints", "nitrogen = rainfall"), "Inverse prediction": ("Readings", "7, 8")}
    for tab in bench["#tabs button"].all_text_contents()[3:]:
        bench.press(tab)
        for title in bench["#analysis-choice button"].all_text_contents():
            bench.press(title)
            if title in needs:
                if title == "Inverse prediction":
                    at = "rainfall = 350; soil_ph = 6.5; seed_rate = 300; variety = Amber"
                    bench[OPEN].get_by_label("Set columns to").fill(at)
                bench[OPEN].get_by_label(needs[title][0]).fill(needs[title][1])
                bench[":focus"].blur()
            if title in ("Extra sum of squares", "By group"):
                bench.fit("yield ~ nitrogen + rainfall") if title == "By group" else None
                bench[OPEN].get_by_label("variety").first.check()
            bench.settle()
            assert bench[".problem"].all_text_contents() == [], title
            expect(bench[f"{OPEN} :is(table, img)"].first).to_be_visible()
            assert b"urn:betahat:problem" not in bench.run(bench.command(OPEN)), title
    assert {path.read_text()[:4] for path in bench.folder.glob("*.svg")} == {"<svg"}
    assert bench.posts()[-1].post_data_json["dataset_id"] not in bench.page.content()


def test_weights_clusters_references_and_absorbed_effects_reach_the_fit(bench, expect):
    data = pd.DataFrame(troubled())
    bench.choose(as_csv(troubled()))
    bench.set(response="plain")
    for box in bench["#predictors input:enabled"].all():
        box.set_checked(box.input_value() in ("x", "kind"))
    bench.set(weights="twin", cluster="site")
    expect(bench["#covariance"]).to_have_value("CR2")
    bench.set(covariance="CR1")
    bench["summary:text-is('Reference levels')"].click()
    bench["[data-field=levels] select"].select_option("b")
    bench.fit()
    truth = smf.wls("plain ~ x + C(kind, Treatment('b'))", data, weights=data.twin)
    truth = truth.fit(cov_type="cluster", cov_kwds={"groups": pd.factorize(data.site)[0]})
    assert bench.column("#fit", "Std. error")["kind[a]"] == pytest.approx(truth.bse.iloc[1])

    bench["summary:text-is('Absorbed effects')"].click()
    bench["#absorbed"].get_by_label("site").check()
    bench.fit()
    expect(bench["#fit .formula"]).to_have_text("plain ~ x + kind | site")
    within = smf.wls("plain ~ x + kind + site", data, weights=data.twin).fit()
    assert bench.column("#fit", "Estimate")["x"] == pytest.approx(within.params["x"])
    expect(bench["#verdict"]).to_contain_text("nothing else is cleared")

    # The service lists only ten of this column's levels.
    bench["#absorbed"].get_by_label("site").uncheck()
    bench["#predictors"].get_by_label("site").check()
    bench["[data-field=levels] input"].fill("s7")
    bench.set(cluster="")
    bench.fit()
    expect(bench["#fit"]).to_contain_text('C(site, ref = "s7")[s0]')


def test_rows_are_predicted_as_typed_or_from_a_file(bench):
    bench.press("Sample")
    bench.fit("yield ~ nitrogen + variety")
    bench.press("Predict", "Add a row")
    for place, nitrogen in enumerate(("40", "120.5")):
        bench[".new-row"].nth(place).get_by_label("variety").select_option("Copper")
        bench[".new-row"].nth(place).get_by_label("nitrogen").fill(nitrogen)
    bench[":focus"].press("Enter")
    bench.settle()
    every = pd.read_csv(f"{bench.url}/workbench/wheat.csv").rename(columns={"yield": "y"})
    new = pd.DataFrame({"nitrogen": [40, 120.5], "variety": "Copper"})
    truth = smf.ols("y ~ nitrogen + variety", every).fit().get_prediction(new).summary_frame()
    assert list(bench.column(OPEN, "95% PI high").values()) == pytest.approx(list(truth.obs_ci_upper))

    new[::-1].to_csv(bench.folder / "new.csv", index=False)
    bench[f"{OPEN} input[type=file]"].set_input_files(bench.folder / "new.csv")
    bench.button("Type rows instead").wait_for()
    bench.settle()
    for language in ("curl", "Python"):
        answer = json.loads(bench.run(bench.command(OPEN, language), {"curl": "sh"}.get(language, language)))
        assert answer["predictions"]["estimate"] == pytest.approx(list(truth["mean"][::-1]))
    assert list(pd.read_csv(bench.download("Save as CSV")).estimate) == pytest.approx(list(truth["mean"][::-1]))


def test_a_remedy_is_compared_with_the_model_before_it_and_reported(bench, wheat, expect):
    bench.press("Sample", "See what to do")
    expect(bench[".finding h3"]).to_have_text(["Linearity"])
    bench.press("Refit with this formula")
    expect(bench["#findings .clear"]).to_be_visible()
    bench.press("Compare")
    f, _, _ = smf.ols(f"{FULL} + I(nitrogen**2)", wheat).fit().compare_f_test(smf.ols(FULL, wheat).fit())
    expect(bench[f"{OPEN} tr:has-text('F against the previous')"]).to_contain_text(f"{f:.2f}")
    report = bench.download("Download the report")
    assert (report.name, "I(nitrogen^2)" in report.read_text()) == ("wheat-report.html", True)
    bench.press("Undo", "Findings")
    expect(bench[".finding h3"]).to_have_text(["Linearity"])
    expect(bench["#response"]).to_be_visible()


def test_each_kind_of_remedy_runs(bench, expect):
    bench.choose(as_csv(troubled()))
    for formula, label, place, outcome in [
        ("stray ~ x", "Run a robust fit", ".remedy:visible", "Robust"),
        ("plain ~ x + twin", "Run ridge regression", ".remedy:visible", "Effective df"),
        ("growing ~ x", "Find the best power", ".remedy:visible", "log(growing) ~ x"),
        ("fanning ~ x", "Refit to allow for it", "#findings .scope", "HC3"),
        ("drifting ~ x", "Refit to allow for it", "#findings .scope", "AR(1)"),
    ]:
        bench.set(covariance="classical")
        bench.fit(formula)
        bench.press("Findings", label)
        expect(bench[place]).to_contain_text(outcome)
        expect(bench[".problem"]).to_have_count(0)


def test_a_pasted_table_can_be_saved_for_its_command(bench, expect):
    bench.press("Paste")
    bench["#pasted"].fill(SMALL)
    bench.press("Read it")
    expect(bench["#reading"]).to_contain_text("split at each tab")
    bench.fit()
    bench["#fit .command summary"].click()
    bench.download("Save pasted.txt")
    assert json.loads(bench.run(bench.command("#fit")))["coefficients"][1]["estimate"] == pytest.approx(1.07)


def test_a_refusal_leads_to_the_reading_option_that_it_names(bench, expect):
    bench.choose("y\tx\n1,500\t1\n2,100\t2\n3,900\t3\n4,200\t4\n")
    bench.fit("y ~ x")
    bench["#fit-status"].get_by_role("button", name="Decimal").first.click()
    bench[":focus"].select_option(",")
    bench.press("Read again", "Fit")
    assert bench.column("#fit", "Estimate")["x"] == pytest.approx(0.99)
    assert json.loads(bench.run(bench.command("#fit")))["coefficients"][1]["estimate"] == pytest.approx(0.99)
    bench.choose(SMALL, "other.csv")
    expect(bench["#source"]).to_contain_text("other.csv · 5 rows")
    assert "?" not in bench.command("#reading")


def test_a_refused_model_leaves_no_figures_of_the_one_before(bench, expect):
    bench.press("Sample", "Tests")
    bench.fit("yield ~ nitrogn")
    expect(bench["#fit-status [role=alert]"]).to_contain_text("Did you mean 'nitrogen'?")
    expect(bench[".results table:visible, .results img:visible"]).to_have_count(0)
    expect(bench["#download"]).to_be_disabled()


def test_what_is_undefined_is_never_shown_as_a_number(bench):
    bench.choose("y,x,double,same\n1,1,2,5\n3,2,4,5\n2,3,6,5\n6,4,8,5\n")
    for formula in ["y ~ x + double", "double ~ x", "y ~ 1", "same ~ x", "I(y * 1e200) ~ 0 + x"]:
        bench.fit(formula)
        bench.press("Effects", "Tests", "Fit")
        assert bench.figures()["n"] == "4"
        assert [word for word in ("NaN", "[object") if word in bench[".results"].text_content()] == []
        assert not {"null", "undefined", "false"} & set(bench[".results td, .results dd"].all_text_contents())


def test_the_keyboard_alone_gets_from_the_sample_to_a_remedy_and_back(bench, expect):
    def enter(name):
        for _ in range(80):
            bench.page.keyboard.press("Tab")
            if bench.button(name).evaluate("(target) => target === document.activeElement"):
                bench.page.keyboard.press("Enter")
                return bench.settle()
        pytest.fail(f"Tab never reaches {name}")

    for name in ("Sample", "See what to do", "Refit with this formula"):
        enter(name)
    expect(bench["#last-step"]).to_be_focused()
    enter("Undo")
    expect(bench[".finding"]).to_be_visible()
    assert bench["input:not([hidden]), select, textarea"].evaluate_all(
        "(all) => all.every((each) => each.labels.length)"
    )
