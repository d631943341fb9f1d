"""uvicorn's fast HTTP/1.1 protocol, changed in two ways."""

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from betahat.settings import MEGABYTE

# Reading stops at this size until the loop's next turn. At uvicorn's 64 KiB, a busy loop starves uploads.
_READ_AHEAD = 2 * MEGABYTE


class Protocol(HttpToolsProtocol):
    """Reads further ahead, and declines an offer to upgrade, which Java's HttpClient and `curl --http2` make.

    The parser takes all that follows such an offer for another protocol, the body included. So the request is parsed
    again without its `Upgrade` header.
    """

    _declining = False

    def data_received(self, data: bytes) -> None:
        """Parse the bytes that have come."""
        self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
                return
            except httptools.HttpParserUpgrade as offer:
                if not self._declining:
                    return
                data = self._head_without_offer() + data[offer.args[0] :]
                self.parser = httptools.HttpRequestParser(self)

    def on_headers_complete(self) -> None:
        """Start on the request, unless it is to be parsed again."""
        self._declining = self.parser.should_upgrade() and b"upgrade" in dict(self.headers)
        if not self._declining:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """Hand a piece of the body to the app."""
        if not self.cycle.response_complete:
            self.cycle.body += body
            if len(self.cycle.body) > _READ_AHEAD:
                self.flow.pause_reading()
            self.cycle.message_event.set()

    def on_message_complete(self) -> None:
        """Tell the app that the body has ended."""
        if not self._declining:
            super().on_message_complete()

    def _head_without_offer(self) -> bytes:
        line = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        headers = (b"%s: %s" % header for header in self.headers if header[0] != b"upgrade")
        return b"\r\n".join([line, *headers, b"", b""])
