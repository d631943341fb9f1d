"""The page against a service that is locked, forgetful, slow, busy or away."""

import json
import sys

import httpx
import pytest

from tests.workbench.bench import OPEN
from tests.workbench.tables import as_csv, troubled

pytestmark = pytest.mark.integration

WITHOUT_PLOTS = "import sys; sys.modules['vl_convert'] = None; from betahat.cli import main; main()"
SIGN_IN = {"status": 200, "content_type": "text/html", "body": "<h1>Sign in</h1>"}


def uploads(bench):
    return [each.url for each in bench.posts() if each.headers["content-type"].startswith("multipart/")]


def assert_all_is_shown(bench, expect):
    expect(bench["#verdict"]).to_contain_text("1 finding")
    expect(bench[".problem"]).to_have_count(0)


def hold(bench, path):
    """Keeps the next request for `path` from the service. The list it returns gets the route."""
    held = []
    bench.page.route(f"**{path}?*", lambda route: held.append(route), times=1)
    return held


def test_with_the_cache_off_a_file_saved_again_changes_nothing(open_bench, serve, expect):
    bench = open_bench(serve(cache_mb=0).url)
    bench.choose(as_csv(troubled()))
    expect(bench["#reading"]).to_contain_text("each request carries the file")
    bench.fit("plain ~ x")
    (bench.folder / "table.csv").write_text(as_csv({name: values[:20] for name, values in troubled().items()}))
    bench.press("Tests")
    assert bench.column(OPEN, "df")["Total"] == 199


def test_the_file_is_sent_once_and_once_more_when_the_service_has_forgotten_it(bench, expect):
    bench.press("Sample")
    assert uploads(bench) == [f"{bench.url}/v1/datasets"]
    dataset_id = bench.posts()[-1].post_data_json["dataset_id"]
    assert httpx.delete(f"{bench.url}/v1/datasets/{dataset_id}", trust_env=False).status_code == 204
    bench.press("Tests", "Collinearity")
    expect(bench[f"{OPEN} img"]).to_be_visible()
    assert len(uploads(bench)) == 2


def test_with_an_api_key(open_bench, serve, expect):
    key = "k3y-of-the-test"
    bench = open_bench(serve(api_keys=key).url)
    bench.press("Sample")
    for typed, refusal in (("wrong", "needs an API key"), (f"Bearer {key} ", "not one of this service’s")):
        expect(bench["[role=alert]"]).to_contain_text(refusal)
        expect(bench["#key"]).to_be_focused()
        bench["#key"].fill(typed)
        bench["#key"].press("Enter")
    assert_all_is_shown(bench, expect)
    for language, shell in (("curl", "sh"), ("Python", "Python")):
        assert json.loads(bench.run(bench.command("#fit", language), shell, API_KEY=key))["rows"]["used"] == 94
        assert key not in bench.page.content() + bench.page.url + json.dumps(bench.page.context.storage_state())


def test_without_the_plots_extra(open_bench, serve, expect):
    bench = open_bench(serve(program=(sys.executable, "-c", WITHOUT_PLOTS)).url)
    bench.press("Sample", "Plots")
    expect(bench[OPEN]).to_contain_text("pip install '.[plots]'")
    expect(bench[".problem"]).to_have_count(0)
    assert "vega-lite" in json.loads(bench.run(bench.command(OPEN)))["$schema"]


@pytest.mark.parametrize("path", ["/v1/fit", "/v1/anova"])
def test_a_late_answer_never_replaces_a_newer_one(bench, expect, path):
    bench.press("Sample", "Tests")
    held = hold(bench, path)
    with bench.page.expect_request(f"**{path}?*"):
        bench.submit("yield ~ rainfall")
    expect(bench[".progress:visible"].first).to_be_visible()
    with bench.page.expect_event("requestfailed", lambda request: path in request.url):
        bench.fit("yield ~ seed_rate")
    held[0].continue_()
    bench.settle()
    expect(bench["#fit .formula"]).to_have_text("yield ~ seed_rate")
    assert list(bench.column(OPEN, "df")) == ["seed_rate", "Residual", "Total"]


def test_a_new_table_cancels_the_work_on_the_old_one(bench, expect):
    hold(bench, "/v1/fit")
    with bench.page.expect_request("**/v1/fit?*"):
        bench.button("Sample").click()
    with bench.page.expect_event("requestfailed"):
        bench.choose("y,x\n1,2\n3,5\n")
    expect(bench["#response option"]).to_have_text(["y", "x"])
    expect(bench["#fit"]).to_be_hidden()


def test_long_work_shows_its_time_and_can_be_stopped_and_tried_again_by_keyboard(bench, expect):
    hold(bench, "/v1/fit")
    bench.button("Sample").click()
    expect(bench["#fit-status .progress"]).to_contain_text(" s")
    bench.press("Stop")
    expect(bench["[role=alert]"]).to_have_text("Stopped.")
    bench.page.keyboard.press("Enter")
    assert_all_is_shown(bench, expect)
    expect(bench["#fit-status"]).to_be_focused()


def test_a_busy_service_is_asked_again(bench, expect):
    busy = {"status": 503, "content_type": "application/problem+json", "json": {"code": "busy", "detail": "Busy."}}
    bench.page.route("**/v1/fit?*", lambda route: route.fulfill(**busy, headers={"Retry-After": "1"}), times=1)
    bench.button("Sample").click()
    expect(bench["#fit-status .progress"]).to_contain_text("The service is busy")
    assert_all_is_shown(bench, expect)


@pytest.mark.parametrize(
    ("path", "button", "fail", "message"),
    [
        ("anova", "Tests", lambda route: route.abort(), "did not answer"),
        ("anova", "Tests", lambda route: route.fulfill(**SIGN_IN | {"status": 502}), "status 502"),
        ("anova", "Tests", lambda route: route.fulfill(**SIGN_IN), "a page of its own"),
        ("report", "Download the report", lambda route: route.fulfill(**SIGN_IN), "a page of its own"),
    ],
)
def test_one_failure_stays_in_its_panel(bench, expect, path, button, fail, message):
    bench.page.route(f"**/v1/{path}?*", fail, times=1)
    bench.press("Sample", button)
    expect(bench["[role=alert]"]).to_contain_text(message)
    bench.press("Try again")
    assert_all_is_shown(bench, expect)
