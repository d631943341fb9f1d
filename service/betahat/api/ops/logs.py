"""Logs as one JSON object a line, on standard error. They hold no data, no ids and no keys."""

import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

import orjson

log = logging.getLogger("betahat")


def log_request(fields: dict[str, object]) -> None:
    """Write one request's line."""
    # A record through `logging` costs a good part of a small fit.
    sys.stderr.write(_line("info", "request", fields) + "\n")


class JsonFormatter(logging.Formatter):
    """Writes every other record in the same form as a request's line."""

    def format(self, record: logging.LogRecord) -> str:
        """Give the record as one JSON object."""
        fields: dict[str, object] = {}
        if request_id := getattr(record, "request_id", None):
            fields["request_id"] = request_id
        if record.exc_info and (error := record.exc_info[1]):
            # Its type and place only: an exception's message can quote the data.
            fields["exception"] = type(error).__qualname__
            frames = traceback.extract_tb(error.__traceback__)
            fields["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return _line(record.levelname.lower(), record.getMessage().strip(), fields)


def _line(level: str, message: str, fields: dict[str, object]) -> str:
    return orjson.dumps({"time": datetime.now(UTC), "level": level, "message": message, **fields}).decode()


LOG_CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonFormatter}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "INFO"},
    # The multipart parser logs the bytes that it cannot read.
    "loggers": {"python_multipart": {"level": "CRITICAL"}},
}
