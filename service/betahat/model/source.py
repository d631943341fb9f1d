"""The data that an analysis is asked about."""

from collections.abc import Sequence

from betahat.data.table import Table
from betahat.errors import InvalidRequest, NeedsRows
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.fitting import fit_model
from betahat.model.spec import ModelSpec
from betahat.model.summary import Summary


class Source:
    """A table, its summaries or nothing. The service's subclass remembers the models that it fits."""

    def __init__(self, content: Table | Sequence[Summary] | None) -> None:
        self.content = content
        self.reading = content.reading if isinstance(content, Table) else None
        """How the file was read, if the table came in one."""

    def data(self) -> Table | Sequence[Summary]:
        """The table or its summaries."""
        if self.content is None:
            raise InvalidRequest("The request has no table. Send `data`, or `dataset_id` or `summary` in its place.")
        return self.content

    def table(self) -> Table:
        """The table, for an analysis that reads the rows."""
        if not isinstance(data := self.data(), Table):
            raise NeedsRows("This analysis reads the rows, which a `summary` lacks. Send `data` or `dataset_id`.")
        return data

    def model(self, spec: ModelSpec) -> LeastSquares:
        """The least-squares fit of `spec` to the data."""
        return fit_model(self.data(), spec)
