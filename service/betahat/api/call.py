"""What a route's function may ask of the service: the request's table, and models fitted to it."""

from collections.abc import Sequence

from betahat.api.cache.memory import Dataset
from betahat.api.operation import Visit
from betahat.api.requests import AnalysisRequest
from betahat.data.readers.files import Reading
from betahat.data.table import Table
from betahat.errors import InvalidRequest, NeedsRows
from betahat.model.estimate import LeastSquares
from betahat.model.fitting import fit_model
from betahat.model.spec import ModelSpec
from betahat.model.summary import Summary

_SOURCES = ("data", "dataset_id", "summary")
_MODEL_FIELDS = tuple(ModelSpec.model_fields)


class Call:
    def __init__(self, visit: Visit, request: AnalysisRequest, reading: Reading | None, media_type: str) -> None:
        self.media_type = media_type
        """What `Accept` chose among the route's media types."""
        self._visit = visit
        self._request = request
        self._reading = reading
        self._cache = visit.service.cache
        self._source: Table | Sequence[Summary] | None = None
        self._cached: Table | None = None
        """The source, if the cache has it or is going to."""
        self._new_model: LeastSquares | None = None

    def source(self) -> Table | Sequence[Summary]:
        if self._source is None:
            self._source = self._find_source()
        return self._source

    def table(self) -> Table:
        if not isinstance(source := self.source(), Table):
            raise NeedsRows("This analysis reads the rows, which a `summary` lacks. Send `data` or `dataset_id`.")
        return source

    def model(self) -> LeastSquares:
        """The fit for the request's model fields."""
        source, key = self.source(), self._request.model_key()
        if self._cached is not None:
            model = self._cache.find_model(self._visit.key_scope, self._cached, key)
            self._visit.service.metrics.count_lookup("model", model is not None)
            if model is not None:
                return model
        self._new_model = fit_model(source, self._request.model_fields_only())
        return self._new_model

    def keep(self) -> str | None:
        """Cache what the request used, now that it has succeeded, and give the table's id."""
        if self._cached is None:
            return None
        scope = self._visit.key_scope
        if self._request.data is not None and not self._cache.keep(scope, Dataset(self._cached, self._reading)):
            return None
        if self._new_model and not self._visit.no_store:
            self._cache.keep_model(scope, self._cached, self._request.model_key(), self._new_model)
        return self._cached.digest

    def _find_source(self) -> Table | Sequence[Summary]:
        request = self._request
        if len(sent := [f"`{name}`" for name in _SOURCES if getattr(request, name) is not None]) > 1:
            raise InvalidRequest(f"Send one of `data`, `dataset_id` and `summary`, not {' with '.join(sent)}.")
        if request.summary is not None:
            return request.summary if isinstance(request.summary, list) else [request.summary]
        if request.dataset_id is not None:
            self._cached = self._visit.find(request.dataset_id).table
            return self._cached
        if request.data is None:
            raise InvalidRequest("The request has no table. Send `data`, or `dataset_id` or `summary` in its place.")
        if self._visit.no_store or not self._cache.has_room_for(request.data):
            return request.data
        self._cached = self._cache.twin_of(self._visit.key_scope, request.data)
        return self._cached
