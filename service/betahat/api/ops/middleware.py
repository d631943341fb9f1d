"""What surrounds every request: its id, a problem response if it fails, its log line and its metrics."""

import asyncio
import re
from contextlib import suppress
from http import HTTPMethod
from random import getrandbits
from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from betahat.api.ops.logs import log, log_request
from betahat.api.ops.metrics import Metrics
from betahat.api.problems import InternalError, problem_response
from betahat.errors import BetahatError, Busy

_PLAIN_ID = re.compile(rb"[\w.-]{1,64}")
_METHODS = frozenset(HTTPMethod.__members__)
_CLIENT_GONE = 499  # As nginx logs it.
_LINGER_SECONDS = 60
_SILENCE_SECONDS = 5


class Supervision:
    def __init__(self, app: ASGIApp, metrics: Metrics, access_log: bool) -> None:
        self._app = app
        self._metrics = metrics
        self._access_log = access_log

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = perf_counter()
        exchange = _Exchange(scope, receive, send)
        refusal = None
        try:
            await self._app(scope, exchange.receive, exchange.send)
        except ClientDisconnect:
            exchange.status = _CLIENT_GONE
        except BetahatError as error:
            # Its traceback holds the request's memory, in a cycle that only the collector would free.
            refusal = error.with_traceback(None)
            refusal.__context__ = refusal.__cause__ = None
        except MemoryError:
            refusal = Busy("The service is short of memory. Try again shortly, or ask for less.")
        except Exception:
            log.exception("A request failed.", extra={"request_id": exchange.request_id})
            refusal = InternalError("This is a fault in betahat. Please report it with the request id.")
        if refusal and not exchange.status:
            self._metrics.refusals(refusal.code).inc()
            await exchange.refuse(refusal)
        self._record(scope, exchange, refusal, perf_counter() - started)

    def _record(self, scope: Scope, exchange: "_Exchange", refusal: BetahatError | None, seconds: float) -> None:
        # The template, never the path, which can hold an id.
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        self._metrics.requests(method, route, exchange.status).inc()
        self._metrics.latency(route).observe(seconds)
        if self._access_log:
            log_request(
                {
                    "request_id": exchange.request_id,
                    "method": method,
                    "route": route,
                    "status": exchange.status,
                    "code": refusal and refusal.code,
                    "duration_ms": round(seconds * 1000, 3),
                }
            )


class _Exchange:
    """One request's messages, watched on their way in and out."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        headers: dict[bytes, bytes] = dict(scope["headers"])
        offered = headers.get(b"x-request-id", b"")
        self.request_id = offered.decode() if _PLAIN_ID.fullmatch(offered) else f"{getrandbits(64):016x}"
        self.status = 0
        self._uploading = headers.get(b"content-length", b"0") != b"0" or b"transfer-encoding" in headers

    async def receive(self) -> Message:
        message = await self._receive()
        self._uploading = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [
                *message["headers"],
                (b"x-request-id", self.request_id.encode()),
                (b"x-content-type-options", b"nosniff"),
            ]
        await self._send(message)

    async def refuse(self, error: BetahatError) -> None:
        response = problem_response(error, self.request_id)
        if self._uploading:
            response.headers["Connection"] = "close"
        await self.send(
            {"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers}
        )
        await self.send({"type": "http.response.body", "body": response.body, "more_body": self._uploading})
        if self._uploading:
            # Most clients read nothing until they have sent it all, and would see only a reset connection.
            with suppress(TimeoutError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    while self._uploading:
                        await asyncio.wait_for(self.receive(), _SILENCE_SECONDS)
            await self.send({"type": "http.response.body"})
