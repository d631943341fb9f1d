"""What a model says about each of its inputs, in plain sentences that claim association and no more."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from betahat.analyses.report.inputs import Input, differences, moderators_of
from betahat.engine.covariance.inference import Inference
from betahat.engine.linalg.dense import Indices
from betahat.errors import count_of
from betahat.formula.calculus.inverse import logarithm_of
from betahat.formula.functions import function_of, unwrapped
from betahat.formula.syntax import Call, children, plain
from betahat.formula.transforms.seasons import IN_YEARS
from betahat.model.estimate import Estimate
from betahat.render.digits import in_words, show_estimate, show_level, show_value

_MOST_SETTINGS = 6
_MOST_LEVELS = 6


@dataclass(frozen=True)
class Statement:
    """What the model says about one variable, or about several that cannot be told of apart."""

    variable: str
    sentences: list[str]
    needs_plot: bool
    """Whether the sentences leave out something that only a plot can show."""


@dataclass(frozen=True)
class Scale:
    """How to speak of a difference in the response."""

    name: str
    log_rate: float | None
    """For a logarithm, whose differences are told in percent: as in `Inverse`."""

    @classmethod
    def of(cls, model: Estimate) -> "Scale":
        """Find what the response measures. Percentages of log(y + 1) are those of y + 1, not of y."""
        response = model.design.formula.response
        if not (logarithm := logarithm_of(response, model.design.learned)) or not (rate := logarithm.log_rate):
            return cls(plain(unwrapped(response)), None)
        origin, other = logarithm.undo(np.array([-np.inf * rate, 0]))
        if other < origin:
            return cls(f"{show_value(origin)} - {logarithm.of}", rate)
        shift = f" {'-' if origin > 0 else '+'} {show_value(abs(origin))}" if origin else ""
        return cls(logarithm.of + shift, rate)

    @property
    def adverb(self) -> str:
        """A ratio of geometric means is no ratio of averages."""
        return "typically" if self.log_rate else "on average"

    @property
    def subject(self) -> str:
        """The start of a clause about a difference."""
        return f"{self.name} is {self.adverb}"


@dataclass(frozen=True)
class Narrator:
    """Writes the sentences of one model."""

    model: Estimate
    inputs: Sequence[Input]
    scale: Scale
    confidence_level: float

    def statement(self, varied: Input) -> Statement:
        """Say how the response differs with one input, once for each setting of any that it interacts with."""
        moderators = moderators_of(varied, self.inputs)
        if varied.axis is None:
            name = in_words(varied.columns)
            return Statement(name, [f"No short sentence is right for {name}, given how the formula uses them."], True)
        name, others = _name(varied), in_words([_name(each) for each in moderators])
        if len(varied.marks) < 2:
            return Statement(name, [f"{name} is the same in every row, so the data say nothing about it."], False)
        sentences = [f"The model lets the association with {name} depend on {others}."] if moderators else []
        if varied.shape == "curved":
            sentences.append(f"The model lets the association with {name} bend, so no one number sums it up.")
        if np.isnan(varied.axis.values).any():
            sentences.append(f"This is about the rows that have a value of {name}.")
        settings = [[] if each.axis is None else _settings(each) for each in moderators]
        if 0 < math.prod(map(len, settings)) <= _MOST_SETTINGS:
            sentences += [
                self._sentence(varied, list(zip(moderators, rows, strict=True))) for rows in product(*settings)
            ]
        else:
            sentences.append("No short sentence is right for it.")
        return Statement(name, sentences, bool(moderators) or varied.shape == "curved")

    def _sentence(self, varied: Input, held: Sequence[tuple[Input, int]]) -> str:
        conditions = [f"{_name(each)} is {_place(each, row)}" for each, row in held]
        clauses = [f"where {in_words(conditions)}"] if held else []
        if len(self.inputs) > 1 + len(held) or self.model.design.formula.absorbed or self.model.design.formula.offsets:
            clauses.append("holding the other variables fixed")
        tell = (
            self._between_levels
            if varied.shape == "levels"
            else self._along_curve
            if varied.shape == "curved"
            else self._per_step
        )
        if (told := tell(varied, held)) is None:
            clauses, told = (
                clauses[: bool(held)],
                f"the data cannot tell the part of {_name(varied)} from that of the other terms",
            )
        # A name keeps its own letter case, so it cannot begin a sentence.
        sentence = f"{', and '.join(clauses or ['in these data'])}, {told}."
        return sentence[0].upper() + sentence[1:]

    def _per_step(self, varied: Input, held: Sequence[tuple[Input, int]]) -> str | None:
        assert varied.axis is not None
        axis, ends = varied.axis, varied.marks[[0, -1]]
        low, high = axis.values[ends]
        if varied.shape == "logarithmic":
            percent = 10 if high / low > 1.2 else 1
            step, share = f"a {percent}% higher {axis.title}", math.log1p(percent / 100) / math.log(high / low)
        elif axis.is_date:
            days, unit = (365.25, "year") if high - low > 700 else (7, "week") if high - low > 70 else (1, "day")
            step, share = f"each {unit} later in {axis.title}", days / (high - low)
        elif len(varied.sources) == 1 and function_of(varied.sources[0]) in IN_YEARS:
            step, share = f"each year later in {varied.columns[0]}", 1 / (high - low)
        else:
            spread = float(np.nanstd(axis.values))
            size = 10.0 ** math.floor(math.log10(spread)) if not 0.5 <= spread < 200 else 1
            units = "unit" if size == 1 else f"{show_value(size)} units"
            step, share = f"each additional {units} of {axis.title}", size / (high - low)
        (amount,) = self._amounts(differences(varied, ends[:1], ends[1:], held, self.confidence_level), share)
        return amount and f"{step} is associated with {self.scale.name} being {self.scale.adverb} {amount}"

    def _along_curve(self, varied: Input, held: Sequence[tuple[Input, int]]) -> str | None:
        rows = varied.rows_at([0.1, 0.5, 0.9])
        amounts = self._amounts(differences(varied, rows[:-1], rows[1:], held, self.confidence_level))
        parts = [
            f"{amount} where {_name(varied)} is {_place(varied, end)} than where it is {_place(varied, start)}"
            for amount, start, end in zip(amounts, rows, rows[1:], strict=False)
            if amount
        ]
        return f"{self.scale.subject} {', and '.join(parts)}" if parts else None

    def _between_levels(self, varied: Input, held: Sequence[tuple[Input, int]]) -> str | None:
        reference, others, name = varied.marks[0], varied.marks[1:], _name(varied)
        found = differences(varied, np.full(len(others), reference), others, held, self.confidence_level)
        amounts, known = self._amounts(found), np.flatnonzero(~np.isnan(found.estimate))
        if not len(known):
            return None
        if len(others) == 1:
            where = f"where {name} is {_place(varied, others[0])} than where it is {_place(varied, reference)}"
            return f"{self.scale.subject} {amounts[0]} {where}"
        start = f"compared with where {name} is {_place(varied, reference)}, {self.scale.subject}"
        lost = f"; {count_of(len(others) - len(known), 'level')} cannot be compared with it" * (
            len(known) < len(others)
        )
        parts = {at: f"{amounts[at]} for {_place(varied, others[at])}" for at in known.tolist()}
        if len(known) <= _MOST_LEVELS:
            return f"{start} {in_words(list(parts.values()))}{lost}"
        ordered = known[np.argsort(found.estimate[known] * (self.scale.log_rate or 1))]
        extremes = f"{parts[ordered[0]]} and {parts[ordered[-1]]}, the lowest and the highest"
        return f"{start} {extremes} of the {len(known):,} other levels{lost}"

    def _amounts(self, found: Inference, share: float = 1) -> list[str | None]:
        """Each difference with its interval, as "3.1 lower (95% CI 1.2 to 5.0)"."""
        figures, rate = np.array([found.estimate, found.ci_low, found.ci_high]) * share, self.scale.log_rate
        figures, unit = (100 * np.expm1(rate * figures), "%") if rate else (figures, "")
        level = show_level(self.confidence_level)
        return [_amount(estimate, min(a, b), max(a, b), unit, level) for estimate, a, b in figures.T.tolist()]


def _amount(estimate: float, low: float, high: float, unit: str, level: str) -> str | None:
    def size(value: float) -> str:
        return show_estimate(abs(value), (high - low) / 4, digits=2) + unit

    if not math.isfinite(estimate):
        return None
    if estimate == 0 and math.isnan(low):
        return "no higher or lower (as the formula has it)"
    amount = f"{size(estimate)} {'lower' if estimate < 0 else 'higher'}"
    if not math.isfinite(high - low):
        return f"{amount} (no interval can be given)"
    if low < 0 < high:
        return f"{amount} ({level} CI {size(low)} lower to {size(high)} higher, so the direction is uncertain)"
    return f"{amount} ({level} CI {' to '.join(map(size, sorted((low, high), key=abs)))})"


def _settings(moderator: Input) -> list[int]:
    """Rows at each of a moderator's levels, or at its quartiles."""
    rows: Indices = moderator.marks if moderator.shape == "levels" else moderator.rows_at([0.25, 0.75])
    return list(rows.tolist())


def _missing_of(varied: Input) -> str | None:
    """The z of an input that is is.na(z) and no more."""
    node = unwrapped(varied.model.design.variables[varied.variables[0]].node)
    is_indicator = len(varied.variables) == 1 and isinstance(node, Call) and function_of(node) == "is.na"
    return plain(children(node)[0]) if is_indicator else None


def _name(varied: Input) -> str:
    if name := _missing_of(varied):
        return name
    return varied.axis.title if varied.axis else in_words(varied.columns)


def _place(varied: Input, row: int) -> str:
    assert varied.axis is not None
    spoken = varied.axis.spoken(varied.axis.values[[row]])[0]
    return {"true": "missing", "false": "known"}[spoken] if _missing_of(varied) else spoken
