"""Writes a document as aligned text, Markdown, HTML or LaTeX, and a table as CSV."""

import base64
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.resources import files
from itertools import count

from betahat.data.writers import write_csv
from betahat.render.document import Block, Bullets, Code, Document, Entry, Heading, Paragraph, Picture
from betahat.render.escaping import LATEX_FALLBACK, escape_html, escape_latex, escape_markdown, one_line
from betahat.render.grid import Grid
from betahat.render.tables import ResultTable

SUFFIXES = {"txt": "text", "md": "markdown", "htm": "html", "tex": "latex"}
"""The endings of file names that are not themselves the name of their format."""
MEDIA_TYPES: dict[str, str] = {
    "text": "text/plain",
    "markdown": "text/markdown",
    "html": "text/html",
    "latex": "application/x-latex",
    "csv": "text/csv",
}

_PROSE_WIDTH = 100
_TEXT_WIDTH = 132
# About what fits on a page of the article class in small type.
_LATEX_WIDTH, _LATEX_ROWS = 80, 48
_HTML_WIDTH = 140


def as_text(document: Document) -> str:
    """Write a document for a terminal."""
    head = "\n".join(map(_wrapped, [document.title, *document.subtitles]))
    parts = [head, *map(_text_block, document.blocks), _text_block(Bullets(document.footnotes))]
    return "\n\n".join(filter(None, parts)) + "\n"


def _text_block(block: Block) -> str:
    match block:
        case Heading(text):
            return f"\n{one_line(text)}\n{'=' * len(text)}"
        case Paragraph(text):
            return _wrapped(text)
        case Bullets(items):
            return "\n".join(_wrapped(item, "- ") for item in items)
        case Entry(label, lines):
            return f"{one_line(label)}\n{_text_block(Bullets(lines))}"
        case Code(text):
            return "\n".join(map(one_line, text.split("\n")))
        case Picture():
            return ""
    grid = Grid.of(block)
    panels = "\n\n".join(map(_aligned, grid.panels(_TEXT_WIDTH)))
    return "\n".join(filter(None, [one_line(block.title), panels, *map(_wrapped, grid.notes)]))


def _wrapped(text: str, bullet: str = "") -> str:
    wrapper = textwrap.TextWrapper(
        _PROSE_WIDTH, bullet, " " * len(bullet), break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(one_line(text))


def _aligned(grid: Grid) -> str:
    # As a row like the others, the headings get no padding of their own.
    header, *rows = _tabulated(grid, [grid.headings, *grid.rows(lambda cell, pad: cell + " " * len(pad))], (), "plain")
    rule = "─" * grid.width
    lines = [rule, header, rule]
    for index, row in enumerate(rows):
        lines += [rule, row] if index in grid.rules else [row]
    return "\n".join(line.rstrip() for line in [*lines, rule])


def _tabulated(grid: Grid, rows: Sequence[Sequence[str]], headings: Sequence[str], style: str) -> list[str]:
    from tabulate import tabulate

    sides = ["right" if column.is_figure else "left" for column in grid.columns]
    text = tabulate(rows, headings, style, disable_numparse=True, colalign=sides, preserve_whitespace=True)
    return text.split("\n")


def as_markdown(document: Document) -> str:
    """Write a document in GitHub's Markdown."""
    is_sectioned = any(isinstance(block, Heading) for block in document.blocks)
    title = f"{'#' if is_sectioned else '###'} {escape_markdown(document.title)}"
    blocks = [*map(Paragraph, document.subtitles), *document.blocks, Bullets(document.footnotes)]
    pictures = [block for block in blocks if isinstance(block, Picture)]
    # At the end, where they do not bury the text. Many viewers show no SVG that comes this way.
    images = [f"[plot-{number}]: {_data_url(each, 'png')}" for number, each in enumerate(pictures, 1)]
    numbers = count(1)
    return "\n\n".join(filter(None, [title, *(_markdown_block(each, numbers) for each in blocks), *images])) + "\n"


def _markdown_block(block: Block, picture_numbers: Iterator[int]) -> str:
    match block:
        case Heading(text):
            return f"## {escape_markdown(text)}"
        case Paragraph(text):
            return escape_markdown(text)
        case Bullets(items):
            return "\n".join(f"- {escape_markdown(item)}" for item in items)
        case Entry(label, lines):
            return f"**{escape_markdown(label)}**\n\n{_markdown_block(Bullets(lines), picture_numbers)}"
        case Code():
            return textwrap.indent(_text_block(block), "    ")
        case Picture(_, caption):
            return f"![{escape_markdown(caption)}][plot-{next(picture_numbers)}]\n\n{escape_markdown(caption)}"
    grid = Grid.of(block)
    rows, headings = grid.rows(lambda cell, _: escape_markdown(cell)), list(map(escape_markdown, grid.headings))
    title = block.title and f"**{escape_markdown(block.title)}**"
    body = "\n".join(_tabulated(grid, rows, headings, "pipe"))
    return "\n\n".join(filter(None, [title, body, escape_markdown(" ".join(grid.notes))]))


def as_html(document: Document) -> str:
    """Write a document as a page that loads nothing and runs nothing."""
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
        """style-src 'unsafe-inline'; img-src data:">\n"""
        f"<title>{escape_html(document.title)}</title>\n</head>\n"
        f'<body class="betahat-page">\n{as_html_fragment(document)}</body>\n</html>\n'
    )


def as_html_fragment(document: Document) -> str:
    """Write a document as one element for another page, such as a notebook's. Its styles touch nothing else."""
    parts = [
        f'<div class="betahat">\n<style>\n{_styles()}</style>',
        f"<header>\n{_element('h1', document.title)}",
        *(_element("p", line) for line in document.subtitles),
        "</header>",
        *map(_html_block, document.blocks),
        f"<footer>{_html_block(Bullets(document.footnotes))}</footer>" if document.footnotes else "",
        "</div>\n",
    ]
    return "\n".join(filter(None, parts))


def _html_block(block: Block) -> str:
    match block:
        case Heading(text):
            return _element("h2", text)
        case Paragraph(text):
            return _element("p", text)
        case Bullets(items):
            return "\n".join(["<ul>", *(_element("li", item) for item in items), "</ul>"])
        case Entry(label, lines):
            return f"<dl>{_element('dt', label)}{''.join(_element('dd', line) for line in lines)}</dl>"
        case Code(text):
            return "<pre>" + "\n".join(map(escape_html, text.split("\n"))) + "</pre>"
        case Picture(_, caption):
            source = _data_url(block, "svg")
            image = f'<img src="{source}" alt="{escape_html(caption)}">'
            width = ' class="wide"' * block.is_wide
            return f"<figure{width}>{image}{_element('figcaption', caption)}</figure>"
    grid = Grid.of(block)
    tables = [_html_table(panel, "" if index else block.title) for index, panel in enumerate(grid.panels(_HTML_WIDTH))]
    notes = [_element("p", " ".join(grid.notes))] if grid.notes else []
    return "\n".join(['<div class="table">', *tables, *notes, "</div>"])


def _html_table(grid: Grid, title: str) -> str:
    sides = [' class="figure"' if column.is_figure else "" for column in grid.columns]
    head = "".join(_element("th", text, f' scope="col"{side}') for text, side in zip(grid.headings, sides, strict=True))
    lines = ["<table>", _element("caption", title) if title else "", f"<thead><tr>{head}</tr></thead>", "<tbody>"]
    for index, row in enumerate(grid.rows(lambda cell, pad: (cell, pad and f' data-pad="{pad}"'))):
        cells = "".join(_element("td", cell, side + pad) for (cell, pad), side in zip(row, sides, strict=True))
        lines.append(f'<tr class="ruled">{cells}</tr>' if index in grid.rules else f"<tr>{cells}</tr>")
    return "\n".join(filter(None, [*lines, "</tbody>", "</table>"]))


def _element(tag: str, text: str, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{escape_html(text)}</{tag}>"


def _data_url(picture: Picture, format: str) -> str:
    """As an image rather than inline, a drawing can run no script and shares no ids with the others."""
    media_type = "image/svg+xml" if format == "svg" else "image/png"
    return f"data:{media_type};base64,{base64.b64encode(picture.plot.render(format)).decode()}"


@cache
def _styles() -> str:
    return (files(__package__) / "page.css").read_text(encoding="utf-8")


def as_latex(document: Document) -> str:
    """Write a document as a fragment to `\\input`, which needs the package booktabs."""
    head = [rf"\noindent\textbf{{{escape_latex(document.title)}}}", *map(_latex_line, document.subtitles)]
    notes = _latex_notes(document.footnotes)
    body = "\n\n".join(filter(None, [*head, *map(_latex_block, document.blocks), notes]))
    fallback = [LATEX_FALLBACK] if r"\unicodechar" in body else []
    return "\n".join([r"% Needs \usepackage{booktabs}", *fallback, body, ""])


def _latex_block(block: Block) -> str:
    match block:
        case Heading(text):
            return rf"\subsection*{{{escape_latex(text)}}}"
        case Paragraph(text):
            return rf"\smallskip{_latex_line(text)}"
        case Bullets(items):
            return "\n".join(
                [r"\begin{itemize}", *(rf"\item {escape_latex(item)}" for item in items), r"\end{itemize}"]
            )
        case Entry(label, lines):
            return rf"\noindent\textbf{{{escape_latex(label)}}}" + "\n" + _latex_block(Bullets(lines))
        case Code(text):
            return "\n\n".join(rf"\noindent\texttt{{{escape_latex(line)}}}" for line in text.split("\n"))
        case Picture():
            return ""
    grid = Grid.of(block)
    title = [rf"\noindent\textbf{{{escape_latex(block.title)}}}\par\nopagebreak\smallskip"] if block.title else []
    tabulars = [line for panel in grid.panels(_LATEX_WIDTH) for line in _tabulars(panel)]
    return "\n".join(filter(None, [r"\bigskip", *title, *tabulars, _latex_notes(grid.notes)]))


def _tabulars(grid: Grid) -> Iterator[str]:
    """A tabular cannot break across pages, so a long table is several."""
    sides = "".join("r" if each.is_figure else r"p{0.4\linewidth}" if each.width > 45 else "l" for each in grid.columns)
    rows = grid.rows(lambda cell, pad: _latex_cell(cell) + (pad and rf"\phantom{{{pad}}}"))
    for start in range(0, len(rows), _LATEX_ROWS):
        yield rf"\noindent{{\footnotesize\setlength{{\tabcolsep}}{{4pt}}\begin{{tabular}}{{{sides}}}"
        yield from (r"\toprule", " & ".join(map(escape_latex, grid.headings)) + r" \\", r"\midrule")
        for index, row in enumerate(rows[start : start + _LATEX_ROWS], start):
            if index in grid.rules and index > start:
                yield r"\midrule"
            yield " & ".join(row) + r" \\"
        yield from (r"\bottomrule", r"\end{tabular}}\par\smallskip")


def _latex_cell(cell: str) -> str:
    return re.sub(r"^-(?=\d)", "$-$", escape_latex(cell))


def _latex_line(text: str) -> str:
    return rf"\noindent {escape_latex(text)}"


def _latex_notes(notes: Sequence[str]) -> str:
    lines = (_latex_line(note) + r"\par" for note in notes)
    return "\n".join([r"\nopagebreak{\footnotesize", *lines, "}"]) if notes else ""


WRITERS: dict[str, Callable[[Document], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "html": as_html,
    "latex": as_latex,
}


def as_csv(table: ResultTable) -> str:
    """Write every row and every digit of one table."""
    return write_csv(table.data).decode()
