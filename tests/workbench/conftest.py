import shutil
from contextlib import ExitStack

import pytest

from tests.servers import running_service


@pytest.fixture(scope="module")
def browser():
    # Imported late, since the other tests run without the `integration` extra.
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need `chromium` on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture(scope="module")
def service():
    with running_service() as service:
        yield service


@pytest.fixture
def open_bench(browser, tmp_path):
    """`open_bench(service)`: a new page. The test fails on any script error, dialog or breach of the page's policy."""
    from tests.workbench.bench import Bench

    benches = []
    with ExitStack() as stack:

        def open_bench(service, width=1360, height=900):
            context = stack.enter_context(browser.new_context(viewport={"width": width, "height": height}))
            benches.append(Bench(context.new_page(), service.url, tmp_path))
            return benches[-1]

        yield open_bench
    assert [fault for bench in benches for fault in bench.faults] == []


@pytest.fixture
def bench(open_bench, service):
    return open_bench(service)


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect
