"""Hands columns back as they were sent, without the typing that a model's columns get."""

import numpy as np

from betahat.data.cells import EXACT_INTEGERS, Cells
from betahat.data.typing.typed_cells import number_labels

KeptValue = str | bool | int | float | None

_BOOLEANS = {"true": True, "false": False}


def as_sent(cells: Cells) -> list[KeptValue]:
    """Give a column's cells, all of one type: numbers if every one is a plain number, and else text."""
    values, kept = cells.values, np.full(cells.n_rows, None)
    if values is not None:
        present = np.isfinite(values)
        if cells.is_date or len(cells.texts):
            codes, labels = number_labels(values[present], cells.is_date)
            # A moment that came with a zone is held in UTC.
            labels = labels if cells.zone_offsets is None else [_in_utc(label) for label in labels]
            kept[present] = np.array(labels, dtype=object)[codes]
        else:
            numbers = values[present]
            are_whole = ((numbers == np.rint(numbers)) & (np.abs(numbers) < EXACT_INTEGERS)).all()
            kept[present] = numbers.astype(np.int64) if are_whole else numbers
    if cells.codes is not None:
        texts = cells.texts.tolist()
        is_boolean = values is None and len(texts) <= 2 and _BOOLEANS.keys() >= set(texts)
        has_text = cells.codes >= 0
        held = np.array([_BOOLEANS[text] for text in texts] if is_boolean else texts, dtype=object)
        kept[has_text] = held[cells.codes[has_text]]
    return list(kept.tolist())


def _in_utc(label: str) -> str:
    return f"{label}Z" if "T" in label else f"{label}T00:00:00Z"
