"""Reads Stata, SPSS and SAS files through pyreadstat, in a process of their own."""

import io
import re
from collections import Counter
from importlib.util import find_spec
from itertools import repeat
from typing import Any, Literal

import numpy as np

from betahat.data.cells import NO_TEXT, Cells, cells_of, coded_cells, require_shape
from betahat.data.guards.isolation import isolated
from betahat.data.layout.names import named_columns
from betahat.data.table import Table
from betahat.data.texts import Texts
from betahat.data.values import label_of
from betahat.errors import UnreadableFile

StatisticalPackage = Literal["stata", "spss", "sas"]

_NAMES: dict[StatisticalPackage, str] = {"stata": "Stata", "spss": "SPSS", "sas": "SAS"}
_READERS: list[tuple[re.Pattern[bytes], StatisticalPackage, str]] = [
    # Before version 13, Stata's files begin with their release, their byte order and a 1.
    (re.compile(rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01"), "stata", "read_dta"),
    (re.compile(rb"\$FL[23]@\(#\)"), "spss", "read_sav"),
    (re.compile(rb".{40}ASCII SPSS PORT FILE", re.DOTALL), "spss", "read_por"),
    (re.compile(rb"\0{12}\xc2\xea\x81\x60"), "sas", "read_sas7bdat"),
    (re.compile(rb"HEADER RECORD\*{7}LIB"), "sas", "read_xport"),
]


def program_of(start: bytes) -> StatisticalPackage | None:
    """Name the program whose files begin with these 64 bytes, if there is one."""
    return next((program for magic, program, _ in _READERS if magic.match(start)), None)


def read_statistical_file(content: bytes, encoding: str | None, with_labels: bool) -> Table:
    """Read a file that program_of() knows. Whatever the file declares missing is missing."""
    name, reader = next((_NAMES[program], reader) for magic, program, reader in _READERS if magic.match(content))
    if find_spec("pyreadstat") is None:
        raise UnreadableFile(f"To read {name} files, install betahat[formats]. Or save the file as CSV or Parquet.")
    names, columns = isolated(_read, content, name, reader, encoding, with_labels, what=f"{name} file")
    if not columns:
        raise UnreadableFile("The file has no columns.")
    return Table(named_columns(names, columns), columns[0].n_rows)


def _read(
    content: bytes, name: str, reader: str, encoding: str | None, with_labels: bool
) -> tuple[list[str], list[Cells]]:
    import pyreadstat

    read = getattr(pyreadstat, reader)
    options = {"output_format": "dict"} | ({"encoding": encoding} if encoding and reader != "read_por" else {})
    try:
        metadata = read(io.BytesIO(content), metadataonly=True, **options)[1]
        require_shape(metadata.number_rows or 0, metadata.number_columns)
        data, metadata = read(io.BytesIO(content), **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        advice = "Set `encoding` to the one it is in" if re.search("cod|byte seq", str(error)) else "Save it again"
        raise UnreadableFile(f"The {name} file is damaged or cannot be read: {error}. {advice}.") from None
    names, columns = list(data), []
    for column in names:
        items = data.pop(column)
        require_shape(len(items), len(names))
        labels = metadata.variable_value_labels.get(column) if with_labels else None
        columns.append((labels and _labelled(items, labels)) or cells_of(items))
    return names, columns


def _labelled(items: list[Any], labels: dict[Any, str]) -> Cells | None:
    """Categories in the order of their codes. None if a value has no label, as when only 99 is labelled "or more"."""
    values = {item for item in set(items) if item == item} - {None, ""}
    if not values or not all(str(labels.get(value) or "").strip() for value in values):
        return None
    place = {value: index for index, value in enumerate(sorted(values))}
    texts = [labels[value].strip() for value in place]
    counts = Counter(texts)
    # Two codes stay two levels, even under one label.
    levels = [
        text if counts[text] == 1 else f"{text} ({label_of(value)})" for value, text in zip(place, texts, strict=True)
    ]
    codes = np.fromiter(map(place.get, items, repeat(NO_TEXT)), np.int32, len(items))
    return coded_cells(codes, Texts.of(levels))._replace(declared_order=tuple(levels))
