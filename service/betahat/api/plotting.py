"""`@plot`, which serves one kind of plot as a Vega-Lite spec, SVG or PNG."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, NoReturn, TypeVar

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Scope

from betahat.api.call import Call
from betahat.api.endpoint import analysis
from betahat.api.operation import Operation
from betahat.api.responses import JSON, NOTICES_HEADER, json_response
from betahat.errors import InvalidRequest, quote
from betahat.render.plots.images import render
from betahat.render.plots.vega_lite import Spec

SVG = "image/svg+xml"
PNG = "image/png"

_PREFIX = "/v1/plots/"

DrawT = TypeVar("DrawT", bound=Callable[[Any, Call], Spec])


def plot(router: APIRouter, kind: str, *, example: Mapping[str, object]) -> Callable[[DrawT], DrawT]:
    """Serve `function(request: AnAnalysisRequest, call: Call) -> Spec` at POST /v1/plots/`kind`, from any router.

        @plot(router, "ridge-trace", example=_EXAMPLE)
        def ridge_trace_plot(request: RidgeRequest, call: Call) -> Spec:
            '''Plot the ridge trace'''
            return ridge_trace(...)

    As for `@analysis`, the function's name is the operation's id, so it must be unique, and its request type
    decides which fields are taken. Build the spec with `betahat.render.plots.vega_lite`.
    """

    def register(draw: DrawT) -> DrawT:
        @wraps(draw)
        def answer(request: Any, call: Call) -> Response:
            spec = draw(request, call)
            response = json_response(spec)
            if call.media_type != JSON:
                response = Response(render(bytes(response.body), call.media_type == PNG), media_type=call.media_type)
            if codes := dict.fromkeys(notice["code"] for notice in spec["usermeta"]["notices"]):
                response.headers[NOTICES_HEADER] = ", ".join(codes)
            return response

        analysis(router, _PREFIX + kind, example=example, media_types=(SVG, PNG))(answer)
        return draw

    return register


class UnknownKind(Route):
    """Lists the kinds for any other path under /v1/plots/, wherever it stands among the routes."""

    def __init__(self) -> None:
        super().__init__(_PREFIX + "{kind}", _refuse_kind, methods=["POST"])

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, found = super().matches(scope)
        if match == Match.NONE or found["path_params"]["kind"] in _kinds(scope):
            return Match.NONE, {}
        return match, found


def _kinds(scope: Scope) -> list[str]:
    paths = (route.path for route in scope["app"].routes if isinstance(route, Operation))
    return sorted(path.removeprefix(_PREFIX) for path in paths if path.startswith(_PREFIX))


async def _refuse_kind(request: Request) -> NoReturn:
    raise InvalidRequest(
        f"There is no plot of the kind {quote(request.path_params['kind'])}. "
        f"The kinds are {', '.join(_kinds(request.scope))}."
    )
