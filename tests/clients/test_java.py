import json
from pathlib import Path

import numpy as np
import pytest

from betahat.analyses.examples import SAMPLE
from tests.clients.journey import run

pytestmark = pytest.mark.integration


def test_the_default_http_client_gets_a_fit(tmp_path, service):
    program, body = Path(__file__).with_name("JavaUser.java"), {"data": SAMPLE, "formula": "price ~ area"}
    answers = run(tmp_path, "java", program, service.url, "client-key", json.dumps(body)).splitlines()
    slope = np.polyfit(SAMPLE["area"], SAMPLE["price"], 1)[0]
    assert [json.loads(each)["coefficients"][1]["estimate"] for each in answers] == pytest.approx([slope] * 2)
