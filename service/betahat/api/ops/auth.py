"""API keys, and the part of the cache that each one sees."""

from collections.abc import Iterable
from hmac import compare_digest

from blake3 import blake3
from fastapi import Request
from pydantic import SecretStr

from betahat.api.context import Context
from betahat.errors import Unauthorized


class KeyCheck:
    """The dependency that refuses a request without one of the keys."""

    def __init__(self, keys: Iterable[SecretStr]) -> None:
        self._scopes = [_scope_of(key.get_secret_value().encode()) for key in keys]

    async def __call__(self, request: Request) -> None:
        """Refuse a request without a known key, and give any other its key's part of the cache."""
        context: Context = request.scope["context"]
        scheme, _, key = context.headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise Unauthorized("This service needs an API key. Send it as `Authorization: Bearer <key>`.")
        # Hashes have one length and all are compared, so the time taken says nothing about any key.
        scope = _scope_of(key.strip())
        if not sum(compare_digest(scope, known) for known in self._scopes):
            raise Unauthorized("The API key is not one of this service's. Check it, or ask its operator.")
        context.key_scope = scope


def _scope_of(key: bytes) -> str:
    return blake3(key, derive_key_context="betahat cache scope").hexdigest()
