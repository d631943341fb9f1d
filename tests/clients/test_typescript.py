import json
import shutil
from pathlib import Path

import pytest

from tests.clients.journey import assert_right_answers, run

pytestmark = pytest.mark.integration

VERSIONS = {"openapi-fetch": "0.17.0", "openapi-typescript": "7.13.0", "typescript": "5.9.3"}


def test_a_strictly_typed_program_gets_the_right_answers(folder, service):
    (folder / "package.json").write_text(json.dumps({"type": "module", "dependencies": VERSIONS}))
    shutil.copy(Path(__file__).with_name("typescript_user.ts"), folder / "user.ts")
    run(folder, "npm", "install", "--ignore-scripts", "--no-audit", "--no-fund")
    run(folder, "node_modules/.bin/openapi-typescript", "openapi.json", "--output", "betahat.d.ts")
    run(folder, "node_modules/.bin/tsc", "--strict", "--module", "nodenext", "--target", "es2022", "user.ts")
    assert_right_answers(folder, service, "node", "user.js")
