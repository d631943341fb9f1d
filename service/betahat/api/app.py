"""Puts the service together."""

from functools import partial
from importlib import import_module
from importlib.metadata import version
from pkgutil import iter_modules
from typing import NoReturn

from fastapi import FastAPI, Request
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.routing import Match, Route

from betahat.api import routes
from betahat.api.openapi import build_openapi
from betahat.api.operation import Operation
from betahat.api.ops.middleware import Supervision
from betahat.api.problems import MethodNotAllowed, NotFound
from betahat.api.responses import DATASET_ID_HEADER, NOTICES_HEADER
from betahat.api.service import Service
from betahat.errors import suggest
from betahat.settings import Settings

_DESCRIPTION = (
    "Multiple linear regression. Every analysis takes a table (`data`, `dataset_id` or `summary`) and a "
    "model (`formula`, or `response` and `predictors`), as one JSON object or as a form with a file. "
    "What is undefined is `null`, with a notice. Errors are RFC 9457 problems with a stable `code`."
)


def create_app(settings: Settings) -> FastAPI:
    service = Service(settings)
    app = FastAPIOffline(
        title="betahat",
        version=version("betahat"),
        description=_DESCRIPTION,
        redoc_url=None,
        # Or else the page would send the document's address to an outside validator.
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=service.lifespan,
        redirect_slashes=False,
        exception_handlers={HTTPException: _refuse_unrouted},
        # Traces would record paths, which can hold ids.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.service = service
    app.openapi = partial(build_openapi, app)  # type: ignore[method-assign]
    for name in sorted(module.name for module in iter_modules(routes.__path__)):
        if router := getattr(import_module(f"{routes.__name__}.{name}"), "router", None):
            app.router.routes.extend(router.routes)

    # The last added is the outermost.
    app.add_middleware(GZipMiddleware, minimum_size=2**14, compresslevel=1, exclude_content_types=("image/png",))
    app.add_middleware(Supervision, metrics=service.metrics, access_log=settings.access_log)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=("GET", "POST", "DELETE"),
            allow_headers=("Authorization", "Cache-Control", "X-Request-ID"),
            expose_headers=("Retry-After", "X-Request-ID", DATASET_ID_HEADER, NOTICES_HEADER),
        )
    return app


async def _refuse_unrouted(request: Request, error: Exception) -> NoReturn:
    if isinstance(error, HTTPException) and error.status_code == 405:
        # The router names only the methods of the first route with this path.
        matching = [route for route in request.app.routes if route.matches(request.scope)[0] != Match.NONE]
        methods = {method for route in matching if isinstance(route, Route) for method in route.methods or ()}
        raise MethodNotAllowed(", ".join(sorted(methods or {"GET", "HEAD"})))
    paths = [route.path for route in request.app.routes if isinstance(route, Operation)]
    raise NotFound(f"The service has no such path. {suggest(request.scope['path'], paths)} See /docs.")
