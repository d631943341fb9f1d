"""Runs a native reader in a process of its own, so that a damaged file can crash or exhaust only that."""

import math
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

from betahat import limits
from betahat.errors import BetahatError, TooLarge, UnreadableFile

_Result = TypeVar("_Result")

_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"
# Pools of threads and arenas reserve memory that would count against the cap.
_LEAN = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
_MB_FOR_ANY_FILE = 32
_MB_FOR_LIBRARIES = 256
_SECONDS_PER_CHECKPOINT = 0.05
_OUT_OF_MEMORY = (b"memory allocation of", b"MemoryError")


def isolated(read: Callable[..., _Result], content: bytes, *arguments: Any, what: str) -> _Result:
    """Returns `read(content, *arguments)`, run under the request's limits. `read` is a module's own function."""
    allowed = limits.current_limits()
    most_mb = min(allowed.max_unpacked_mb, max(_MB_FOR_ANY_FILE, allowed.max_unpack_ratio * len(content) / 2**20))
    limits.require("max_unpacked_mb", most_mb, f"The unpacked {what}, in MB")
    job = pickle.dumps((allowed, most_mb)) + pickle.dumps((read, content, arguments))
    answer, complaint, status = _run(job)
    if status == 0:
        result, error = pickle.loads(answer)
        if error:
            raise error
        return result  # type: ignore[no-any-return]
    if any(sign in complaint for sign in _OUT_OF_MEMORY):
        raise TooLarge(
            f"The {what} is damaged, or unpacks to more than {most_mb:,.0f} MB. Save it as CSV or Parquet, "
            "or raise BETAHAT_MAX_UNPACKED_MB and BETAHAT_MAX_UNPACK_RATIO."
        )
    raise UnreadableFile(f"The {what} is damaged. Save it again, or as CSV.")


def _run(job: bytes) -> tuple[bytes, bytes, int]:
    """The child's output, error output and exit status. It is killed if the request ends first."""
    command = [sys.executable, "-P", "-c", _CHILD, *sys.path]
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=os.environ | _LEAN) as child,
        ThreadPoolExecutor(1) as pool,
    ):
        exchange = pool.submit(child.communicate, job)
        try:
            while wait([exchange], _SECONDS_PER_CHECKPOINT).not_done:
                limits.checkpoint()
        finally:
            child.kill()
        return *exchange.result(), child.returncode


def _serve() -> None:
    allowed, most_mb = pickle.load(sys.stdin.buffer)
    read, content, arguments = pickle.load(sys.stdin.buffer)
    # Not every system has these caps. The one on time ends a child whose parent was killed.
    with suppress(ImportError, ValueError, OverflowError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (int((most_mb + _MB_FOR_LIBRARIES) * 2**20) + len(content),) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(allowed.max_compute_seconds) + 1,) * 2)
    # Whatever a library prints must not mix with the answer.
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    outcome: tuple[Any, BetahatError | None]
    with answer, limits.within(limits.Budget(allowed)):
        try:
            outcome = read(content, *arguments), None
        except BetahatError as error:
            outcome = None, error
        pickle.dump(outcome, answer, pickle.HIGHEST_PROTOCOL)
