"""The data that an analysis is asked about."""

from collections.abc import Sequence

from betahat.data.table import Table
from betahat.errors import InvalidRequest, NeedsRows
from betahat.model.estimate import NO_ROWS
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.fitting import fit_model
from betahat.model.partitions.fits import Unloaded
from betahat.model.partitions.stored import FormulaSummary, merged_summaries
from betahat.model.spec import ModelSpec
from betahat.model.summary import Summary

Summaries = Sequence[Summary | FormulaSummary]
"""One summary for each partition, as they were sent."""


class Source:
    """A table, partitioned rows, summaries or nothing. The service's subclass remembers the models that it fits."""

    def __init__(self, content: Table | Unloaded | Summaries | None) -> None:
        self.content = content
        self.reading = content.reading if isinstance(content, Table) else None
        """How the file was read, if the table came in one."""
        self._last: tuple[ModelSpec, LeastSquares] | None = None

    def data(self) -> Table | Unloaded | Sequence[Summary]:
        """Give the table or its summaries, or refuse a request that has neither."""
        if self.content is None:
            raise InvalidRequest("The request has no table. Send `data`, or `dataset_id` or `summary` in its place.")
        if isinstance(self.content, Table | Unloaded):
            return self.content
        if len(moments := [each for each in self.content if isinstance(each, Summary)]) == len(self.content):
            return moments
        self.content = merged_summaries(self.content)
        return self.content

    def table(self) -> Table:
        """Give the table, for an analysis that reads the rows."""
        if not isinstance(data := self.data(), Table):
            raise NeedsRows(f"This analysis {NO_ROWS}")
        return data

    def model(self, spec: ModelSpec) -> LeastSquares:
        """Fit `spec` to the data by least squares, unless it is the spec that was last fitted."""
        if self._last is None or self._last[0] != spec:
            self._last = spec, self._fit(spec, allow_wide=False)
        return self._last[1]

    def wide_model(self, spec: ModelSpec) -> LeastSquares:
        """Give a fit that may have more columns than rows, of which the surplus ones are aliased."""
        return self._fit(spec, allow_wide=True)

    def _fit(self, spec: ModelSpec, allow_wide: bool) -> LeastSquares:
        if isinstance(data := self.data(), Unloaded):
            return next(data.fits([spec], allow_wide))
        return fit_model(data, spec, allow_wide=allow_wide)
