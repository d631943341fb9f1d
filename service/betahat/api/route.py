"""The route class of everything under /v1."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

from betahat.api.context import Context


class TableRoute(APIRoute):
    """A route that reads its tables a column at a time, where FastAPI would make a Python object of each cell.

    FastAPI still runs its dependencies, before any of the body is taken. To describe it, `declare` gives the route
    that a plain FastAPI app would have. It is called only for the OpenAPI document, since its schemas are slow to make.
    """

    def __init__(
        self,
        path: str,
        answer: Callable[[Context], Awaitable[Response]],
        declare: Callable[[], APIRoute],
        **options: Any,
    ) -> None:
        async def endpoint(request: Request) -> Response:
            return await answer(request.scope["context"])

        super().__init__(path, endpoint, **options)
        self.declare = declare
