"""Which rows a model uses, in what order and with what weights."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from propcache.api import cached_property

from betahat.data.table import Table
from betahat.data.values import Categories, label_of
from betahat.engine.linalg.dense import Array
from betahat.errors import InvalidRequest, InvalidValue, TooFewRows, listing, quote
from betahat.formula.evaluation import Evaluator
from betahat.formula.frame import Frame, missing_in, without_unused_levels
from betahat.formula.grammar import parse
from betahat.formula.syntax import Name, Node
from betahat.formula.terms import Formula, column_uses, expand, from_names
from betahat.limits import checkpoint
from betahat.model.ids import Numbering
from betahat.model.report import Notice, RowCounts
from betahat.model.series import gap_notices, in_time_order
from betahat.model.spec import ModelSpec

Mask = NDArray[np.bool_]

_FEWEST_IDENTIFIERS = 8
_DISTINCT_SHARE = 0.8
_MOST_COPIES = 2.0**53


@dataclass(frozen=True)
class Sample:
    frame: Frame
    """The rows in use, in the order of `time` if there is one."""
    weights: Array | None
    counted: bool
    """Whether the weights are counts of identical rows."""
    counts: RowCounts
    notices: tuple[Notice, ...] = ()
    scales_by_weight: bool = False
    """Whether precision weights count in scale() and the like, as they do not in R."""

    @property
    def n(self) -> int:
        """The number of observations, which under frequency weights is their sum."""
        return int(self.weights.sum()) if self.counted and self.weights is not None else self.frame.n

    @property
    def log_precision(self) -> float:
        return 0.0 if self.weights is None or self.counted else float(np.log(self.weights).sum())

    @property
    def multiplicities(self) -> Array | None:
        """How many times each row counts in what poly(), scale() and center() learn."""
        if self.weights is None or self.counted:
            return self.weights
        return self.weights / self.weights.mean() if self.scales_by_weight else None

    @cached_property
    def numbering(self) -> Numbering:
        """The levels of clusters and absorbed effects in these rows."""
        return Numbering(self.frame)

    def categories(self, column: str) -> Categories:
        """A column with no missing value in these rows, as the levels that occur."""
        found = self.frame.read(column, as_categories=True)
        assert isinstance(found, Categories)
        return without_unused_levels(self.frame.ordered(column, found))


def formula_of(fields: ModelSpec, columns: Collection[str], reserved: Iterable[str] = ()) -> Formula:
    """`reserved` are further columns that `.` leaves out."""
    left_out = {*reserved, *filter(None, (fields.weights, fields.cluster, fields.time))}
    if fields.formula is not None:
        formula = expand(fields.formula, columns, left_out, absorbing=True)
        # Absorbed effects span the constant, whatever the formula says of it.
        return replace(formula, intercept=True) if formula.absorbed else formula
    if fields.response is None:
        raise InvalidRequest("Say which model to fit: send `formula`, such as y ~ a + b, or `response`.")
    return from_names(fields.response, fields.predictors, fields.intercept is not False, columns, left_out)


def sample_of(table: Table, fields: ModelSpec, expressions: Sequence[Node]) -> Sample:
    """The rows that pass `where`, have every value that the expressions and fields use, and weigh something."""
    frame = Frame(table, level_orders(table, fields))
    if fields.where is not None:
        frame = _kept(frame, passing(frame, fields.where))
    filtered = table.n_rows - frame.n

    # Before the missing values: a row of weight 0 is as good as deleted, whatever else it holds.
    if (weights := weights_of(frame, fields)) is not None:
        frame = _kept(frame, weights != 0)
    zero_weight = table.n_rows - filtered - frame.n

    complete, by_column = complete_rows(frame, columns_used(table, fields, expressions), fields.missing == "error")
    counts = RowCounts(table.n_rows, complete.n, frame.n - complete.n, filtered, zero_weight, by_column)
    return ordered_sample(complete, fields, expressions, counts)


def ordered_sample(frame: Frame, fields: ModelSpec, expressions: Sequence[Node], counts: RowCounts) -> Sample:
    """Of rows that are already chosen."""
    if not counts.used:
        raise TooFewRows(f"No row is left to fit{account_for(counts)}.")
    notices = row_notices(frame.table, counts)
    if fields.time is not None:
        frame = in_time_order(frame, fields.time)
    if fields.time is not None or fields.covariance == "HAC" or fields.errors == "ar1":
        notices += gap_notices(frame, fields.time)
    _refuse_identifiers(frame, expressions)
    return Sample(frame, weights_of(frame, fields), fields.weight_kind == "frequency", counts, tuple(notices))


def passing(frame: Frame, where: str) -> Mask:
    return np.equal(Evaluator(frame, strict=False).truth(parse(where, "where")), 1)


def columns_used(table: Table, fields: ModelSpec, expressions: Sequence[Node]) -> Collection[tuple[str, bool]]:
    """Each column in which a gap drops the row, and whether it is read as categories."""
    uses = [use for node in expressions for use in column_uses(node, table.columns)]
    for name, as_categories in ((fields.weights, False), (fields.cluster, True), (fields.time, False)):
        if name is not None:
            uses.append((name, as_categories))
    return dict.fromkeys(uses)


def row_notices(table: Table, counts: RowCounts) -> list[Notice]:
    notices = [Notice(*notice) for notice in table.notices]
    if counts.missing:
        message = (
            f"{counts.missing:,} of {counts.missing + counts.used:,} rows were dropped for missing values in "
            f"{listing(counts.missing_by_column)}."
        )
        notices.append(Notice("rows_dropped", message))
    return notices


def account_for(counts: RowCounts) -> str:
    """Where the other rows went, as a clause for a message."""
    reasons = (
        (counts.filtered, "did not pass `where`"),
        (counts.missing, f"lack a value in {listing(counts.missing_by_column) or 'some column'}"),
        (counts.zero_weight, "have weight 0"),
    )
    lost = " and ".join(f"{count:,} {reason}" for count, reason in reasons if count)
    return f": of {counts.total:,} rows, {lost}" if lost else ""


def level_orders(table: Table, fields: ModelSpec) -> dict[str, tuple[str, ...]]:
    orders = {}
    for name, levels in (fields.levels or {}).items():
        table.column(name)
        orders[name] = tuple(map(label_of, levels))
        if len(set(orders[name])) < len(levels):
            raise InvalidRequest(f"`levels` names a level of {quote(name)} twice.")
    return orders


def _kept(frame: Frame, keep: Mask) -> Frame:
    return frame if keep.all() else frame.take(np.flatnonzero(keep))


def weights_of(frame: Frame, fields: ModelSpec) -> Array | None:
    if fields.weights is None:
        return None
    weights = Evaluator(frame).numbers(Name(fields.weights)).hi
    faults = [(weights < 0, "A weight cannot be negative.")]
    if fields.weight_kind == "frequency":
        faults += [
            (weights % 1 > 0, "A frequency weight is a whole number; for inverse variances use `precision`."),
            (weights > _MOST_COPIES / max(frame.n, 1), "That is too many rows to count exactly."),
        ]
    for fault, reason in faults:
        if fault.any():
            row = fault.argmax()
            raise InvalidValue(
                f"Column {quote(fields.weights)} holds {weights[row]:g} in row {frame.row_numbers[row]}. {reason}"
            )
    return weights


def complete_rows(frame: Frame, uses: Iterable[tuple[str, bool]], refuse: bool) -> tuple[Frame, dict[str, int]]:
    whole, incomplete, by_column = replace(frame, chosen=None), None, {}
    for name, as_categories in uses:
        checkpoint()
        if as_categories and name not in frame.levels:
            keys = frame.table.column(name).keys()
            gaps = np.isnan(keys) if keys.dtype.kind == "f" else keys < 0
        elif (gaps := missing_in(whole.read(name, as_categories))) is None:
            continue
        gaps = gaps if frame.chosen is None else gaps[frame.chosen]
        if not (count := int(np.count_nonzero(gaps))):
            continue
        if refuse:
            raise InvalidValue(
                f"Column {quote(name)} has no value in row {frame.row_numbers[gaps.argmax()]}. "
                "Fill it in, or set `missing` to drop."
            )
        by_column[name] = count
        incomplete = gaps if incomplete is None else incomplete | gaps
    return frame if incomplete is None else _kept(frame, ~incomplete), by_column


def _refuse_identifiers(frame: Frame, expressions: Sequence[Node]) -> None:
    for node in expressions[1:]:
        if not isinstance(node, Name) or node.value in frame.levels or node.value not in frame.names:
            continue
        read = frame.table.column(node.value).read()
        if isinstance(read, Categories) and len(read.levels) >= _FEWEST_IDENTIFIERS:
            distinct = np.count_nonzero(np.bincount(read.codes[frame.row_numbers]))
            if distinct >= max(_FEWEST_IDENTIFIERS, _DISTINCT_SHARE * frame.n):
                raise InvalidValue(
                    f"Column {quote(node.value)} has {distinct:,} different values in {frame.n:,} rows, like an "
                    "identifier. Leave it out of the model, or if it is meant as a factor, use C() or `levels`."
                )
