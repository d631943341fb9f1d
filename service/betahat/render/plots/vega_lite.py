"""The pieces of a themed Vega-Lite spec.

A user's names may be titles, subtitles and values in `records`, all of which stay plain text. Keep them out of field
keys, `sort` lists, an encoding's own `title`, filters and conditions: Vega-Lite compiles those into expressions.
"""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from betahat.errors import InvalidRequest, listing, quote
from betahat.model.report import Notice, ResultFields
from betahat.render.footnotes import scope_phrases
from betahat.render.json_text import as_json, as_plain

Spec = dict[str, Any]
Records = list[dict[str, Any]]

VEGA_LITE_VERSION = "5.21"
BLUE, RED, GREY, INK = "#2b6a9e", "#c8452d", "#8a929b", "#22282e"

MOST_COLOURS = 10
"""How many colours the theme has for telling groups apart."""
_LONGEST_TITLE = 90
# Characters that XML, and so SVG, cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
_THEME: Spec = {
    "background": "white",
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "padding": 12,
    "view": {"stroke": None},
    "mark": {"color": BLUE},
    "rule": {"color": BLUE},
    "title": {"anchor": "start", "color": INK, "fontSize": 15, "offset": 12, "subtitleColor": "#59626b"},
    "axis": {
        "domainColor": GREY,
        "gridColor": "#eceef0",
        "labelColor": INK,
        "labelFontSize": 11,
        "labelLimit": 220,
        "tickColor": GREY,
        "titleColor": INK,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "titlePadding": 8,
    },
    "legend": {
        "symbolOpacity": 1,
        "labelFontSize": 11,
        "labelLimit": 220,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
    },
}


@dataclass(frozen=True)
class Plot:
    """A picture, held as a whole Vega-Lite spec with its data."""

    formats: ClassVar[tuple[str, ...]] = ("svg", "png", "json")

    spec: Spec
    notices: list[Notice]
    notes: Sequence[str] = ()
    """What the subtitle says after the formula, uncut."""

    def to_dict(self) -> Spec:
        """Give the spec as the service's JSON has it."""
        return as_plain(self.spec)

    def render(self, format: str | None = None, table: str | None = None) -> bytes:
        """Draw the plot as svg or png, which needs the `plots` extra, or give its spec as json."""
        from betahat.render.plots import images

        if table is not None:
            raise InvalidRequest("A plot has no tables. Leave out `table`.")
        if (format := format or self.formats[0]) not in self.formats:
            raise InvalidRequest(f"A plot has no format {quote(format)}. Its formats are {listing(self.formats)}.")
        spec = as_json(self.spec)
        return spec if format == "json" else images.render(spec, format == "png")

    def save(self, path: str | PathLike[str]) -> None:
        """Write the plot to a file whose name ends in .svg, .png or .json."""
        Path(path).write_bytes(self.render(Path(path).suffix[1:].lower() or None))

    def __repr__(self) -> str:
        return f"<betahat plot: {self.spec['title']['text']}. save('plot.png') draws it.>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        if can_draw():
            return {"image/svg+xml": self.render().decode()}
        return {f"application/vnd.vegalite.v{VEGA_LITE_VERSION.partition('.')[0]}+json": self.to_dict()}


def can_draw() -> bool:
    """Say whether the `plots` extra is installed."""
    return find_spec("vl_convert") is not None


def chart(
    report: ResultFields,
    title: str,
    values: Records,
    *layers: Spec,
    notes: Sequence[str] = (),
    width: int = 560,
    height: int = 360,
) -> Plot:
    """Make a whole spec. The subtitle has the formula, its filter and the like, and `notes`: images show no notices."""
    scope = "; ".join(scope_phrases(report["conventions"]))
    notes = [scope[0].upper() + scope[1:], *notes] if scope else notes
    lines = [line for note in notes for line in textwrap.wrap(note, _LONGEST_TITLE, max_lines=3, placeholder=" …")]
    spec = {
        "$schema": f"https://vega.github.io/schema/vega-lite/v{VEGA_LITE_VERSION.partition('.')[0]}.json",
        "title": {"text": _caption(title), "subtitle": list(map(_caption, [report["formula"], *lines]))},
        "width": width,
        "height": height,
        "data": {"values": values},
        "layer": [_with_rounded_tips(each, values) for each in layers],
        "config": _THEME,
        "usermeta": {
            "formula": report["formula"],
            "rows": asdict(report["rows"]),
            "conventions": report["conventions"],
            "notices": [asdict(notice) for notice in report["notices"]],
        },
    }
    return Plot(spec, report["notices"], notes)


def thinning(notes: list[str], message: str) -> Notice:
    """Adds the message to the subtitle's `notes`, and gives the notice that says the same."""
    notes.append(message)
    return Notice("thinned", message)


def height_for(names: int) -> int:
    """Give the height in pixels of a plot with one line for each name."""
    return max(80, names * (28 if names <= 20 else 14))


def records(**columns: NDArray[Any] | Sequence[Any]) -> Records:
    """Turn equally long columns into Vega-Lite's rows, with None for what is not finite."""
    cells = [map(_cell, column.tolist() if isinstance(column, np.ndarray) else column) for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def layer(
    mark: str, encoding: Mapping[str, Spec], *, tooltip: Sequence[str] = (), values: Records | None = None, **style: Any
) -> Spec:
    """Make marks for the chart's records, or for `values`. `tooltip` names fields, and `style` is the mark's own."""
    tips = [{"field": field, "title": field.replace("_", " ").capitalize()} for field in tooltip]
    return {
        **({} if values is None else {"data": {"values": values}}),
        "mark": {"type": mark, **style},
        "encoding": {**encoding, **({"tooltip": tips} if tips else {})},
    }


def quantity(field: str, title: str, *, log: bool = False, **scale: Any) -> Spec:
    """Make a numeric x or y. Layers that share the axis need the same title. `scale` is such as `zero=True`."""
    return {
        "field": field,
        "type": "quantitative",
        "scale": ({"type": "log"} if log else {"zero": False}) | scale,
        # The default format would write out every digit of 1e150.
        "axis": {"title": _caption(title), "format": ",.14~g", "labelSeparation": 8, "tickCount": 8},
    }


def moment(field: str, title: str) -> Spec:
    """Make an x of ISO dates. They are shown in UTC, so that no viewer's own zone moves them by a day."""
    return {
        "field": field,
        "type": "temporal",
        "scale": {"type": "utc"},
        "axis": {"title": _caption(title), "labelSeparation": 8, "tickCount": 8},
    }


def category(field: str, title: str | None = None, **axis: Any) -> Spec:
    """Make an x or y of names, in the order of the records."""
    return {"field": field, "type": "nominal", "sort": None, "axis": {"title": title and _caption(title), **axis}}


def series(field: str, title: str) -> Spec:
    """Give each name a colour, in the order of the records, with a legend."""
    return {"field": field, "type": "nominal", "sort": None, "legend": {"title": _caption(title)}}


def rule(*, x: float | None = None, y: float | None = None, color: str = GREY) -> Spec:
    """Draw a dashed line across the plot, at one value of x or of y."""
    channel, value = ("y", y) if x is None else ("x", x)
    encoding = {channel: {"field": "at", "type": "quantitative"}}
    return layer("rule", encoding, values=records(at=[value]), color=color, strokeDash=[5, 4])


def _with_rounded_tips(marks: Spec, shared: Records) -> Spec:
    values = marks["data"]["values"] if "data" in marks else shared
    for tip in marks.get("encoding", {}).get("tooltip", ()):
        if any(isinstance(row.get(tip["field"]), float) for row in values):
            tip.update(type="quantitative", format=",.6~g")
    return marks


def _cell(value: object) -> object:
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return _UNPRINTABLE.sub("\ufffd", value) if isinstance(value, str) else value


def _caption(text: str) -> str:
    shown = text if len(text) <= _LONGEST_TITLE else f"{text[: _LONGEST_TITLE - 1]}…"
    return _UNPRINTABLE.sub("\ufffd", shown)
