"""What surrounds every request: its context, the door, gzip, a problem if it fails, its log line and its metrics."""

import asyncio
from contextlib import suppress
from http import HTTPMethod
from time import perf_counter

from starlette.middleware.gzip import GZipResponder
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from betahat.api.context import Context
from betahat.api.negotiation import qualities
from betahat.api.ops.door import check_caller
from betahat.api.ops.logs import log, log_request
from betahat.api.problems import InternalError, problem_response
from betahat.api.service import Service
from betahat.errors import BetahatError, Busy

_METHODS = frozenset(HTTPMethod.__members__)
_CLIENT_GONE = 499  # As nginx logs it.
_LINGER_SECONDS = 60
_SILENCE_SECONDS = 5
_WORTH_PACKING = 2**14


class Supervision:
    """The service's one middleware."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Give a request its context, run it, and record how it ended."""
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = perf_counter()
        scope["context"] = context = Context(self._service, scope, receive, send)
        refusal = None
        try:
            check_caller(context.headers, (scope.get("server") or ("",))[0], self._service.settings)
            # Starlette's own middleware would take `gzip;q=0` for a yes.
            codings = qualities(context.headers.get(b"accept-encoding", b""))
            app = self._gzipping() if codings.get("gzip") else self._app
            await app(scope, context.receive, context.send)
        except ClientDisconnect:
            context.status = _CLIENT_GONE
        except BetahatError as error:
            # Its traceback holds the request's memory, in a cycle that only the collector would free.
            refusal = error.with_traceback(None)
            refusal.__context__ = refusal.__cause__ = None
        except MemoryError:
            refusal = Busy("The service is short of memory. Try again shortly, or ask for less.")
        except Exception:
            log.exception("A request failed.", extra={"request_id": context.request_id})
            refusal = InternalError("This is a fault in betahat. Please report it with the request id.")
        finally:
            context.ticket.settle(0)
            del scope["context"]
        if refusal and not context.status:
            self._service.metrics.refusals(refusal.code).inc()
            with suppress(ClientDisconnect):
                await _refuse(context, refusal)
        self._record(scope, context, refusal, perf_counter() - started)

    def _gzipping(self) -> ASGIApp:
        return GZipResponder(self._app, _WORTH_PACKING, compresslevel=1, exclude_content_types=("image/png",))

    def _record(self, scope: Scope, context: Context, refusal: BetahatError | None, seconds: float) -> None:
        # The template, never the path, which can hold an id.
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        self._service.metrics.requests(method, route, context.status).inc()
        self._service.metrics.latency(route).observe(seconds)
        if self._service.settings.access_log:
            log_request(
                {
                    "request_id": context.request_id,
                    "method": method,
                    "route": route,
                    "status": context.status,
                    "code": refusal and refusal.code,
                    "duration_ms": round(seconds * 1000, 3),
                }
            )


async def _refuse(context: Context, error: BetahatError) -> None:
    response, lingering = problem_response(error, context.request_id), context.uploading
    if lingering:
        response.headers["Connection"] = "close"
    await context.send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
    await context.send({"type": "http.response.body", "body": response.body, "more_body": lingering})
    if lingering:
        # Most clients read nothing until they have sent it all, and would see only a reset connection.
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while context.uploading:
                    await asyncio.wait_for(context.receive(), _SILENCE_SECONDS)
        await context.send({"type": "http.response.body"})
