"""Keeps out web pages of other origins. A browser reaches a service on loopback, and sends it any page's forms."""

import re
from collections.abc import Mapping

from betahat.api.problems import Forbidden
from betahat.errors import quote
from betahat.settings import Settings

_LOCAL = re.compile(r"(.+\.)?localhost|127(\.\d{1,3}){3}|::1")


def is_local(host: str) -> bool:
    """Say whether a name or an address can only mean this machine."""
    return bool(_LOCAL.fullmatch(host))


def check_caller(headers: Mapping[bytes, bytes], own_address: str, settings: Settings) -> None:
    """Refuse a `Host` that is not ours, as under DNS rebinding, and an `Origin` that is neither ours nor listed."""
    authority = headers.get(b"host", b"").decode("latin-1").lower()
    if settings.allowed_hosts and authority:
        name, _, port = authority.rpartition(":")
        host = (name if name and port.isdigit() else authority).strip("[]").removesuffix(".")
        if not (host == own_address or host in settings.allowed_hosts or is_local(host)):
            raise Forbidden(f"This service does not answer to the host {quote(host)}. Add it to BETAHAT_ALLOWED_HOSTS.")
    # A page cannot set this header. It tells our own pages even where a proxy has rewritten `Host`.
    if b"origin" in headers and headers.get(b"sec-fetch-site") != b"same-origin":
        origin = headers[b"origin"].decode("latin-1").lower()
        if origin not in (f"http://{authority}", f"https://{authority}", *settings.cors_origins):
            raise Forbidden(f"A page of {quote(origin)} may not use this service. Add it to BETAHAT_CORS_ORIGINS.")
