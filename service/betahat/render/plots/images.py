"""SVG and PNG, drawn in a child process: vl-convert holds the GIL for up to a second, which would stall all else."""

import atexit
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from importlib.util import find_spec

from betahat.errors import Busy, InvalidRequest
from betahat.limits import checkpoint, current_limits
from betahat.render.plots import image_process
from betahat.render.plots.vega_lite import VEGA_LITE_VERSION


class _Renderer:
    """Starts its process on first use, and again after it has stopped. Draws one image at a time."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def draw(self, spec: bytes, as_png: bool) -> bytes | None:
        """Give the image, or None if Vega refuses the spec."""
        while not self._turn.acquire(timeout=0.05):
            checkpoint()
        try:
            checkpoint()
            return self._exchange(spec, as_png)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.stop()
            checkpoint()
            raise Busy("The image could not be drawn. Try again, or ask for the Vega-Lite spec as JSON.") from None
        finally:
            self._turn.release()

    def stop(self) -> None:
        """End the child process, if there is one."""
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), process:
                process.kill()

    def _exchange(self, spec: bytes, as_png: bool) -> bytes | None:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._process = subprocess.Popen(
                [sys.executable, "-P", image_process.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                # Its warnings could quote the data.
                stderr=subprocess.DEVNULL,
            )
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        watchdog = threading.Timer(min(current_limits().max_compute_seconds, threading.TIMEOUT_MAX), process.kill)
        watchdog.start()
        try:
            pickle.dump((spec, VEGA_LITE_VERSION, as_png), process.stdin)
            process.stdin.flush()
            image: bytes | None = pickle.load(process.stdout)
            return image
        finally:
            watchdog.cancel()


_RENDERER = _Renderer()
atexit.register(_RENDERER.stop)


def render(spec: bytes, as_png: bool) -> bytes:
    """Draw a Vega-Lite spec, given as JSON. It may load nothing from any URL."""
    if find_spec("vl_convert") is None:
        raise InvalidRequest(
            "This service cannot draw SVG or PNG, because it was installed without the `plots` extra. "
            "Install betahat[plots], or send `Accept: application/json` for the Vega-Lite spec."
        )
    if (image := _RENDERER.draw(spec, as_png)) is None:
        raise InvalidRequest("Vega cannot draw this plot as an image. Ask for its Vega-Lite spec as JSON.")
    return image
