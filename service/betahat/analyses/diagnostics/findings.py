"""A finding: a departure from an assumption that is both significant and large enough to matter."""

from dataclasses import dataclass, field

from betahat.analyses.diagnostics.assumptions import Assumption
from betahat.analyses.diagnostics.remedies import Remedy


@dataclass(frozen=True)
class Finding:
    """What is wrong with a fit, in words, and the request to send next."""

    assumption: Assumption
    message: str
    remedy: Remedy
    alternatives: list[Remedy] = field(default_factory=list)
    """Other remedies that the message names."""
    rows: list[int] = field(default_factory=list)
    """The rows that the finding is about, worst first. It is empty for a finding about the whole model."""
