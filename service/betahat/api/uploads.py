"""Receives a request's body into memory, once, within the limits on its size and pace."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from time import monotonic

import numpy as np
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from betahat.api.ops.admission import WORTH_MEASURING, Ticket
from betahat.api.problems import UnsupportedEncoding, UploadStalled
from betahat.data.cells import file_bytes, require_unpacked
from betahat.errors import InvalidRequest, MalformedBody, quote
from betahat.limits import Budget, require, within
from betahat.settings import MEGABYTE, Settings

_SLOWEST_BYTES_PER_SECOND = 2**15
_MOST_PARTS = 64
_SMALL_BODY = 2**18
_GZIP = 16 + zlib.MAX_WBITS
_OTHER_COMPRESSIONS = {b"br", b"compress", b"deflate", b"zstd"}


@dataclass
class Upload:
    """What a request sent."""

    content: memoryview | dict[str, memoryview]
    """The bytes, or those of each part of a form."""
    size: int
    is_form: bool = False
    file_parts: frozenset[str] = frozenset()
    """The parts that came with a file's name."""

    @property
    def is_small(self) -> bool:
        """Whether it can be read on the threads for small work."""
        return self.size <= _SMALL_BODY

    def take(self) -> memoryview | dict[str, memoryview]:
        """Hand the content over, so that its memory is freed as soon as it has been read."""
        content, self.content = self.content, {}
        return content


def transfer_allowance(settings: Settings, started: float, nbytes: int) -> float:
    """Give the seconds to wait for the next piece: a trickle must not hold memory for longer than a silence."""
    behind = monotonic() - started - nbytes / _SLOWEST_BYTES_PER_SECOND
    return settings.stall_seconds - max(behind, 0)


async def receive_body(headers: Mapping[bytes, bytes], receive: Receive, ticket: Ticket, settings: Settings) -> Upload:
    """Take the body, unpack it if it is gzipped, and split it if it is a form."""
    most = int(settings.max_body_mb * MEGABYTE)

    def admit(nbytes: int) -> None:
        if nbytes > most:
            with within(Budget(settings)):
                require("max_body_mb", nbytes / MEGABYTE, "Megabytes in the request's body")
        ticket.admit(nbytes)

    admit(declared := int(headers.get(b"content-length", 0)))
    chunks = _chunks(receive, settings, admit)
    if b"content-encoding" in headers and _is_gzipped(headers[b"content-encoding"]):
        chunks, declared = _unpacked(chunks, declared, settings), 0
    content_type = headers.get(b"content-type", b"")
    try:
        is_form = content_type.lower().startswith(b"multipart/form-data")
        sink = _Form(content_type, declared or most) if is_form else _Buffer(declared or most)
        size, measured = 0, 0.0
        async for chunk in chunks:
            admit(size := size + len(chunk))
            if (coming := ticket.held - measured) > WORTH_MEASURING:
                measured += coming
                await asyncio.to_thread(ticket.make_room, coming)
            sink.write(chunk)
    except FormParserError:
        raise MalformedBody(
            "The body is not valid multipart/form-data. Let the client write the form and its Content-Type."
        ) from None
    if isinstance(sink, _Form):
        return Upload(sink.parts(), size, is_form=True, file_parts=frozenset(sink.file_parts))
    return Upload(sink.content(), size)


async def _chunks(receive: Receive, settings: Settings, admit: Callable[[int], None]) -> AsyncIterator[bytes]:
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
        admit(received := received + len(chunk))
        yield chunk


def _is_gzipped(content_encoding: bytes) -> bool:
    # Some clients name a character set here, which is no compression and can be passed over.
    codings = [each.strip().removeprefix(b"x-") for each in content_encoding.lower().split(b",")]
    if _OTHER_COMPRESSIONS.intersection(codings) or codings.count(b"gzip") > 1:
        raise UnsupportedEncoding("The only `Content-Encoding` that the service reads is gzip.")
    return b"gzip" in codings


async def _unpacked(chunks: AsyncIterator[bytes], declared: int, settings: Settings) -> AsyncIterator[bytes]:
    """Unpack a little at a time, so that the limits bind before the memory is taken and other requests get turns."""
    inflater, packed, size = zlib.decompressobj(_GZIP), 0, 0
    try:
        async for chunk in chunks:
            packed += len(chunk)
            while chunk:
                if inflater.eof:
                    inflater = zlib.decompressobj(_GZIP)
                piece = inflater.decompress(chunk, MEGABYTE)
                chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                token = file_bytes.set(max(declared, packed))
                try:
                    with within(Budget(settings)):
                        require_unpacked(size := size + len(piece), "The unpacked body")
                finally:
                    file_bytes.reset(token)
                yield piece
                await asyncio.sleep(0)
        if not inflater.eof:
            raise zlib.error
    except zlib.error:
        raise MalformedBody("The body is not whole gzip, as its `Content-Encoding` says it is.") from None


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
        file_parts: set[str] = set()

        def end_header() -> None:
            if header.lower().startswith(b"content-disposition"):
                disposition[:] = header[len(b"content-disposition") :]
            header.clear()

        def begin_content() -> None:
            parameters = parse_options_header(bytes(disposition))[1]
            name = parameters.get(b"name", b"").decode(errors="replace")
            if parameters.get(b"filename"):
                file_parts.add(name)
            disposition.clear()
            if name in buffers:
                raise InvalidRequest(f"The form has the part {quote(name)} twice. Write a list as JSON, in one.")
            if len(buffers) == _MOST_PARTS:
                raise InvalidRequest(f"The form has over {_MOST_PARTS} parts. Send one for each field.")
            buffers[name] = _Buffer(most)

        def add_content(data: bytes, start: int, end: int) -> None:
            next(reversed(buffers.values())).write(memoryview(data)[start:end])

        self._buffers, self._ended, self.file_parts = buffers, ended, file_parts
        self._parser = MultipartParser(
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

    def write(self, chunk: bytes) -> None:
        self._parser.write(chunk)

    def parts(self) -> dict[str, memoryview]:
        if not self._ended:
            raise MalformedBody("The form ends before its closing boundary. Send it again, whole.")
        return {name: buffer.content() for name, buffer in self._buffers.items()}
