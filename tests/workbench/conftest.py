import shutil
from contextlib import ExitStack

import pytest

from tests.servers import free_port, running_service, started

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


@pytest.fixture(scope="module")
def browser():
    # Imported late, since the other tests run without the `integration` extra.
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need `chromium` on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture(scope="module")
def prefixed(tmp_path_factory):
    """The URL of a service behind a real nginx, which strips a path prefix and takes bodies of up to 1 MB."""
    port, folder = free_port(), tmp_path_factory.mktemp("nginx")
    with running_service() as service:
        (settings := folder / "nginx.conf").write_text(NGINX.format(folder=folder, port=port, upstream=service.url))
        with started(["nginx", "-e", "stderr", "-c", str(settings)], port) as proxy:
            proxy.wait_for_log("nginx/")
            yield f"{proxy.url}/stats"


@pytest.fixture
def open_bench(browser, tmp_path):
    """`open_bench(url)`: a new page. The test fails on any script error, dialog or breach of the page's policy."""
    from tests.workbench.bench import Bench

    benches = []
    with ExitStack() as stack:

        def open_bench(url, width=1366, height=650):
            context = stack.enter_context(browser.new_context(viewport={"width": width, "height": height}))
            benches.append(Bench(context.new_page(), url, tmp_path))
            return benches[-1]

        yield open_bench
    assert [fault for bench in benches for fault in bench.faults] == []


@pytest.fixture
def bench(open_bench, prefixed):
    return open_bench(prefixed)


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=15_000)
    return expect
