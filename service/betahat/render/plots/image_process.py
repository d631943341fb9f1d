"""A script that turns specs on its input into images on its output, until its parent closes the pipe or dies."""

import os
import pickle
import sys

_PNG_SCALE = 2


def main() -> None:
    import vl_convert

    # Whatever the library prints must not mix with the images.
    images = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        spec, version, as_png = pickle.load(sys.stdin.buffer)
        svg = vl_convert.vegalite_to_svg(spec.decode(), vl_version=version, allowed_base_urls=[])
        pickle.dump(vl_convert.svg_to_png(svg, scale=_PNG_SCALE) if as_png else svg.encode(), images)
        images.flush()


if __name__ == "__main__":
    main()
