"""Whole jobs in Firefox, behind nginx, with whatever browsers do differently."""

import pandas as pd
import pytest
import statsmodels.formula.api as smf

from tests.workbench.firefox import ENTER, TAB, running_firefox
from tests.workbench.tables import as_csv, shops, shops_file

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with running_firefox(tmp_path_factory.mktemp("firefox")) as firefox:
        yield firefox


@pytest.fixture
def firefox(running, prefixed):
    running.faults.clear()
    running.open(prefixed)
    yield running
    assert running.faults == []


def test_from_a_messy_file_to_a_report(firefox):
    firefox.choose(shops_file(), "Filialen.csv")
    firefox.wait_for("#rows", "Fläche m²")
    firefox.press("Fit the model", "See what to do")
    firefox.wait_for(".finding table", str(shops()["Umsatz"][36]))
    firefox.press("Leave out row 36", "Fit")
    truth = smf.ols("Umsatz ~ Q('Fläche m²') + Werbung", pd.DataFrame(shops()).drop(36)).fit()
    firefox.wait_for("#fit .figures", f"{truth.rsquared:.4f}")
    firefox.press("Undo")
    firefox.wait_for("#fit .scope", "59 of 60 rows")
    firefox.press("Findings", "Leave out row 36", "Werbung")
    firefox.wait_for("#stale", "The form has changed")
    firefox.press("Fit it now", "Compare")
    firefox.wait_for(".analysis .answer", "(2) Umsatz ~ `Fläche m²`")
    firefox.press("Undo", "Predict")
    firefox.click(".new-row input")
    firefox.value("document.activeElement.select()")
    firefox.type(f"200{TAB}10{ENTER}")
    estimate = firefox.value("document.querySelector('[data-table=predictions] tbody').innerHTML")
    assert f"{truth.params @ [1, 200, 10]:.12f}"[:10] in estimate
    firefox.press("Download the report")
    report = firefox.folder / "Filialen-report.html"
    firefox.until(lambda: report.exists() and "</html>" in report.read_text(), "report")
    assert "58 of 60 rows" in report.read_text()


def test_every_tab_answers_and_the_plots_are_drawn(firefox):
    firefox.press("Sample")
    for name in ("Data", "Findings", "Plots", "Effects", "Means", "Importance", "Tests", "Predict", "Compare"):
        firefox.press(name)
        assert firefox.text(".problem") == ""
        assert firefox.text(".results table") or name in ("Findings", "Plots")
    firefox.until(lambda: firefox.value("[...document.images].every((each) => each.naturalWidth)"), "plots")
    assert firefox.value("document.querySelectorAll('.plots img').length") == 5


def test_a_file_saved_again_changes_nothing(firefox, serve):
    firefox.open(serve(cache_mb=0).url)
    firefox.choose(shops_file())
    firefox.press("Fit the model")
    (firefox.folder / "table.csv").write_bytes(b"\n".join(shops_file().split(b"\n")[:23]))
    firefox.press("Tests")
    firefox.wait_for(".analysis .scope", "59 of 60 rows")


def test_names_stay_text_and_a_typed_filter_is_fitted_by_enter(firefox):
    markup = "<img src=x onerror=alert(1)>"
    firefox.choose(as_csv({"y": [1, 3, 2, 6, 5], markup: [1, 2, 4, 8, 9]}).encode())
    firefox.click("#where")
    firefox.type(f"y > 1{ENTER}")
    firefox.wait_for("#fit table", markup)
    firefox.wait_for("#fit .scope", "where y > 1")


def test_a_file_too_large_for_the_proxy_is_named_as_such(firefox):
    firefox.choose(b"y,x\n" + b"1.25,2.5\n" * 130_000)
    firefox.wait_for("[role=alert]", "too large for a proxy")


def test_on_a_phone_the_fit_comes_into_sight(firefox, prefixed):
    firefox.open(prefixed, width=375, height=700)
    firefox.press("Sample")
    assert 0 < firefox.value("document.querySelector('#fit .figures').getBoundingClientRect().top") < 350
    firefox.wait_for("#fit .more", "Scroll")
    assert firefox.value("document.documentElement.scrollWidth <= innerWidth")
