"""The /docs page, in a browser and behind a real nginx that strips a path prefix."""

import time

import pytest

from tests.servers import free_port, started

pytestmark = pytest.mark.integration

NGINX = """daemon off; master_process off; pid {folder}/pid; error_log stderr notice; events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}; proxy_temp_path {folder};
    fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port};
        location /stats/ {{ proxy_pass {upstream}/; proxy_set_header Host $http_host; }}
    }}
}}"""


@pytest.fixture
def prefixed(service, tmp_path):
    port, settings = free_port(), tmp_path / "nginx.conf"
    settings.write_text(NGINX.format(folder=tmp_path, port=port, upstream=service.url))
    with started(["nginx", "-e", "stderr", "-c", str(settings)], port) as proxy:
        proxy.wait_for_log("nginx/")
        yield f"{proxy.url}/stats"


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
