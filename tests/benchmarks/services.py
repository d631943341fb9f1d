"""Starts betahat and its peers on loopback, and sends each a case in the form that it takes."""

import http.client
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from tests.benchmarks.orders import as_saved
from tests.servers import free_port, started

FOLDER = Path(__file__).parent
R_PACKAGES = ("plumber", "data.table", "car", "lmtest", "sandwich", "estimatr", "leaps", "glmnet", "MASS")
COMMANDS = {
    "betahat": [sys.executable, "-m", "betahat", "serve", "--port"],
    "python": [
        sys.executable,
        "-m",
        "uvicorn",
        "tests.benchmarks.python_peer:app",
        "--app-dir",
        FOLDER.parent.parent,
        "--no-access-log",
        "--port",
    ],
    "r": ["Rscript", FOLDER / "r_peer.R"],
}


def has_r():
    return succeeds("Rscript", "-e", f"for (name in c{R_PACKAGES!r}) find.package(name)")


def succeeds(*command):
    return bool(shutil.which(command[0])) and not subprocess.run(command, capture_output=True).returncode


def milliseconds(seconds):
    return "" if seconds is None else f"{seconds * 1e3:,.{2 if seconds < 0.01 else 0}f}"


@dataclass
class Service:
    name: str
    port: int
    pid: int
    _local: threading.local = field(default_factory=threading.local)

    @property
    def is_betahat(self):
        return self.name in ("betahat", "other")

    def requests(self, path, kind, content, fields):
        """The (path, content type, body) of each request that one answer takes."""
        table = "data"
        if not self.is_betahat and "?" in path:
            path = path.replace("plots/", "").replace("?format=", "-as-")
        if "model" in fields:
            table, fields = ("new_data", fields) if self.is_betahat else ("data", {})
        if kind in ("json", "rows"):
            body = orjson.dumps({table: orjson.Fragment(content), **fields})
            # plumber would otherwise parse the body twice.
            label = "application/octet-stream" if self.name == "r" else "application/json"
            return [(f"/v1/{path}" if self.is_betahat else f"/json/{path}", label, body)]
        if not self.is_betahat:
            query = quote(json.dumps(fields))
            return [(f"/{kind.removesuffix(' form')}/{path}?fields={query}", "application/octet-stream", content)]
        if not kind.endswith(" form"):
            return [("/v1/datasets", "application/octet-stream", content), (f"/v1/{path}", "application/json", fields)]
        pieces = []
        for name, value in ({"data": content} | fields).items():
            label = f'name="{name}"' + '; filename="data"' * (name == "data")
            text = value if name == "data" else value.encode() if isinstance(value, str) else orjson.dumps(value)
            pieces += [f"--0b5e55ed0ddba11\r\nContent-Disposition: form-data; {label}\r\n\r\n".encode(), text, b"\r\n"]
        body = b"".join([*pieces, b"--0b5e55ed0ddba11--\r\n"])
        return [(f"/v1/{path}", "multipart/form-data; boundary=0b5e55ed0ddba11", body)]

    def timed(self, requests):
        """Seconds from the first byte sent to the last one read, and the last answer."""
        # On a kept connection R's server waits 40 ms for a delayed acknowledgement, and servers close idle ones.
        connection = getattr(self._local, "connection", None)
        if connection is None or self.name == "r" or time.perf_counter() - self._local.last_used > 1:
            connection = self._local.connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)
            connection.connect()
        start, reply = time.perf_counter(), b""
        for path, content_type, body in requests:
            if isinstance(body, dict):
                body = orjson.dumps({"dataset_id": orjson.loads(reply)["dataset_id"], **body})
            connection.request("POST", path, body, {"Content-Type": content_type})
            response = connection.getresponse()
            reply = response.read()
            assert response.status < 300, f"{self.name} answered {response.status}: {reply[:300]}"
        self._local.last_used = time.perf_counter()
        is_json = "json" in response.headers["Content-Type"]
        return self._local.last_used - start, orjson.loads(reply) if is_json else None


@contextmanager
def running(name, checkout=None):
    """Starts a service. `other` is betahat as it is in another checkout."""
    port, environment = free_port(), checkout and os.environ | {"PYTHONPATH": str(Path(checkout, "service").resolve())}
    with started([*COMMANDS["betahat" if checkout else name], str(port)], port, environment) as server:
        while True:
            assert server.process.poll() is None, server.log()
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.005)
        yield Service(name, port, server.process.pid)


def encode(columns, kind):
    if kind == "json":
        return orjson.dumps(columns, option=orjson.OPT_SERIALIZE_NUMPY)
    table, sink = pa.table(columns), io.BytesIO()
    match kind.removesuffix(" form"):
        case "rows":
            lists = [column.to_pylist() for column in table.columns]
            return orjson.dumps([dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)])
        case "csv":
            pyarrow.csv.write_csv(table, sink)
        case "saved" | "european":
            return as_saved(table, "," if kind == "saved" else ";")
        case "parquet":
            pyarrow.parquet.write_table(table, sink)
        case "xlsx":
            table.to_pandas().to_excel(sink, index=False)
        case "arrow":
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
    return sink.getvalue()
