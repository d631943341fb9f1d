"""Lists the kinds of plot to a client that asks for another."""

from typing import NoReturn

from starlette.requests import Request
from starlette.routing import Match, Route
from starlette.types import Scope

from betahat.api.operation import Operation
from betahat.errors import InvalidRequest, quote

_PREFIX = "/v1/plots/"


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
