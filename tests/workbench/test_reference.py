"""The /docs page, in a browser and behind a real nginx that strips a path prefix."""

import time

import pytest

pytestmark = pytest.mark.integration


def test_try_it_out_needs_only_a_file_and_a_formula(browser, prefixed, tmp_path):
    (file := tmp_path / "table.csv").write_text("x,y\n1,2\n2,5\n3,6\n4,9\n")
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{prefixed}/docs")
        fit = page.locator("#operations-Fit_and_tests-fit")
        fit.locator(".opblock-summary-control").click()
        fit.get_by_role("button", name="Try it out").click()
        fit.get_by_label("Request content type").select_option("multipart/form-data")
        fit.locator("[data-property-name=data] input[type=file]").set_input_files(file)
        fit.locator("[data-property-name=formula] input[type=text]").fill("y ~ x")
        # The page takes in what was typed only after a pause.
        time.sleep(1)
        with page.expect_response(f"{prefixed}/v1/fit") as sent:
            fit.get_by_role("button", name="Execute").click()
        assert sent.value.status == 200, sent.value.text() + fit.locator(".curl").inner_text()
        assert sent.value.json()["coefficients"][1]["estimate"] == pytest.approx(2.2)
