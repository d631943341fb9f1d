"""What is to be read, in order and free of any format. All of its text is plain text."""

from collections.abc import Sequence
from dataclasses import dataclass

from betahat.render.plots.vega_lite import Plot
from betahat.render.tables import ResultTable


@dataclass(frozen=True)
class Heading:
    """The start of a section."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    """Running text."""

    text: str


@dataclass(frozen=True)
class Bullets:
    """A list of statements."""

    items: Sequence[str]


@dataclass(frozen=True)
class Entry:
    """Lines of text under a label."""

    label: str
    lines: Sequence[str]


@dataclass(frozen=True)
class Code:
    """Lines to be copied as they stand."""

    text: str


@dataclass(frozen=True)
class Picture:
    """A drawing with its caption. Text and LaTeX leave it out."""

    plot: Plot
    caption: str
    is_wide: bool = False
    """Whether it has a line to itself."""


Block = Heading | Paragraph | Bullets | Entry | Code | Picture | ResultTable


@dataclass(frozen=True)
class Document:
    """A title with the lines under it, a body, and footnotes."""

    title: str
    subtitles: Sequence[str]
    blocks: Sequence[Block]
    footnotes: Sequence[str] = ()
