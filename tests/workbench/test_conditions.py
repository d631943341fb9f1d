"""The page against a service that is locked, forgetful, slow, busy or away."""

import json
import sys

import httpx
import pytest

pytestmark = pytest.mark.integration

WITHOUT_PLOTS = "import sys; sys.modules['vl_convert'] = None; from betahat.cli import main; main()"


def uploads(bench):
    return [each.url for each in bench.posts() if each.headers["content-type"].startswith("multipart/")]


def assert_all_is_shown(bench, expect):
    expect(bench["#plot-grid img"]).to_have_count(4)
    expect(bench["#fit table, #anova table, #standardized .interval >> nth=2"]).to_be_visible()
    bench.settle()
    expect(bench[".problem"]).to_have_count(0)


def hold(bench, path):
    """Keeps the next request for `path` from the service. The list it returns gets the route."""
    held = []
    bench.page.route(f"**{path}", lambda route: held.append(route), times=1)
    return held


def test_with_the_cache_off(open_bench, serve, expect):
    bench = open_bench(serve(cache_mb=0))
    bench.take_sample()
    assert_all_is_shown(bench, expect)
    expect(bench["#reading"]).to_contain_text("each request carries the file")


def test_the_file_is_sent_once_and_once_more_when_the_service_has_forgotten_it(bench, expect):
    bench.take_sample()
    assert uploads(bench) == [f"{bench.url}/v1/datasets"]
    dataset_id = bench.posts()[-1].post_data_json["dataset_id"]
    for again, act in enumerate([lambda: bench["#plot-choice"].select_option("Correlations"), bench.fit], 2):
        assert httpx.delete(f"{bench.url}/v1/datasets/{dataset_id}", trust_env=False).status_code == 204
        act()
        assert_all_is_shown(bench, expect)
        assert len(uploads(bench)) == again


def test_with_an_api_key(open_bench, serve, expect):
    key = "k3y-of-the-test"
    bench = open_bench(serve(api_keys=key))
    bench.press("Sample")
    for typed, refusal in (("wrong", "needs an API key"), (key, "not one of this service's")):
        expect(bench["#reading [role=alert]"]).to_contain_text(refusal)
        expect(bench["#key"]).to_be_focused()
        bench["#key"].fill(typed)
        bench["#key"].press("Enter")
    assert_all_is_shown(bench, expect)
    assert key not in bench.page.content() + bench.page.url + json.dumps(bench.page.context.storage_state())
    assert json.loads(bench.run(bench.command("#fit"), API_KEY=key))["rows"]["used"] == 94


def test_without_the_plots_extra(open_bench, serve, expect):
    bench = open_bench(serve(program=(sys.executable, "-c", WITHOUT_PLOTS)))
    bench.take_sample()
    expect(bench["#no-plots"]).to_be_visible()
    expect(bench["#no-plots"]).to_contain_text("pip install '.[plots]'")
    expect(bench[".problem"]).to_have_count(0)
    assert "vega-lite" in json.loads(bench.run(bench.command(".plot")))["$schema"]


@pytest.mark.parametrize("path", ["/v1/fit", "/v1/anova"])
def test_a_late_answer_never_replaces_a_newer_one(bench, expect, path):
    bench.take_sample()
    held = hold(bench, path)
    with bench.page.expect_request(f"**{path}"):
        bench.submit("yield ~ rainfall")
    expect(bench[".progress:visible"].first).to_be_visible()
    with bench.page.expect_event("requestfailed", lambda request: request.url.endswith(path)):
        bench.fit("yield ~ seed_rate")
    held[0].continue_()
    bench["#tested"].get_by_label("seed_rate").check()
    bench.settle()
    expect(bench["#fit .formula"]).to_have_text("yield ~ seed_rate")
    assert list(bench.column("#anova", "df")) == ["seed_rate", "Residual", "Total"]


def test_a_new_table_cancels_the_work_on_the_old_one(bench, expect):
    hold(bench, "/v1/fit")
    with bench.page.expect_request("**/v1/fit"):
        bench.press("Sample")
    with bench.page.expect_event("requestfailed"):
        bench.choose("y,x\n1,2\n3,5\n")
    expect(bench["#fit"]).to_be_hidden()
    expect(bench["#response option"]).to_have_text(["y", "x"])


def test_long_work_shows_its_time_and_can_be_stopped_and_tried_again(bench, expect):
    hold(bench, "/v1/diagnostics")
    bench.press("Sample")
    expect(bench["#findings .progress"]).to_contain_text(" s")
    expect(bench["#anova table"]).to_be_visible()
    bench["#findings"].get_by_role("button", name="Stop").click()
    expect(bench["#findings [role=alert]"]).to_have_text("Stopped.")
    bench.press("Try again")
    expect(bench[".finding"]).to_be_visible()


def test_a_busy_service_is_asked_again(bench, expect):
    busy = {"status": 503, "content_type": "application/problem+json", "json": {"code": "busy", "detail": "Busy."}}
    bench.page.route("**/v1/fit", lambda route: route.fulfill(**busy, headers={"Retry-After": "1"}), times=2)
    bench.press("Sample")
    expect(bench["#fit .progress"]).to_contain_text("The service is busy")
    assert_all_is_shown(bench, expect)


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda route: route.abort(), "did not answer"),
        (lambda route: route.fulfill(status=502, content_type="text/html", body="<h1>Bad</h1>"), "status 502"),
    ],
)
def test_one_failure_stays_in_its_panel(bench, expect, fail, message):
    bench.page.route("**/v1/anova", fail, times=1)
    bench.take_sample()
    expect(bench["[role=alert]"]).to_have_count(1)
    expect(bench["#anova [role=alert]"]).to_contain_text(message)
    bench.press("Try again")
    assert_all_is_shown(bench, expect)
