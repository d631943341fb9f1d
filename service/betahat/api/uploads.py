"""Receives a request's body into memory, once, within the limits on its size and pace."""

import asyncio
from collections.abc import Callable, Mapping
from time import monotonic

import numpy as np
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from betahat.api.ops.admission import Ticket
from betahat.api.problems import UploadStalled
from betahat.errors import InvalidRequest, MalformedBody, quote
from betahat.limits import Budget, require, within
from betahat.settings import MEGABYTE, Settings

Body = memoryview | dict[str, memoryview]
"""The bytes sent, or those of each part of a form."""

_SLOWEST_BYTES_PER_SECOND = 2**15
_MOST_PARTS = 64


def transfer_allowance(settings: Settings, started: float, nbytes: int) -> float:
    """Seconds to wait for the next piece: a trickle must not hold memory for longer than a silence."""
    behind = monotonic() - started - nbytes / _SLOWEST_BYTES_PER_SECOND
    return settings.stall_seconds - max(behind, 0)


async def receive_body(headers: Mapping[bytes, bytes], receive: Receive, ticket: Ticket, settings: Settings) -> Body:
    most = int(settings.max_body_mb * MEGABYTE)

    def admit(nbytes: int) -> None:
        if nbytes > most:
            with within(Budget(settings)):
                require("max_body_mb", nbytes / MEGABYTE, "Megabytes in the request's body")
        ticket.ask_for(nbytes)

    declared = int(headers.get(b"content-length", 0))
    admit(declared)
    content_type = headers.get(b"content-type", b"")
    if not content_type.lower().startswith(b"multipart/form-data"):
        buffer = _Buffer(declared or most)
        await _pour(receive, buffer.write, admit, settings)
        return buffer.content()
    try:
        form = _Form(content_type, declared or most)
        await _pour(receive, form.parser.write, admit, settings)
    except FormParserError:
        raise MalformedBody(
            "The body is not valid multipart/form-data. Let the client write the form and its Content-Type."
        ) from None
    return form.parts()


async def _pour(
    receive: Receive, write: Callable[[bytes], object], admit: Callable[[int], None], settings: Settings
) -> None:
    started, received, more = monotonic(), 0, True
    while more:
        try:
            async with asyncio.timeout(transfer_allowance(settings, started, received)):
                message = await receive()
        except TimeoutError:
            raise UploadStalled(
                f"The body stopped, or came too slowly, after {received:,} bytes. "
                "Send it again, or raise BETAHAT_STALL_SECONDS."
            ) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk, more = message.get("body", b""), message.get("more_body", False)
        received += len(chunk)
        admit(received)
        write(chunk)


class _Buffer:
    """Memory that is aligned, so that Arrow's columns can be used where they lie."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._memory: bytearray | memoryview = bytearray()
        self._length = 0

    def write(self, chunk: bytes | memoryview) -> None:
        end = self._length + len(chunk)
        if end > MEGABYTE and isinstance(self._memory, bytearray):
            # One block never has to move. Its pages cost nothing until written, and numpy asks for huge ones.
            block = np.empty(self._most, np.uint8).data
            block[: self._length] = self._memory
            self._memory = block
        self._memory[self._length : end] = chunk
        self._length = end

    def content(self) -> memoryview:
        return memoryview(self._memory)[: self._length].toreadonly()


class _Form:
    """Gives each part memory of its own, so that a cached table keeps no other part alive."""

    def __init__(self, content_type: bytes, most: int) -> None:
        boundary = parse_options_header(content_type)[1].get(b"boundary")
        if not boundary:
            raise FormParserError
        # The callbacks share these and not `self`: a cycle would hold the memory until the collector ran.
        buffers: dict[str, _Buffer] = {}
        header, disposition = bytearray(), bytearray()
        ended: list[bool] = []

        def end_header() -> None:
            if header.lower().startswith(b"content-disposition"):
                disposition[:] = header[len(b"content-disposition") :]
            header.clear()

        def begin_content() -> None:
            name = parse_options_header(bytes(disposition))[1].get(b"name", b"").decode(errors="replace")
            disposition.clear()
            if name in buffers:
                raise InvalidRequest(f"The form has the part {quote(name)} twice. Write a list as JSON, in one.")
            if len(buffers) == _MOST_PARTS:
                raise InvalidRequest(f"The form has over {_MOST_PARTS} parts. Send one for each field.")
            buffers[name] = _Buffer(most)

        def add_content(data: bytes, start: int, end: int) -> None:
            next(reversed(buffers.values())).write(memoryview(data)[start:end])

        self._buffers, self._ended = buffers, ended
        self.parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: header.extend(data[start:end]),
                "on_header_value": lambda data, start, end: header.extend(data[start:end]),
                "on_header_end": end_header,
                "on_headers_finished": begin_content,
                "on_part_data": add_content,
                "on_end": lambda: ended.append(True),
            },
        )

    def parts(self) -> dict[str, memoryview]:
        if not self._ended:
            raise MalformedBody("The form ends before its closing boundary. Send it again, whole.")
        return {name: buffer.content() for name, buffer in self._buffers.items()}
