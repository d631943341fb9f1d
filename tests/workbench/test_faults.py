"""Ways in which the page could mislead, lose work or leave its user stuck."""

import io

import pandas as pd
import pytest
import statsmodels.formula.api as smf

from tests.workbench.bench import OPEN
from tests.workbench.tables import SMALL, as_csv, shops, shops_file, troubled

pytestmark = pytest.mark.integration


def dispatch(bench, event, fill):
    script = f"""(text) => {{
        const data = new DataTransfer();
        {fill};
        const Kind = {{ drop: DragEvent, paste: ClipboardEvent }}["{event}"];
        document.dispatchEvent(new Kind("{event}", {{ dataTransfer: data, clipboardData: data }}));
    }}"""
    bench.page.evaluate(script, SMALL)
    bench.settle()


def test_a_flagged_row_is_shown_left_out_and_put_back(bench, expect):
    bench.choose(shops_file())
    expect(bench["#reading"]).to_contain_text("Summary rows were left out")
    bench.set(where="id != 5 | id == 99")
    bench.fit()
    bench.press("Findings")
    assert bench.column(".finding", "id") == {"36": 37}
    bench.press("Leave out row 36", "Data")
    bench.set(only="left_out")
    expect(bench["#rows tbody th"]).to_have_text(["4", "9", "36"])
    truth = smf.ols("Umsatz ~ Q('Fläche m²') + Werbung", pd.DataFrame(shops()).drop([4, 36])).fit()
    assert bench.column("#fit", "Estimate")["Werbung"] == pytest.approx(truth.params["Werbung"])
    bench.press("Undo")
    assert bench.figures()["n"] == "58"
    bench.set(only="")
    bench.press("Leave out row 2")
    bench["#rows"].get_by_label("Put back row 2", exact=True).click()
    expect(bench["#left-out button"]).to_have_count(0)

    # Its number would now be another row's.
    bench.press("Leave out row 2")
    bench.set(**{"option-skip_footer": "3"})
    bench.press("Read again")
    expect(bench["#last-step"]).to_contain_text("put back the rows left out")
    expect(bench["#left-out button"]).to_have_count(0)


def test_a_remedy_says_what_it_drops(bench, expect):
    bench.choose(as_csv(troubled()))
    bench.set(errors="ar1")
    bench.fit("stray ~ x")
    bench.press("Findings")
    expect(bench[".finding .row:has(button:text-is('Run a robust fit'))"]).to_contain_text("Without: Error process")
    bench.press("Run a robust fit")
    expect(bench[".remedy .warning"]).to_contain_text("leaves out the model’s setting for “Error process”")
    assert "`" not in bench["#findings"].inner_text()

    bench.press("Effects", "Importance")
    expect(bench[f"{OPEN} table"]).to_have_count(0)
    bench.press("Run it without “Error process”")
    expect(bench[f"{OPEN} .warning"]).to_contain_text("“Error process”")
    expect(bench[f"{OPEN} table"].first).to_be_visible()


def test_results_say_what_they_rest_on(bench, expect):
    bench.press("Sample")
    bench.set(covariance="HC3", where="nitrogen > 20")
    bench.fit()
    expect(bench["#fit .scope"]).to_contain_text("where nitrogen > 20")
    bench.press("Tests")
    expect(bench[OPEN]).to_contain_text("with the SSE of the whole model")
    bench.press("Extra sum of squares")
    bench[OPEN].get_by_label("rainfall").first.check()
    expect(bench[OPEN]).to_contain_text("F is a Wald test under HC3")
    expect(bench[OPEN]).to_contain_text("the error left by the reduced model")


def test_edits_not_yet_fitted_mark_the_results_and_survive(bench, expect):
    bench.press("Sample", "Findings")
    expect(bench["#stale"]).to_be_hidden()
    bench.set(where="rainfall > 300")
    bench["#predictors"].get_by_label("soil_ph").uncheck()
    bench.press("Refit with this formula")
    expect(bench["#findings .formula"]).to_contain_text("I(nitrogen^2)")
    bench.press("Data")
    bench.set(**{"option-decimal": "."})
    for step in ("Read again", "Undo", "Undo"):
        bench.press(step)
        expect(bench["#where"]).to_have_value("rainfall > 300")
        expect(bench["#predictors"].get_by_label("soil_ph")).not_to_be_checked()
        expect(bench["#stale"]).to_be_visible()
    bench.set(**{"option-decimal": "."})
    bench.press("Read again")
    bench.set(weights="seed_rate")
    bench.press("Undo")
    expect(bench["#weights"]).to_have_value("seed_rate")
    bench.press("Fit it now")
    expect(bench["#stale"]).to_be_hidden()


def test_the_formula_starts_from_the_columns_picked_and_is_kept(bench, expect):
    bench.press("Sample")
    bench["#predictors"].get_by_label("soil_ph").uncheck()
    bench.page.get_by_label("Type a formula").check()
    expect(bench["#formula"]).to_have_value("yield ~ nitrogen + rainfall + seed_rate + variety")
    bench["#formula"].fill("yield ~ log(rainfall)")
    for mode in ("Pick columns", "Type a formula"):
        bench.page.get_by_label(mode).check()
    expect(bench["#formula"]).to_have_value("yield ~ log(rainfall)")


def test_undo_survives_a_fit_without_change_a_paste_and_the_reference(bench, expect):
    bench.press("Sample", "Findings", "Refit with this formula", "Fit the model")
    with bench.page.expect_popup() as popup:
        bench.page.get_by_role("link", name="API reference").click()
    assert popup.value.url == f"{bench.url}/docs"
    popup.value.close()
    dispatch(bench, "paste", "data.setData('text/plain', text)")
    expect(bench["#source"]).to_contain_text("pasted.txt · 5 rows")
    bench.press("Undo")
    expect(bench["#findings .formula"]).to_contain_text("I(nitrogen^2)")
    bench.press("Undo")
    expect(bench[".finding h3"]).to_have_text(["Linearity"])


def test_another_sheet_is_picked_from_a_list(bench, expect):
    with pd.ExcelWriter(workbook := io.BytesIO()) as writer:
        for name, rows in (("2023", 30), ("Plan B", 12)):
            pd.DataFrame(troubled())[:rows].to_excel(writer, sheet_name=name, index=False)
    bench.choose(workbook.getvalue(), "book.xlsx")
    bench.set(sheet="Plan B")
    expect(bench["#source"]).to_contain_text("12 rows")


def test_a_refusal_names_the_file_and_on_a_laptop_the_next_step_is_in_sight(bench, expect):
    bench.choose("y,x\n1,2\n3,5\n4,4\ny,x\n2,2\n5,6\n7,9\n", "twice.csv")
    expect(bench["[role=alert]"]).to_contain_text("twice.csv was not read.")
    assert "`" not in bench["[role=alert]"].inner_text()
    expect(bench.button("Read again")).to_be_in_viewport(ratio=1)
    bench.set(**{"option-tables": "stack"})
    bench.press("Read again")
    expect(bench["#source"]).to_contain_text("6 rows")
    for control in (bench["#response"], bench.button("Fit the model"), bench.button("Read again")):
        expect(control).to_be_in_viewport(ratio=1)


def test_garbled_names_lead_to_the_encoding_and_the_model_follows(bench, expect):
    bench.choose(SMALL.replace("y\tx", "Größe\tHöhe").encode("cp850"))
    bench.fit()
    bench.press("Data", "Set the encoding")
    bench[":focus"].fill("cp850")
    bench.press("Read again")
    expect(bench["#fit .formula"]).to_have_text("Größe ~ Höhe")


def test_on_a_phone_the_fit_comes_into_sight_and_a_wide_table_says_so(open_bench, prefixed, expect):
    bench = open_bench(prefixed, width=320, height=640)
    bench.press("Sample")
    expect(bench["#fit .figures"]).to_be_in_viewport()
    expect(bench["#fit .more"].first).to_be_visible()
    bench.choose(as_csv(troubled()).replace("twin", "a_very_long_name_" * 8), name="long_" * 20 + ".csv")
    bench.fit()
    expect(bench["#fit .formula"]).to_be_in_viewport()
    for tab in ("Data", "Fit", "Findings", "Tests", "Predict", "Compare"):
        bench.press(tab)
        bench["details"].evaluate_all("(all) => all.forEach((each) => (each.open = true))")
        assert bench.page.evaluate("document.documentElement.scrollWidth") == 320, tab


def test_one_file_can_be_dropped_but_not_two_or_a_folder(bench, expect):
    dispatch(bench, "drop", "data.items.add(new File([text], 'a.tsv'))")
    dispatch(bench, "drop", "for (const name of ['b', 'c']) data.items.add(new File([text], name))")
    expect(bench["[role=alert]"]).to_contain_text("That is 2 files")
    (folder := bench.folder / "exports").mkdir()
    session = bench.page.context.new_cdp_session(bench.page)
    for kind in ("dragEnter", "dragOver", "drop"):
        data = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 300, "data": data})
    expect(bench["[role=alert]"]).to_contain_text("exports is a folder")
    expect(bench["#source"]).to_contain_text("a.tsv · 5 rows")


def test_a_file_too_large_for_the_proxy_is_named_as_such(bench, expect):
    bench.choose("y,x\n" + "1.25,2.5\n" * 130_000)
    expect(bench["[role=alert]"]).to_contain_text("too large for a proxy")


def test_the_advice_for_a_slip_reaches_the_page_with_the_backticks_that_it_advises(bench, expect):
    bench.choose("yield,soil ph,variety\n1,2,Amber\n3,5,Bronze\n2,2,Amber\n")
    for formula, where, advice in [
        ('yield ~ "soil ph"', "", "`soil ph`"),
        ("yield ~ 1", "variety == “Amber”", "Row filter has an unexpected"),
        ("yield ~ 1", "variety == “Bronze”", "as in `net sales`"),
    ]:
        bench.set(where=where)
        bench.fit(formula)
        expect(bench["[role=alert]"]).to_contain_text(advice)
