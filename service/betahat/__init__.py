"""Multiple linear regression as a REST microservice."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from betahat.model.summarizing import summarize

__all__ = ["summarize"]


def __getattr__(name: str) -> object:
    # On first use: it imports pyarrow, which the service does not need in order to start.
    if name == "summarize":
        from betahat.model.summarizing import summarize

        return summarize
    raise AttributeError(name)
