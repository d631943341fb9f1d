"""Gives a file's columns names that a formula can tell apart."""

from collections import Counter
from collections.abc import Sequence

from betahat.data.cells import Cells, faulty_cells
from betahat.data.column import Column
from betahat.errors import listing


def named_columns(names: Sequence[str], columns: Sequence[Cells]) -> list[Column]:
    """Name an unnamed column V and its position. A repeated name is refused when used; x.1 and x.2 are not."""
    counts = Counter(names)
    taken = set(names)
    copies: dict[str, list[str]] = {}
    named = []
    for position, (name, cells) in enumerate(zip(names, columns, strict=True), 1):
        unique = name
        if not name or counts[name] > 1:
            unique = f"{name}.{len(copies.get(name, ())) + 1}" if name else f"V{position}"
            while unique in taken:
                unique += "_"
            taken.add(unique)
            copies.setdefault(name, []).append(unique)
        named.append(Column(unique, cells))
    copies.pop("", None)
    for name, uniques in copies.items():
        fault = f"is in the file {len(uniques)} times. Choose among {listing(uniques)}, or rename them."
        named.append(Column(name, faulty_cells(columns[0].n_rows, fault)))
    return named
