"""Shows how far a pass has come."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PATIENCE_SECONDS = 1.0


@contextmanager
def progress(step: str, unit: str = "", total: Callable[[], int | None] = lambda: None) -> Iterator[list[int]]:
    """Show a step on a terminal or in a notebook, once it has taken a moment. Count its units in the list's item."""
    done, count = threading.Event(), [0]

    def show() -> None:
        if done.wait(_PATIENCE_SECONDS):
            return
        from tqdm.auto import tqdm

        quiet, layout = False if "ipykernel" in sys.modules else None, None if unit else "{desc}… {elapsed}"
        with tqdm(
            desc=step, initial=count[0], unit=f" {unit}", unit_scale=True, bar_format=layout, leave=False, disable=quiet
        ) as line:
            line.total = None if line.disable else total()
            while not line.disable and not done.wait(0.25):
                line.n = count[0]
                line.refresh()

    clock = threading.Thread(target=show)
    clock.start()
    try:
        yield count
    finally:
        done.set()
        clock.join()
