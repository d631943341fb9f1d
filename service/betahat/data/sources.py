"""Tables from what a Python program holds."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from betahat.data.arrow import table_from_arrow
from betahat.data.options import ReadOptions
from betahat.data.readers.files import read_file
from betahat.data.table import Table
from betahat.errors import InvalidRequest, UnreadableFile


def as_table(data: Any, options: ReadOptions | None = None) -> Table:
    """The table in a pandas or polars frame, an Arrow table, a dict of columns, a list of rows or a file."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        try:
            data = Path(data).read_bytes()
        except OSError as error:
            raise UnreadableFile(f"The file {os.fspath(data)!r} cannot be read: {error.strerror}.") from None
    if isinstance(data, bytes):
        return read_file(data, options or ReadOptions())[0]
    if isinstance(data, list) or (isinstance(data, Mapping) and not any(hasattr(v, "dtype") for v in data.values())):
        import orjson

        from betahat.data.readers.json_table import table_from_json

        return table_from_json(orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY))
    if not (isinstance(data, Mapping) or hasattr(data, "__arrow_c_stream__")):
        raise InvalidRequest(
            "A table is a pandas or polars frame, an Arrow table, a dict of columns, a list of rows or a file's path, "
            f"not a {type(data).__name__}."
        )
    import pyarrow as pa

    return table_from_arrow(pa.table(data))
