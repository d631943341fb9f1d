import json
from xml.etree import ElementTree

import pytest
import vl_convert

from betahat.render.plots import images
from betahat.render.plots.vega_lite import VEGA_LITE_VERSION
from tests.made_up import columns, staff

KINDS = [
    "residuals",
    "qq",
    "scale-location",
    "leverage",
    "cooks",
    "added-variable",
    "coefficients",
    "correlation",
    "observed-fitted",
]
BODY = {"data": columns(staff(n=30)), "formula": "y ~ x"}
SVG, PNG = {"accept": "image/svg+xml"}, {"accept": "image/png"}


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).iter() if each.text]


def expressions(value):
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            if key in ("signal", "expr", "test", "update") and isinstance(each, str):
                yield each
            yield from expressions(each)


@pytest.mark.parametrize("kind", KINDS)
def test_names_stay_text(client, kind):
    table, name = staff(n=30), "odd.[0]'\"+<script>&\x07"
    body = {"data": columns({name: table.x, f"{name}y": table.y}), "response": f"{name}y"}
    response = client.post(f"/v1/plots/{kind}", json=body)
    spec = response.json()
    assert spec["usermeta"]["rows"]["used"] == 30
    assert response.headers["betahat-dataset-id"] not in response.text
    compiled = list(expressions(vl_convert.vegalite_to_vega(spec, vl_version=VEGA_LITE_VERSION)))
    assert compiled
    assert not [each for each in compiled if "odd" in each]
    image = client.post(f"/v1/plots/{kind}", json=body, headers=SVG)
    assert image.headers["content-type"] == "image/svg+xml"
    assert {spec["title"]["text"], spec["title"]["subtitle"][0]} <= set(texts(image.text))
    assert "<script" not in image.text


@pytest.mark.parametrize("name", ["constructor", "__proto__", "valueOf"])
@pytest.mark.parametrize("kind", ["coefficients", "residuals"])
def test_names_that_javascript_objects_have_are_drawn(client, kind, name):
    body = {"data": columns({name: staff().x, "y": staff().y}), "response": "y", "term": name}
    image = client.post(f"/v1/plots/{kind}", json=body, headers=SVG)
    assert name in texts(image.text)


def test_huge_labels_are_cut_before_vega_measures_them_and_stay_apart(client):
    labels = ["a", "w" * 60_000 + "1", "w" * 60_000 + "2"]
    body = {"data": {"g": labels * 3, "y": [1, 4, 9, 2, 5, 7, 3, 3, 8]}, "formula": "y ~ g"}
    image = client.post("/v1/plots/coefficients", json=body, headers=SVG)
    assert len(image.content) < 60_000
    assert sum("www" in text for text in texts(image.text)) == 2


@pytest.mark.parametrize("kind", KINDS)
def test_an_exact_fit_in_huge_units_is_drawn(client, kind):
    body = {"data": {"x": [1, 2, 4], "y": [1e150, 2e150, 4e150]}, "formula": "y ~ x"}
    image = client.post(f"/v1/plots/{kind}", json=body, headers=SVG)
    assert "exact_fit" in image.headers["betahat-notices"]
    assert "y ~ x" in texts(image.text)
    assert max(map(len, texts(image.text))) < 100


def test_png_is_drawn_again_after_the_renderer_has_stopped(client):
    first = client.post("/v1/plots/qq", json=BODY, headers=PNG)
    assert first.headers["content-type"] == "image/png"
    assert first.content.startswith(b"\x89PNG")
    images._RENDERER._process.kill()
    images._RENDERER._process.wait()
    assert client.post("/v1/plots/qq", json=BODY, headers=PNG).content == first.content


def test_the_renderer_loads_no_url(serve):
    service = serve()
    spec = {"data": {"url": f"{service.url}/healthz"}, "mark": "point"}
    with pytest.raises(images.InvalidRequest):
        images.render(json.dumps(spec).encode(), as_png=False)


def test_without_the_extra_images_are_refused_and_specs_are_not(client, monkeypatch):
    monkeypatch.setattr(images, "find_spec", lambda name: None)
    assert "betahat[plots]" in client.post("/v1/plots/qq", json=BODY, headers=PNG).json()["detail"]
    assert client.post("/v1/plots/qq", json=BODY).status_code == 200


def test_an_unknown_kind_lists_the_kinds(refusal):
    problem = refusal("plots/histogram", **BODY)
    assert problem["code"] == "invalid_request"
    assert all(kind in problem["detail"] for kind in KINDS)


@pytest.mark.parametrize("field", [{"term": "x"}, {"confidence_level": 0.9}])
def test_a_field_that_the_kind_cannot_honour_is_refused(refusal, field):
    assert next(iter(field)) in refusal("plots/cooks", **BODY, **field)["detail"]
