"""The service, installed outside the checkout in each way that a user would."""

import json
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import httpx
import pytest

from betahat.analyses.examples import SAMPLE

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")


def install(folder, requirement):
    venv.create(folder, with_pip=True)
    pip = [folder / "bin/pip", "install", "--quiet", "--constraint", ROOT / ".constraints.txt"]
    subprocess.run([*pip, requirement], check=True, cwd=folder)
    return [folder / "bin/betahat"]


def assert_it_fits(service):
    with httpx.Client(base_url=service.url, trust_env=False) as client:
        assert client.post("/v1/fit", json={"data": SAMPLE, "formula": "price ~ area"}).json()["fit"]["n"] == 24
        assert client.post("/v1/datasets", content=b"x;y\n1;2\n3;4\n").status_code == 201
        assert client.get("/docs").status_code == 200


def test_from_a_wheel(tmp_path, serve):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True)
    assert_it_fits(serve(program=install(tmp_path / "venv", next(tmp_path.glob("*.whl")))))


def test_from_a_git_url(tmp_path, serve):
    assert_it_fits(serve(program=install(tmp_path / "venv", f"git+{ROOT.as_uri()}")))


def test_the_commands_of_the_dockerfile(tmp_path, serve):
    source, prefix = tmp_path / "source", tmp_path / "betahat"
    source.mkdir()
    for sources in re.findall(r"^COPY (?!--)(.+) \S+$", DOCKERFILE, re.M):
        for name in sources.split():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    command = re.search(r"^RUN python (.+)", DOCKERFILE, re.M)[1].replace("/opt/betahat", str(prefix))
    subprocess.run(f"{sys.executable} {command}", shell=True, check=True, cwd=source)
    shutil.rmtree(source)
    program, *arguments = json.loads(re.search(r"^ENTRYPOINT (.+)", DOCKERFILE, re.M)[1])
    assert arguments == ["serve", "--host", "0.0.0.0"]
    service = serve(program=[prefix / "bin" / program])
    assert_it_fits(service)
    python, *check = json.loads(
        re.search(r"^HEALTHCHECK .* CMD (.+)", DOCKERFILE, re.M)[1].replace("8000", str(service.port))
    )
    assert subprocess.call([prefix / "bin" / python, *check]) == 0
