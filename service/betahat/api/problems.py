"""Errors as RFC 9457 problems: the one table from a code to its status."""

from dataclasses import dataclass
from typing import Literal

import orjson
from starlette.responses import Response

from betahat.errors import BetahatError

PROBLEM_JSON = "application/problem+json"


class Forbidden(BetahatError):
    """The request comes from a page, or names a host, that the operator has not allowed."""

    code = "forbidden"


class NotAcceptable(BetahatError):
    """`Accept` admits no format that the result has."""

    code = "not_acceptable"


class UnsupportedEncoding(BetahatError):
    """The body is compressed in a way other than gzip."""

    code = "unsupported_encoding"


class NotFound(BetahatError):
    """The service has no such path."""

    code = "not_found"


class MethodNotAllowed(BetahatError):
    """The path does not take this method."""

    code = "method_not_allowed"

    def __init__(self, allowed: str) -> None:
        super().__init__(f"This path takes only {allowed}.")
        self.allowed = allowed


class UploadStalled(BetahatError):
    """The body stopped, or came too slowly."""

    code = "upload_stalled"


class InternalError(BetahatError):
    """The fault is ours."""

    code = "internal_error"


STATUS_OF = {
    "malformed_body": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "dataset_not_cached": 404,
    "not_found": 404,
    "method_not_allowed": 405,
    "not_acceptable": 406,
    "upload_stalled": 408,
    "too_large": 413,
    "unsupported_encoding": 415,
    "invalid_request": 422,
    "invalid_formula": 422,
    "unknown_column": 422,
    "unknown_term": 422,
    "invalid_value": 422,
    "unreadable_file": 422,
    "too_few_rows": 422,
    "not_estimable": 422,
    "needs_rows": 422,
    "not_converged": 422,
    "too_slow": 422,
    "internal_error": 500,
    "busy": 503,
}
_HEADERS = {"unauthorized": {"WWW-Authenticate": "Bearer"}, "busy": {"Retry-After": "1"}}


@dataclass(frozen=True)
class Problem:
    """Why a request was refused, as RFC 9457 lays it out."""

    type: str
    title: str
    status: int
    code: Literal[tuple(STATUS_OF)]  # type: ignore[valid-type]
    """Stable, for programs to act on."""
    detail: str
    """The cause and the way out, for people."""
    request_id: str
    """As in the `X-Request-ID` header and the log."""


def problem_response(error: BetahatError, request_id: str) -> Response:
    """Write a refusal as its problem."""
    problem = Problem(
        type=f"urn:betahat:problem:{error.code}",
        title=error.code.replace("_", " ").capitalize(),
        status=STATUS_OF[error.code],
        code=error.code,
        # It may quote a lone surrogate, which JSON in UTF-8 cannot hold.
        detail=str(error).encode(errors="backslashreplace").decode(),
        request_id=request_id,
    )
    headers = {"Allow": error.allowed} if isinstance(error, MethodNotAllowed) else _HEADERS.get(error.code)
    return Response(orjson.dumps(problem), problem.status, headers, PROBLEM_JSON)
