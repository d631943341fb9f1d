"""Puts the service together."""

from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from typing import NoReturn

from fastapi import Depends, FastAPI, Request, params
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from betahat.api.openapi import build_openapi
from betahat.api.ops.auth import KeyCheck
from betahat.api.ops.middleware import Supervision
from betahat.api.problems import MethodNotAllowed, NotFound
from betahat.api.responses import DATASET_ID_HEADER, NOTICES_HEADER
from betahat.api.routes import analyses, datasets, reference, status, workbench
from betahat.api.service import Service
from betahat.errors import InvalidRequest, quote, suggest
from betahat.settings import Settings

_DESCRIPTION = (
    "Multiple linear regression. Every analysis takes a table (`data`, `dataset_id` or `summary`) and a "
    "model (`formula`, or `response` and `predictors`), as one JSON object or as a form with a file. "
    "What is undefined is `null`, with a notice. Errors are RFC 9457 problems with a stable `code`."
)
_PLOTS = "/v1/plots/"


def create_app(settings: Settings, dependencies: Sequence[params.Depends] = ()) -> FastAPI:
    """Make the service. `dependencies` run for every route under /v1, after the check of the API key."""
    service = Service(settings)
    app = FastAPI(
        title="betahat",
        version=version("betahat"),
        description=_DESCRIPTION,
        openapi_url=None,
        lifespan=service.lifespan,
        redirect_slashes=False,
        exception_handlers={HTTPException: _refuse_unrouted},
        # Traces would record paths, which can hold ids.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.service = service
    app.openapi = partial(build_openapi, app)  # type: ignore[method-assign]
    keys = [Depends(KeyCheck(settings.api_keys))] if settings.api_keys else []
    for router in (analyses.analyses_router(), datasets.router):
        app.include_router(router, dependencies=[*keys, *dependencies])
    for router in (status.router, workbench.router, reference.router):
        app.include_router(router)
    app.mount(f"/{reference.FOLDER}", reference.swagger_files)

    # The last added is the outermost.
    app.add_middleware(Supervision, service=service)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=("GET", "POST", "DELETE"),
            allow_headers=("Authorization", "Cache-Control", "Content-Encoding", "X-Request-ID"),
            expose_headers=("Retry-After", "X-Request-ID", DATASET_ID_HEADER, NOTICES_HEADER),
        )
    return app


async def _refuse_unrouted(request: Request, error: Exception) -> NoReturn:
    path, routes = request.scope["path"], list(iter_route_contexts(request.app.routes))
    if isinstance(error, HTTPException) and error.status_code == 405:
        # The router names only the methods of the first route with this path.
        methods = {method for route in routes if route.path_regex.match(path) for method in route.methods or ()}
        raise MethodNotAllowed(
            ", ".join(sorted(methods | ({"GET", "HEAD"} if "GET" in methods or not methods else set())))
        )
    paths = [route.path for route in routes if route.path and route.path.startswith("/v1/")]
    if path.startswith(_PLOTS):
        kinds = sorted(each.removeprefix(_PLOTS) for each in paths if each.startswith(_PLOTS))
        raise InvalidRequest(
            f"There is no plot of the kind {quote(path.removeprefix(_PLOTS))}. The kinds are {', '.join(kinds)}."
        )
    raise NotFound(f"The service has no such path. {suggest(path, paths)} See /docs.")
