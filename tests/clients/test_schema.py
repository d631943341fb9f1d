"""What the generators need of the document. These need no generator."""

import json

import pytest


@pytest.fixture
def schemas(client):
    return client.get("/openapi.json").json()["components"]["schemas"]


def test_defaults_are_described_and_not_declared(schemas):
    assert '"default":' not in json.dumps(schemas)
    assert schemas["FitRequest"]["properties"]["confidence_level"]["description"].endswith("Default: `0.95`.")


def test_a_result_promises_the_fields_that_have_defaults(schemas):
    for name in ("Fit", "Reading"):
        assert schemas[name]["required"] == list(schemas[name]["properties"])


def test_requests_share_their_choices_and_a_namesake_keeps_its_own_type(schemas):
    for name in ("FitRequest", "FitRequestForm", "PredictRequest"):
        assert schemas[name]["properties"]["covariance"]["$ref"].endswith("/CovarianceKind")
    assert "HC3" in schemas["CovarianceKind"]["enum"]
    assert schemas["Summary"]["properties"]["covariance"]["anyOf"][0]["type"] == "array"
    assert schemas["RowCounts"]["properties"]["missing"]["type"] == "integer"
