"""A route that reads its own body, and carries what OpenAPI has to say about it.

FastAPI's own handler would turn a table into Python objects cell by cell, and costs more than a small fit.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import getdoc
from typing import Any

from fastapi import APIRouter
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from betahat.api.cache.memory import Dataset
from betahat.api.decoding import RequestDecoder
from betahat.api.ops.admission import Ticket
from betahat.api.responses import JSON, send_response
from betahat.api.service import Service
from betahat.api.uploads import Body, receive_body
from betahat.errors import DatasetNotCached


class Visit:
    """One authenticated request."""

    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.service: Service = scope["app"].state.service
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.key_scope = self.service.keys.scope_for(self.headers.get(b"authorization", b""))
        self.path_params: dict[str, Any] = scope["path_params"]
        self.query: bytes = scope["query_string"]
        self.receive = receive
        self.ticket = Ticket(self.service.admission)
        self.no_store = b"no-store" in self.headers.get(b"cache-control", b"").lower()

    async def body(self) -> Body:
        return await receive_body(self.headers, self.receive, self.ticket, self.service.settings)

    async def on_thread(self, work: Callable[[], Response]) -> Response:
        return await self.service.workers.on_thread(work, self.receive, self.ticket.ask_for)

    def find(self, dataset_id: str) -> Dataset:
        dataset = self.service.cache.find(self.key_scope, dataset_id)
        self.service.metrics.count_lookup("table", dataset is not None)
        if dataset is None:
            raise self.not_cached()
        return dataset

    def not_cached(self) -> DatasetNotCached:
        if not self.service.cache.max_bytes:
            return DatasetNotCached("This service keeps no data sets. Send the data with each request.")
        return DatasetNotCached(
            "No data set has this `dataset_id`: it expired, gave way to newer ones, was deleted "
            "or was never here. Send the data again."
        )


@dataclass(frozen=True, kw_only=True)
class Contract:
    """An operation's part of the OpenAPI document."""

    function: Callable[..., object]
    """Gives its name as the operation's id, and its docstring as the summary and description."""
    replies: Mapping[int, tuple[str, Any]]
    """For each status, a description and the type of the JSON, if there is any."""
    name: str = ""
    topic: str = ""
    decoder: RequestDecoder[Any] | None = None
    takes_file: bool = False
    example: object = None
    path_types: Mapping[str, Any] = field(default_factory=dict)
    media_types: Sequence[str] = (JSON,)

    @property
    def summary_and_description(self) -> tuple[str, str]:
        summary, _, description = (getdoc(self.function) or self.function.__name__).partition("\n")
        return summary.rstrip("."), description.strip()


class Operation(Route):
    def __init__(
        self,
        router: APIRouter,
        method: str,
        path: str,
        answer: Callable[[Visit], Awaitable[Response]],
        contract: Contract,
    ) -> None:
        super().__init__(path, _App(self, answer), methods=[method], name=contract.function.__name__)
        self.method = method
        self.tags = router.tags
        self.contract = contract


@dataclass(frozen=True, eq=False)
class _App:
    route: Route
    answer: Callable[[Visit], Awaitable[Response]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["route"] = self.route
        visit = Visit(scope, receive)
        with visit.ticket:
            await send_response(await self.answer(visit), send, visit.ticket, visit.service.settings)
