"""A result's rows, conventions and notices, in words."""

from collections.abc import Mapping, Sequence

from betahat.model.report import Convention, Notice, RowCounts
from betahat.render.digits import show_cell

Conventions = Mapping[str, Convention]

# What the lines under a title or the headings of a table already say.
_SAID_ELSEWHERE = {
    *("where", "weights", "weights_column", "cluster_column", "time_column", "covariance", "clusters", "errors"),
    *("confidence_level", "ss_type", "reference_levels", "variance"),
}
# What any reader would assume.
_USUAL = {"r_squared": "centered", "total": "centered", "coding": "treatment", "method": "least_squares"}
_WORDS = {"r_squared": "R²", "ar1_method": "AR(1) method", "df": "degrees of freedom"}


def rows_line(rows: RowCounts) -> str:
    """Say how many rows were used, and why the others were not."""
    reasons = {
        "filtered": "filtered out",
        "missing": "with missing values",
        "zero_weight": "of weight 0",
        "singletons": "alone in their level",
    }
    left_out = [f"{count:,} {reason}" for name, reason in reasons.items() if (count := getattr(rows, name, 0))]
    return f"{rows.used:,} of {rows.total:,} rows ({', '.join(left_out)})" if left_out else f"{rows.used:,} rows"


def scope_phrases(conventions: Conventions) -> list[str]:
    """Name the filter, weights, clusters and order in time, for those that the request had."""
    get = conventions.get
    phrases = [
        get("where") and f"where {get('where')}",
        get("weights_column") and f"{get('weights', 'precision')} weights {get('weights_column')}",
        get("variance") and f"variance by {get('variance')}",
        get("cluster_column") and f"clustered by {_words(get('cluster_column'))}",
        get("clusters") and f"{_words(get('clusters'))} clusters",
        get("time_column") and f"in the order of {get('time_column')}",
        get("errors") == "ar1" and "AR(1) errors",
    ]
    return [phrase for phrase in phrases if isinstance(phrase, str) and phrase]


def sample_line(rows: RowCounts, conventions: Conventions) -> str:
    """Say in one line which rows a result rests on and how they were treated."""
    kind = str(conventions.get("covariance") or "")
    covariance = [f"standard errors: {kind}" if " " in kind else f"{kind} standard errors"] if kind else []
    return "; ".join([rows_line(rows), *scope_phrases(conventions), *covariance])


def footnotes(conventions: Conventions, notices: Sequence[Notice]) -> list[str]:
    """List the notices, then the conventions that a reader could not assume."""
    notes = [f"{notice.message} [{notice.code}]" for notice in notices]
    if references := conventions.get("reference_levels"):
        notes.append(f"Reference levels: {_words(references)}.")
    others = [
        f"{_WORDS.get(name, name.replace('_', ' '))}: {_words(value)}"
        for name, value in conventions.items()
        if name not in _SAID_ELSEWHERE and value not in (None, "none") and _USUAL.get(name) != value
    ]
    return [*notes, f"Conventions. {'; '.join(others)}."] if others else notes


def _words(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} = {_words(each)}" for name, each in value.items())
    return " and ".join(map(_words, value)) if isinstance(value, list | tuple) else show_cell(value, "text")
