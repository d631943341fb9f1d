"""Seeded, generated requests to every route: no 5xx, and no response outside the schema."""

import json

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from betahat.api.app import create_app
from betahat.settings import Settings
from tests.servers import running_service

DOCUMENT = json.loads(json.dumps(create_app(Settings()).openapi()))
SCHEMA = schemathesis.openapi.from_dict(DOCUMENT)
# Schemathesis fails on its own binary values when it mutates a form, so there files are plain strings.
WITHOUT_BINARY = schemathesis.openapi.from_dict(json.loads(json.dumps(DOCUMENT).replace(', "format": "binary"', "")))
OPERATIONS = [(path, method) for path, methods in DOCUMENT["paths"].items() for method in methods]
CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
]


@pytest.fixture(scope="module")
def url():
    with running_service(max_compute_seconds=2) as service:
        yield service.url


@pytest.mark.parametrize("examples", [8, pytest.param(60, marks=pytest.mark.integration)])
@pytest.mark.parametrize(("path", "method"), OPERATIONS)
def test_generated_requests(url, path, method, examples):
    operation = SCHEMA[path][method]
    content = DOCUMENT["paths"][path][method].get("requestBody", {}).get("content", {})
    example = content.get("application/json", {}).get("example")
    cases = operation.as_strategy()
    if content:
        cases |= WITHOUT_BINARY[path][method].as_strategy(generation_mode=GenerationMode.NEGATIVE)

    @seed(2718)
    @settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases)
    def check(case):
        case.call_and_validate(base_url=url, checks=CHECKS)
        if example and case.media_type == "application/json" and isinstance(case.body, dict):
            # A random request seldom holds a model, so each of its fields is also tried on one that does.
            for name, value in case.body.items():
                grafted = operation.Case(
                    path_parameters=case.path_parameters, body=example | {name: value}, media_type=case.media_type
                )
                grafted.call_and_validate(base_url=url, checks=CHECKS)

    check()
