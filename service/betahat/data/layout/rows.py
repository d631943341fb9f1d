"""Sorts the rows under a header into data and the rest: comments, further tables, notes and summary rows."""

import re

import numpy as np

from betahat import limits
from betahat.data.layout.blocks import find_other_table
from betahat.data.layout.body import Body
from betahat.data.layout.header import MOST_EXTRA_HEADER_ROWS
from betahat.data.layout.kinds import BLANK, VALUE, WORD, Indices
from betahat.data.layout.summaries import find_summaries
from betahat.data.options import ReadOptions
from betahat.data.table import Notice
from betahat.data.typing.labels import tidy
from betahat.errors import UnreadableFile, quote

_NOTE = re.compile(r"[*#†(`©]|[^:]{2,30}:(?: |$)")
_RULE = re.compile(r"[-=_~]{3,}")
_REMARK = re.compile(r"#\s+[^\d\s]")
_SPREADSHEET_ERROR = re.compile(r"#(?:[A-Z/0_]+[!?]|N/?A|#+)")
_WORDS_IN_A_SENTENCE = 6
_MOST_NOTES = 40
_MOST_TITLES = 6
_ROWS_AT_ONCE = 2048


def find_data_rows(body: Body, names: list[str] | None, options: ReadOptions) -> tuple[Indices, list[Notice]]:
    """Return the rows of data, and notices about the others. What cannot be told for sure is refused."""
    sorter = _Sorter(body, options)
    may_end_early = options.skip_footer is None and options.range is None
    sorter.drop_comments()
    if names:
        sorter.settle_repeated_headers(names)
    if may_end_early:
        sorter.drop_other_tables()
        sorter.drop_notes()
    if options.total_row != "keep":
        n_rows = len(sorter.rows)
        sorter.drop_summaries(may_end_early)
        if may_end_early and len(sorter.rows) < n_rows:
            sorter.drop_notes()  # Such as a caption or a rule above the totals.
    return sorter.rows, sorter.notices


class _Sorter:
    def __init__(self, body: Body, options: ReadOptions) -> None:
        self._body, self._options = body, options
        self.rows = np.flatnonzero(body.is_filled)
        self.notices: list[Notice] = []

    def drop_comments(self) -> None:
        """A line that begins with # is a comment, unless it can be a row whose label begins so."""
        body, texts = self._body, self._body.columns[0].texts
        if b"#" not in texts.data:
            return
        marked = np.flatnonzero(texts.characters[texts.bounds[:-1]] == ord("#"))
        rows = np.flatnonzero(body.rows_with(0, marked))
        if not len(rows) or (2 * len(rows) > len(self.rows) and not body.is_numeric[0]):
            return
        is_comment = body.is_uneven[rows] | body.is_numeric[0]
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            batch = slice(start, start + _ROWS_AT_ONCE)
            kinds = body.kinds_at(rows[batch])[:, 1:]
            is_comment[batch] |= ~(kinds == VALUE if body.is_numeric.any() else kinds != BLANK).any(axis=1)
        labels = [text or "" for text in body.columns[0].texts_at(rows)]
        is_comment |= [bool(_REMARK.match(label)) and body.is_numeric.any() for label in labels]
        is_comment &= [not _SPREADSHEET_ERROR.fullmatch(label) for label in labels]
        if len(body.columns) > 1 or body.is_numeric[0]:
            self._drop(
                rows[is_comment], "lines_skipped", "Lines that begin with # were taken for comments and left out"
            )

    def settle_repeated_headers(self, names: list[str]) -> None:
        body = self._body
        named = [index for index, name in enumerate(names) if name]
        # A column of numbers has few texts to search, and one that has none rules a second header out.
        costs = {index: (names[index][0].isdigit(), len(body.columns[index].texts)) for index in reversed(named)}
        if not named or (len(named) == 1 and not body.is_numeric[named[0]]):
            return
        name, texts = names[probe := min(costs, key=costs.__getitem__)], body.columns[probe].texts
        spellings = {name, name.lower(), name.upper(), name.capitalize()}
        candidates = np.flatnonzero(body.rows_with(probe, np.concatenate(list(map(texts.equal_to, spellings)))))
        repeats = []
        for count, row in enumerate(candidates.tolist()):
            limits.checkpoint()
            cells = tidy(body.texts_at(row))
            if all(cells[index].casefold() == names[index].casefold() for index in named):
                repeats.append(row)
            elif not repeats and count > _ROWS_AT_ONCE:
                return  # The name is a level of its own column.
        if not repeats:
            return
        if self._options.tables is None:
            raise UnreadableFile(
                f"The header comes again on line {body.lines[repeats[0]]}. Set `tables=stack` to read all the "
                "tables as one, or `tables=first` to read only the first."
            )
        places = self.rows.searchsorted(repeats).tolist()
        if self._options.tables == "first":
            self._cut(self._around_header(places[0])[0], "a further table")
        else:
            between = np.concatenate([np.arange(*self._around_header(place)) for place in places])
            what = "The tables were stacked, and the headers and titles between them were left out"
            self._drop(self.rows[np.unique(between)], "lines_skipped", what)

    def drop_other_tables(self) -> None:
        if not (other := find_other_table(self._body, self.rows)):
            return
        if other.is_alike and self._options.tables != "first":
            raise UnreadableFile(
                f"Another table, with other column names, seems to begin on line {self._line(other.start)}. "
                "Set `tables=first` to stop before it, or say where the table ends with `skip_footer` or `range`."
            )
        self._cut(other.start, "a further table")

    def drop_notes(self) -> None:
        body, rows = self._body, self.rows[1:][-_MOST_NOTES:]
        if not len(rows) or not body.is_numeric.any() or (body.kinds_at(rows[-1:])[0, body.is_numeric] == VALUE).any():
            return
        first_note = None
        for back, (row, kinds) in enumerate(zip(rows[::-1].tolist(), body.kinds_at(rows)[::-1], strict=True), 1):
            filled, text = np.flatnonzero(kinds), body.first_text(row)
            if _RULE.fullmatch(text) and not (kinds == VALUE).any() and (kinds == WORD).any():
                first_note = len(self.rows) - back
                continue
            is_marked = bool(_NOTE.match(text))
            is_lone = len(filled) == 1 and len(kinds) > 1
            is_apart = body.follows_gap[row] or body.uneven.get(int(body.lines[row]), body.width) < body.width
            if not len(filled) or kinds[filled[0]] != WORD or (kinds[body.is_numeric] == VALUE).any():
                break
            if not (is_lone or body.follows_gap[row] or (is_marked and (body.is_uneven[row] or text.endswith(":")))):
                break
            # A lone label may be a row whose values are missing, so a note must show itself to be one.
            is_sentence = len(text.split()) >= _WORDS_IN_A_SENTENCE
            if is_apart or ((filled[0] == 0 or body.is_numeric[filled[0]]) and (is_marked or is_sentence)):
                first_note = len(self.rows) - back
        if first_note is not None:
            self._cut(first_note, "notes")

    def drop_summaries(self, may_end_early: bool) -> None:
        body, drops_all = self._body, self._options.total_row == "drop"
        declared = body.on_lines([line for lines in body.declared_totals.values() for line in lines])
        reasons = dict.fromkeys(
            self.rows[declared[self.rows]].tolist(), "is a row of totals by the workbook's own account"
        )
        rows = self.rows[~declared[self.rows]] if reasons else self.rows
        found = find_summaries(body, rows, may_end_early)
        if found.doubtful and not drops_all:
            place = min(found.doubtful)
            raise UnreadableFile(
                f"Line {body.lines[rows[place]]} {found.doubtful[place]}, and a row that is not data would distort "
                "any fit. Set `total_row=drop` to leave such rows out, or `total_row=keep` if they are data. "
                "`skip_footer` says where the table ends."
            )
        dropped = found.levels | found.doubtful | found.proven if drops_all else found.proven
        if found.doubtful:
            # What was in doubt may have hidden a total above it.
            rest = np.setdiff1d(np.arange(len(rows)), list(dropped))
            again = find_summaries(body, rows[rest], False)
            dropped |= {int(rest[place]): reason for place, reason in (again.doubtful | again.proven).items()}
        reasons |= {int(rows[place]): reason for place, reason in dropped.items()}
        if reasons:
            first = min(reasons)
            advice = f"Line {body.lines[first]} {reasons[first]}. `total_row=keep` keeps such rows."
            self._drop(np.array(sorted(reasons)), "totals_dropped", "Summary rows were left out", advice)
        elif drops_all:
            message = "`total_row=drop` found no summary row, so every row was kept. `skip_footer` leaves lines out."
            self.notices.append(Notice("totals_kept", message))
        if found.levels and not drops_all:
            place = min(found.levels)
            message = (
                f"Line {body.lines[rows[place]]} {found.levels[place]}, as are others. They do not add up, so they "
                "were kept as data. If they sum up other rows, set `total_row=drop`."
            )
            self.notices.append(Notice("totals_kept", message))

    def _around_header(self, place: int) -> tuple[int, int]:
        """The places of a repeated header with its titles above and its units below."""
        start, stop = max(place - _MOST_TITLES, 0), place + 1 + MOST_EXTRA_HEADER_ROWS
        kinds = self._body.kinds_at(self.rows[start:stop])
        numeric = kinds[:, self._body.is_numeric]
        has_no_number = ~(numeric == VALUE).any(axis=1) & self._body.is_numeric.any()
        is_title = has_no_number & (((kinds != BLANK).sum(axis=1) == 1) | self._body.is_uneven[self.rows[start:stop]])
        is_units = has_no_number & (numeric == WORD).any(axis=1)
        n_above = np.append(is_title[: place - start][::-1], False).argmin()
        return place - int(n_above), place + 1 + int(np.append(is_units[place + 1 - start :], False).argmin())

    def _line(self, place: int) -> int:
        return int(self._body.lines[self.rows[place]])

    def _cut(self, place: int, what: str) -> None:
        message = (
            f"What follows the table, from {quote(self._body.first_text(self.rows[place]))} on line "
            f"{self._line(place)}, was taken for {what} and left out. `skip_footer` says where the table ends."
        )
        self.notices.append(Notice("lines_skipped", message))
        self.rows = self.rows[:place]

    def _drop(self, rows: Indices, code: str, what: str, advice: str = "") -> None:
        if len(rows):
            lines = ", ".join(map(str, self._body.lines[rows[:8]])) + (
                f" and {len(rows) - 8} more" if len(rows) > 8 else ""
            )
            self.notices.append(Notice(code, f"{what}: line{'s' * (len(rows) > 1)} {lines}. {advice}".rstrip()))
            self.rows = np.delete(self.rows, self.rows.searchsorted(rows))
