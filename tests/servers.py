"""Real servers on free loopback ports, for the tests that need a socket or a process."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Server:
    port: int
    process: subprocess.Popen
    log_path: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def log(self):
        return self.log_path.read_text()

    def wait_for_log(self, text, count=1, seconds=60):
        deadline = time.monotonic() + seconds
        while self.log().count(text) < count:
            assert self.process.poll() is None, f"The server stopped:\n{self.log()}"
            assert time.monotonic() < deadline, f"No {text!r} in the log:\n{self.log()}"
            time.sleep(0.02)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def started(command, port, environment=None):
    with tempfile.TemporaryDirectory() as folder:
        log_path = Path(folder, "log")
        with log_path.open("wb") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, env=environment, cwd=folder)
        try:
            yield Server(port, process, log_path)
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


@contextmanager
def running_service(*, workers=1, program=(sys.executable, "-m", "betahat"), **settings):
    """`betahat serve`, with settings given as `cache_mb=0`."""
    port = free_port()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("BETAHAT_")}
    environment |= {f"BETAHAT_{name.upper()}": str(value) for name, value in settings.items()}
    command = [*program, "serve", "--port", str(port), "--workers", str(workers)]
    with started(command, port, environment) as server:
        server.wait_for_log("Application startup complete", workers)
        server.wait_for_log("Uvicorn running on")
        yield server


@contextmanager
def running_redis(port=None, options=()):
    port = port or free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", *options]
    with started(command, port) as server:
        server.wait_for_log("Ready to accept connections")
        yield server
