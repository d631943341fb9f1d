"""The route that serves the page. No browser is needed."""

import re
from urllib.parse import urljoin

import pytest


def test_the_page_and_all_it_links_to_load_without_a_key(client_with):
    client = client_with(api_keys="secret", access_log=False)
    page = client.get("/")
    assert page.headers["content-type"] == "text/html; charset=utf-8"
    waiting, seen = set(re.findall(r'(?:src|href)="([^"]+)"', page.text)), set()
    while waiting:
        seen.add(link := waiting.pop())
        response = client.get(f"/{link}")
        assert response.status_code == 200, link
        if link.endswith(".js"):
            assert response.headers["content-type"].startswith("text/javascript")
            waiting |= {urljoin(link, name) for name in re.findall(r'from "(.+)";', response.text)} - seen
    assert "workbench/service/snippets.js" in seen


def test_the_policy_allows_no_other_host_and_nothing_inline(client):
    policy = client.get("/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none';")
    sources = {source for directive in policy.split("; ") for source in directive.split()[1:]}
    assert sources == {"'none'", "'self'", "'script'", "data:"}


@pytest.mark.parametrize(
    "name", ["nothing.js", "..%2Fapp.py", "views/..%2F..%2Fapp.py", "views", "%2E%2E", "index.html"]
)
def test_only_its_own_files_are_served(client, name):
    assert client.get(f"/workbench/{name}").json()["code"] == "not_found"
