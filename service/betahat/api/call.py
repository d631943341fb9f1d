"""What a route's function may ask of the service: the request's table, and models fitted to it."""

from collections.abc import Sequence

from betahat.api.cache.memory import Dataset
from betahat.api.operation import Visit
from betahat.api.requests import SourceFields
from betahat.data.readers.files import Reading
from betahat.data.table import Table
from betahat.errors import InvalidRequest
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.source import Source
from betahat.model.spec import ModelSpec
from betahat.model.summary import Summary

_SOURCES = ("data", "dataset_id", "summary")


class Call(Source):
    def __init__(self, visit: Visit, request: SourceFields, reading: Reading | None, media_type: str) -> None:
        self.media_type = media_type
        """What `Accept` chose among the route's media types."""
        self._visit = visit
        self._request = request
        self._reading = reading
        self._cache = visit.service.cache
        self._cached: Table | None = None
        """The source, if the cache has it or is going to."""
        self._new_models: dict[str, LeastSquares] = {}
        super().__init__(self._find_source())

    def model(self, spec: ModelSpec) -> LeastSquares:
        key = spec.cache_key()
        if self._cached is not None:
            model = self._cache.find_model(self._visit.key_scope, self._cached, key)
            self._visit.service.metrics.count_lookup("model", model is not None)
            if model is not None:
                return model
        self._new_models[key] = super().model(spec)
        return self._new_models[key]

    def keep(self) -> str | None:
        """Cache what the request used, now that it has succeeded, and give the table's id."""
        if self._cached is None:
            return None
        scope = self._visit.key_scope
        if self._request.data is not None and not self._cache.keep(scope, Dataset(self._cached, self._reading)):
            return None
        for key, model in () if self._visit.no_store else self._new_models.items():
            self._cache.keep_model(scope, self._cached, key, model)
        return self._cached.digest

    def _find_source(self) -> Table | Sequence[Summary] | None:
        request = self._request
        if len(sent := [f"`{name}`" for name in _SOURCES if getattr(request, name) is not None]) > 1:
            raise InvalidRequest(f"Send one of `data`, `dataset_id` and `summary`, not {' with '.join(sent)}.")
        if request.summary is not None:
            return request.summaries()
        if request.dataset_id is not None:
            self._cached = self._visit.find(request.dataset_id).table
            return self._cached
        table: Table | None = request.data
        if table is None:
            return None
        if self._visit.no_store or not self._cache.has_room_for(table):
            return table
        self._cached = self._cache.twin_of(self._visit.key_scope, table)
        return self._cached
