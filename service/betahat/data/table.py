"""An immutable table and the hash of its content."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType

from blake3 import blake3

from betahat import limits
from betahat.data.column import Column
from betahat.errors import UnknownColumn

__all__ = ["Column", "Notice", "Table"]

_ROWS_WORTH_THREADS = 50_000


@dataclass(frozen=True)
class Notice:
    """Something that the reader of a result should know."""

    code: str
    message: str

    def __iter__(self) -> Iterator[str]:
        return iter((self.code, self.message))


class Table:
    """Named columns of equal length, and notices about how they were read."""

    __slots__ = ("_digest", "_nbytes", "borrowed_bytes", "columns", "n_rows", "notices")

    def __init__(
        self, columns: Iterable[Column], n_rows: int, notices: Iterable[Notice] = (), borrowed_bytes: int = 0
    ) -> None:
        """`borrowed_bytes` is the rest of any buffer that the columns are views of, and so keep alive."""
        self.columns: Mapping[str, Column] = MappingProxyType({column.name: column for column in columns})
        self.n_rows = n_rows
        self.notices = tuple(Notice(*notice) for notice in notices)
        """Codes and messages about how a file was read, which the reader of a fit must know."""
        self.borrowed_bytes = borrowed_bytes
        self._digest, self._nbytes = "", 0

    def column(self, name: str) -> Column:
        """Return the column of this name, or refuse the name."""
        try:
            return self.columns[name]
        except KeyError:
            raise UnknownColumn(name, self.columns) from None

    @property
    def nbytes(self) -> int:
        """The memory that keeping the table takes."""
        if not self._nbytes:
            self._nbytes = self.borrowed_bytes + sum(column.nbytes for column in self.columns.values())
        return self._nbytes

    @property
    def digest(self) -> str:
        """A hash that is equal only for tables that behave alike in every way, notices included."""
        if not self._digest:
            limits.checkpoint()
            threads = blake3.AUTO if self.n_rows >= _ROWS_WORTH_THREADS else 1
            hasher = blake3(b"%a\n" % ((self.n_rows, self.notices),), max_threads=threads)
            for column in self.columns.values():
                parts = list(column.content())
                hasher.update(b"%a" % list(map(len, parts)))
                for part in filter(None, parts):
                    hasher.update(part)
            self._digest = hasher.hexdigest()
        return self._digest
