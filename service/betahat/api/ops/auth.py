"""API keys, and the part of the cache that each one sees."""

from collections.abc import Iterable
from hmac import compare_digest

from blake3 import blake3
from pydantic import SecretStr

from betahat.errors import Unauthorized


class Keys:
    def __init__(self, keys: Iterable[SecretStr]) -> None:
        self._scopes = [_scope_of(key.get_secret_value().encode()) for key in keys]

    def scope_for(self, authorization: bytes) -> str:
        if not self._scopes:
            return "open"
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            raise Unauthorized("This service needs an API key. Send it as `Authorization: Bearer <key>`.")
        # Hashes have one length and all are compared, so the time taken says nothing about any key.
        scope = _scope_of(key.strip())
        if not sum(compare_digest(scope, known) for known in self._scopes):
            raise Unauthorized("The API key is not one of this service's. Check it, or ask its operator.")
        return scope


def _scope_of(key: bytes) -> str:
    return blake3(key, derive_key_context="betahat cache scope").hexdigest()
