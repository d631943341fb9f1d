"""Results as JSON, in which NaN is null."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
from pydantic import BaseModel


def as_json(content: object) -> bytes:
    """Write dataclasses, pydantic models and arrays as JSON, with every digit."""
    return orjson.dumps(content, _plainer, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)


def as_plain(content: object) -> dict[str, Any]:
    """Give the dicts and lists that the JSON would be read as."""
    plain: dict[str, Any] = orjson.loads(as_json(content))
    return plain


def _plainer(value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.tolist() if value.flags.c_contiguous else np.ascontiguousarray(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError
