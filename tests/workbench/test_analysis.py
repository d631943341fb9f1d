"""From a table to a diagnosed model."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

from tests.workbench.bench import as_csv

pytestmark = pytest.mark.integration

SMALL = "y\tx\n1.5\t1\n2.1\t2\n3.9\t3\n4.2\t4\n5.8\t5\n"


def test_the_sample_shows_the_figures_of_statsmodels(bench, expect):
    bench.take_sample()
    wheat = pd.read_csv(f"{bench.url}/workbench/wheat.csv").rename(columns={"yield": "y"}).dropna()
    full = smf.ols("y ~ nitrogen + rainfall + soil_ph + seed_rate + variety", wheat).fit()
    assert bench.column("#fit", "Estimate")["nitrogen"] == pytest.approx(full.params["nitrogen"])
    assert bench.column("#fit", "Std. error")["variety[Bronze]"] == pytest.approx(full.bse["variety[T.Bronze]"])
    assert bench.figures("#fit")["R²"] == f"{full.rsquared:.3f}"
    expect(bench["#fit tbody tr"].nth(2)).to_contain_text(f"{full.params['rainfall']:.6f}")
    expect(bench[".notice:visible"]).to_have_text(["2 of 96 rows were dropped for missing values in 'soil_ph'."])

    ss = anova_lm(full, typ=2).sum_sq["variety"]
    assert bench.column("#anova", "Sum of squares")["variety"] == pytest.approx(ss)
    assert bench.column("#anova", "Partial R²")["variety"] == pytest.approx(ss / (ss + full.ssr))
    bench["#anova-type"].select_option("1")
    bench.settle()
    first = smf.ols("y ~ nitrogen", wheat).fit()
    assert bench.column("#anova", "Sum of squares")["nitrogen"] == pytest.approx(first.ess)

    scale = wheat.rainfall.std() / wheat.y.std()
    assert bench.column("#standardized", "b*")["rainfall"] == pytest.approx(full.params["rainfall"] * scale)

    for term in ("soil_ph", "seed_rate"):
        bench["#tested"].get_by_label(term).check()
    expect(bench["#extra-ss .formula"]).to_have_text("SSR(soil_ph, seed_rate | nitrogen, rainfall, variety)")
    f, _, _ = full.compare_f_test(smf.ols("y ~ nitrogen + rainfall + variety", wheat).fit())
    assert bench.figures("#extra-ss")["F"] == f"{f:.2f}"
    bench["#given-rest"].uncheck()
    bench["#given"].get_by_label("nitrogen").check()
    expect(bench["#extra-ss .formula"]).to_have_text("SSR(soil_ph, seed_rate | nitrogen)")
    assert bench.column("#extra-ss", "SSE")["Reduced"] == pytest.approx(first.ssr)
    assert all(request.url.startswith((bench.url, "data:")) for request in bench.requests)


def test_every_plot_on_offer_is_drawn(bench, expect):
    bench.take_sample()
    expect(bench["#plot-grid img"]).to_have_count(4)
    for choice in bench["#plot-choice option"].all_text_contents()[1:]:
        bench["#plot-choice"].select_option(choice)
        expect(bench["#chosen-plot img"]).to_have_attribute("alt", choice)
    assert bench["#plots img"].evaluate_all("(all) => Promise.all(all.map((i) => i.decode().then(() => 1)))") == [1] * 5


def test_the_samples_remedy_clears_its_finding_and_can_be_undone(bench, expect):
    bench.take_sample()
    expect(bench[".finding h3"]).to_have_text(["linearity"])
    bench.press("Refit with this formula")
    expect(bench["#findings .clear"]).to_be_visible()
    assert bench["#formula"].input_value().endswith("+ I(nitrogen^2)")
    assert bench.column("#fit", "Estimate")["I(nitrogen^2)"] < 0
    bench.press("Undo the remedy")
    expect(bench[".finding h3"]).to_have_text(["linearity"])
    expect(bench["#response"]).to_be_visible()


def troubled_table():
    random = np.random.default_rng(3)
    x, noise = random.uniform(1, 10, 200), random.normal(size=200)
    drift = noise.copy()
    for row in range(1, 200):
        drift[row] += 0.7 * drift[row - 1]
    columns = {
        "x": x,
        "twin": x + random.normal(0, 0.05, 200),
        "plain": x + noise,
        "fanning": x + noise * x,
        "drifting": x + drift,
        "stray": x + noise + 25 * (np.arange(200) == 7),
        "growing": np.exp(0.3 * x + 0.3 * noise),
    }
    return as_csv({name: values.tolist() for name, values in columns.items()})


@pytest.mark.parametrize(
    ("formula", "finding", "place", "outcome"),
    [
        ("fanning ~ x", "constant variance", "#fit", "Standard errors: HC3"),
        ("drifting ~ x", "independence", "#fit", "AR(1) ρ"),
        ("stray ~ x", "outliers", ".remedy:visible", "Rows downweighted"),
        ("plain ~ x + twin", "collinearity", ".remedy:visible", "Effective df"),
    ],
)
def test_each_kind_of_remedy_runs(bench, expect, formula, finding, place, outcome):
    bench.choose(troubled_table())
    bench.fit(formula)
    bench[f".finding:has(h3:text-is('{finding}')) button"].click()
    expect(bench[place]).to_contain_text(outcome)
    bench.settle()
    assert "coefficients" in json.loads(bench.run(bench.command(place)))
    expect(bench[".problem"]).to_have_count(0)


def test_the_rarer_remedies_run_too(bench, expect):
    model = {"formula": "yield ~ rainfall"}
    remedies = [
        {"path": "/v1/plots/qq", "fields": model},
        {"path": "/v1/collinearity", "fields": model},
        {"path": "/v1/fit", "fields": model | {"errors": "independent", "covariance": "HAC"}},
    ]
    findings = [{"assumption": "normality", "message": "Made up.", "remedy": remedy} for remedy in remedies]
    bench.page.route(
        "**/v1/diagnostics", lambda route: route.fulfill(json=route.fetch().json() | {"findings": findings}), times=1
    )
    bench.take_sample()
    bench.press("Draw the plot")
    expect(bench[".remedy img"]).to_be_visible()
    bench.press("Run the remedy")
    expect(bench[".remedy .answer pre"]).to_contain_text("condition_indices")
    bench.press("Refit with this formula")
    expect(bench["#fit"]).to_contain_text("Standard errors: HAC")
    assert [bench[each].input_value() for each in ("#covariance", "#errors")] == ["HAC", "independent"]


def test_box_cox_leads_from_picked_columns_to_a_formula(bench, expect):
    bench.choose(troubled_table())
    bench["#response"].select_option("growing")
    for box in bench["#predictors input:enabled"].all():
        box.set_checked(box.input_value() == "x")
    bench.fit()
    bench.page.get_by_role("button", name="Find the best power").first.click()
    bench[".remedy"].get_by_role("button", name="Refit with this formula").click()
    expect(bench["#fit .formula"]).to_have_text("log(growing) ~ x")


def test_a_pasted_table_can_be_saved_for_its_command(bench, expect):
    bench.press("Paste")
    bench["#pasted"].fill(SMALL)
    bench.press("Read it")
    expect(bench["#reading"]).to_contain_text("5 rows, 2 columns")
    expect(bench["#reading"]).to_contain_text("split at each tab")
    bench.fit()
    bench["#fit .command summary"].click()
    with bench.page.expect_download() as download:
        bench.press("Save pasted.txt")
    download.value.save_as(bench.folder / download.value.suggested_filename)
    assert json.loads(bench.run(bench.command("#fit")))["coefficients"][1]["estimate"] == pytest.approx(1.07)


@pytest.mark.parametrize(
    ("event", "name"),
    [
        ("data.items.add(new File([text], 'a.tsv')); return new DragEvent('drop', { dataTransfer: data })", "a.tsv"),
        ("data.setData('text/plain', text); return new ClipboardEvent('paste', { clipboardData: data })", "pasted.txt"),
    ],
)
def test_a_table_can_be_dropped_or_pasted_anywhere(bench, expect, event, name):
    bench.page.evaluate(f"(text) => document.dispatchEvent(((data) => {{ {event} }})(new DataTransfer()))", SMALL)
    expect(bench["#reading"]).to_contain_text(f"{name} · 5 rows")


def test_a_refusal_leads_to_the_reading_option_that_it_names(bench, expect):
    bench.choose("y\tx\n1,500\t1\n2,100\t2\n3,900\t3\n4,200\t4\nTotal\t10\n")
    expect(bench["#reading [role=alert]"]).to_contain_text("total_row=drop")
    bench.press("Set total_row")
    bench[":focus"].select_option("drop")
    bench.press("Read again")
    expect(bench["#reading tbody tr"].first).to_contain_text("invalid")
    bench.fit("y ~ x")
    bench.press("Set decimal")
    bench[":focus"].select_option(",")
    bench.press("Read again")
    expect(bench["#fit .formula"]).to_have_text("y ~ x")
    assert bench.column("#fit", "Estimate")["x"] == pytest.approx(0.99)
    assert json.loads(bench.run(bench.command("#fit")))["coefficients"][1]["estimate"] == pytest.approx(0.99)
    bench.choose(SMALL)
    assert "?" not in bench.command("#reading")


def test_a_refused_model_leaves_no_figures_of_the_one_before(bench, expect):
    bench.take_sample()
    bench.fit("yield ~ nitrogn")
    expect(bench["#fit [role=alert]"]).to_contain_text("Did you mean 'nitrogen'?")
    expect(bench[".results table:visible, .results img:visible"]).to_have_count(0)
    bench["#where"].fill('variety != "Amber"')
    bench.fit("yield ~ nitrogen + variety")
    assert list(bench.column("#fit", "Estimate")) == ["(Intercept)", "nitrogen", "variety[Copper]"]


@pytest.mark.parametrize("formula", ["y ~ x + double", "double ~ x", "y ~ 1", "same ~ x", "I(y * 1e200) ~ 0 + x"])
def test_what_is_undefined_is_never_shown_as_a_number(bench, formula):
    bench.choose("y,x,double,same\n1,1,2,5\n3,2,4,5\n2,3,6,5\n6,4,8,5\n")
    bench.fit(formula)
    text = bench[".results"].text_content()
    assert bench.figures("#fit")["Rows used"] == "4"
    assert "—" in text
    assert [word for word in ("NaN", "[object", "∞") if word in text] == []
    assert not {"null", "undefined", "false"} & set(bench[".results td, .results dd"].all_text_contents())


def test_the_keyboard_alone_gets_from_the_sample_to_a_test_and_a_remedy(bench, expect):
    def tab_to(selector):
        for _ in range(80):
            bench.page.keyboard.press("Tab")
            if bench[selector].evaluate("(target) => target === document.activeElement"):
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to("#sample")
    bench.page.keyboard.press("Enter")
    bench[".finding button"].wait_for()
    tab_to(".finding button")
    bench.page.keyboard.press("Enter")
    expect(bench["#fit-title"]).to_be_focused()
    expect(bench["#findings .clear"]).to_be_visible()
    tab_to("#tested input[value=soil_ph]")
    bench.page.keyboard.press("Space")
    expect(bench["#extra-ss .formula"]).to_contain_text("SSR(soil_ph |")
    assert bench["input:not([hidden]), select, textarea"].evaluate_all(
        "(all) => all.every((control) => control.labels.length || control.ariaLabel)"
    )


def test_a_narrow_screen_never_scrolls_sideways(open_bench, service, expect):
    bench = open_bench(service, width=320, height=640)
    bench.choose(troubled_table().replace("twin", "a_very_long_name_" * 8), name="long_" * 20 + ".csv")
    bench.fit()
    expect(bench["#fit-title"]).to_be_in_viewport()
    bench["details"].evaluate_all("(all) => all.forEach((each) => (each.open = true))")
    assert bench.page.evaluate("document.documentElement.scrollWidth") == 320
