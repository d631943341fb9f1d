"""Unpacks gzip and zip without ever holding more than the limit."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from betahat import limits
from betahat.data.cells import require_unpacked
from betahat.errors import UnreadableFile

_BLOCK_BYTES = 1 << 22
_HONEST_RATIO = 20
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, OverflowError, zlib.error, zipfile.BadZipFile)


def gunzip(content: bytes) -> bytes:
    """Unpack gzip, within the limits on size."""
    with _refusing_damage("gzip"), gzip.GzipFile(fileobj=io.BytesIO(content)) as file:
        blocks: list[bytes] = []
        size = 0
        while block := file.read(_BLOCK_BYTES):
            limits.checkpoint()
            require_unpacked(size := size + len(block))
            # What packs this well may be a bomb: measure it to its end before keeping any of it.
            blocks = [] if size > _HONEST_RATIO * len(content) else [*blocks, block]
        if size <= _HONEST_RATIO * len(content):
            return b"".join(blocks)
        file.seek(0)
        return file.read(size)


def unzip(content: bytes) -> Iterator[tuple[str, bytes]]:
    """Give each member's name and content. A member longer than it declares fails its checksum."""
    with _refusing_damage("zip"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
        require_unpacked(sum(member.file_size for member in members))
        for member in members:
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise UnreadableFile("The zip archive uses a compression other than deflate. Unpack it first.")
            with archive.open(member) as file:
                limits.checkpoint()
                yield member.filename, file.read(member.file_size + 1)


def zip_names(content: bytes) -> list[str]:
    """List the names of an archive's members."""
    with _refusing_damage("zip"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        return archive.namelist()


@contextmanager
def _refusing_damage(kind: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise UnreadableFile(f"The {kind} file is damaged, cut short or encrypted. Send it again.") from None
