"""Reads a file of any supported format, known by its content."""

from betahat.errors import UnreadableFile
from betahat.tables.json_table import table_from_json
from betahat.tables.options import Reading, ReadOptions
from betahat.tables.table import Table

__all__ = ["ReadOptions", "Reading", "read_file"]


def read_file(content: bytes | bytearray | memoryview, options: ReadOptions) -> tuple[Table, Reading]:
    if bytes(content[:64]).lstrip()[:1] in (b"{", b"["):
        return table_from_json(bytes(content)), Reading("json")
    import pyarrow as pa
    import pyarrow.csv

    from betahat.tables.arrow import table_from_arrow

    try:
        return table_from_arrow(pyarrow.csv.read_csv(pa.BufferReader(content))), Reading("csv")
    except pa.ArrowException:
        raise UnreadableFile("The file is neither JSON nor comma-separated text.") from None
