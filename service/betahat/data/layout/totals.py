"""Finds rows that sum up the others. Left in a fit, one would outweigh all the data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from betahat.data.cells import Cells

_TOTAL = (
    r"(?:(?:grand |sub-? ?)?(?:totals?|totale|totaal|totalt|totaux)(?: geral| g[eé]n[eé]ral)?"
    r"|gesamt(?:summe|ergebnis)?|insgesamt|summe|razem|toplam|итого|всего|合计|总计|合計|총계|합계)"
)
_SURE = re.compile(rf"[ *]*{_TOTAL}[ :*]*", re.IGNORECASE)
# These are as often the name of a firm or a grade.
_POSSIBLE = re.compile(
    rf"{_TOTAL}\b.{{1,30}}|.{{1,30}} totals?|(?:sum|suma|soma|mean|average|overall|all):?", re.IGNORECASE
)
_LABEL_COLUMNS = 3
_LAST_ROWS = 3
_FEWEST_TERMS = 5
_MOST_LABELS_SEARCHED = 20_000


@dataclass(frozen=True)
class Totals:
    rows: NDArray[np.intp]
    label: str
    """That of the last such row; empty when it has none."""
    is_doubtful: bool
    """The label is repeated and the rows do not add up, so it may be a level like any other."""


def find_totals(columns: Sequence[Cells]) -> Totals | None:
    n_rows = columns[0].n_rows
    if n_rows < 3:
        return None
    labels: dict[int, str] = {}
    for cells in columns[:_LABEL_COLUMNS]:
        labels = _labelled_rows(cells) | labels
    numbers = [cells.values for cells in columns if cells.values is not None]
    if labels:
        rows = np.array(sorted(labels))
        label = labels[rows[-1]]
        is_repeated = list(labels.values()).count(label) > 1
        return Totals(rows, label, is_repeated and not any(_adds_up(values, rows) for values in numbers))
    last = np.array([n_rows - 1])
    is_unlabelled = not columns[0].filled()[-1]
    sums = (_adds_up(values, last) for values in numbers if not np.isnan(values[-1]))
    if next(sums, False) and (is_unlabelled or (next(sums, False) and all(sums))):
        return Totals(last, "", False)
    return None


def _labelled_rows(cells: Cells) -> dict[int, str]:
    if cells.codes is None or not cells.texts:
        return {}
    last_codes = {code for code in cells.codes[-_LAST_ROWS:].tolist() if code >= 0}
    texts = dict(enumerate(cells.texts.take(np.arange(min(len(cells.texts), _MOST_LABELS_SEARCHED))).tolist()))
    texts |= {code: cells.texts[code] for code in last_codes}
    found = {code for code, text in texts.items() if _SURE.fullmatch(text)}
    for code in last_codes & texts.keys():
        if _POSSIBLE.fullmatch(texts[code]) and np.count_nonzero(cells.codes == code) == 1:
            found.add(code)
    rows = np.flatnonzero(np.isin(cells.codes, list(found))) if found else ()
    return {int(row): texts[cells.codes[row]].strip() for row in rows}


def _adds_up(values: NDArray[np.float64], rows: NDArray[np.intp]) -> bool:
    """Whether the rows hold the sum of the others: once, or twice over as subtotals and a grand total."""
    with np.errstate(all="ignore"):
        totals = np.nansum(values[rows])
        rest = np.nansum(values) - totals
        multiples = (1, 2) if len(rows) > 1 else (1,)
        matches = any(abs(totals - multiple * rest) < 1e-7 * abs(totals) for multiple in multiples)
    return matches and int(np.count_nonzero(np.nan_to_num(values))) >= _FEWEST_TERMS + len(rows)
