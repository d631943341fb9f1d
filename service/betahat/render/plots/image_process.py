"""A script that turns specs on its input into images on its output, until its parent closes the pipe or dies."""

import json
import os
import pickle
import sys
from typing import Any

_PNG_SCALE = 2
# Vega looks some texts up in plain JavaScript objects, which all have these members.
_MEMBERS = {
    *("constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable", "toLocaleString", "toString"),
    *("valueOf", "__proto__", "__defineGetter__", "__defineSetter__", "__lookupGetter__", "__lookupSetter__"),
}
_INVISIBLE = "\u2060"
# Far more than an axis or a legend shows. Vega measures all of a label before it cuts it.
_LONGEST_LABEL = 120


def main() -> None:
    """Answer each spec with its image, or with None if Vega cannot draw it."""
    import vl_convert

    # Whatever the library prints must not mix with the images.
    images = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        text, version, as_png = pickle.load(sys.stdin.buffer)
        spec = _drawable(json.loads(text) | {"usermeta": {}}, {}, in_data=False)
        try:
            svg = vl_convert.vegalite_to_svg(spec, vl_version=version, allowed_base_urls=[]).replace(_INVISIBLE, "")
            image = vl_convert.svg_to_png(svg, scale=_PNG_SCALE) if as_png else svg.encode()
        except ValueError:
            image = None
        pickle.dump(image, images)
        images.flush()


def _drawable(node: Any, long_labels: dict[str, int], in_data: bool) -> Any:
    """Change the texts that Vega cannot bear in ways that do not show, and keep different ones different."""
    if isinstance(node, dict):
        return {key: _drawable(each, long_labels, in_data or key == "values") for key, each in node.items()}
    if isinstance(node, list):
        return [_drawable(each, long_labels, in_data) for each in node]
    if not isinstance(node, str):
        return node
    if in_data and len(node) > _LONGEST_LABEL:
        return f"{node[:_LONGEST_LABEL]}… ({long_labels.setdefault(node, len(long_labels) + 1)})"
    return node + _INVISIBLE if node in _MEMBERS else node


if __name__ == "__main__":
    main()
