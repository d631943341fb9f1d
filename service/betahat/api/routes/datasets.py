"""Upload a file once, and name it by its id from then on."""

import asyncio
from dataclasses import dataclass

from fastapi import APIRouter
from starlette.responses import Response

from betahat.analyses.examples import SAMPLE
from betahat.api.cache.memory import Dataset
from betahat.api.decoding import read_options
from betahat.api.operation import Contract, Operation, Visit
from betahat.api.responses import json_response
from betahat.api.uploads import Body
from betahat.data.column import ColumnKind
from betahat.data.readers.files import Reading, read_file
from betahat.errors import InvalidRequest
from betahat.model.report import Notice

router = APIRouter(tags=["Data"])


@dataclass(frozen=True)
class DatasetRows:
    """The size of a table."""

    total: int


@dataclass(frozen=True)
class DatasetColumn:
    """What a column was found to hold."""

    name: str
    type: ColumnKind
    """`invalid` for one that a model could not use as it is."""
    missing: int


@dataclass(frozen=True)
class DatasetDescription:
    """A table as the service understood it."""

    dataset_id: str | None
    """Null when nothing was kept. Whoever has it can read the table."""
    rows: DatasetRows
    columns: list[DatasetColumn]
    reading: Reading | None
    """How the file was read. Null for a table that came inside a JSON request."""
    notices: list[Notice]


async def upload_dataset(visit: Visit) -> Response:
    """Upload a table

    The body is the file itself: delimited text, xlsx, Parquet, Arrow IPC or JSON, gzipped or not.
    It is known by its content, whatever the Content-Type says.
    """
    options = read_options(visit.query)
    content = _the_file(await visit.body())
    cache = visit.service.cache

    def read_and_keep() -> Response:
        dataset = Dataset(*read_file(content, options))
        if visit.no_store:
            reason = "the request says `Cache-Control: no-store`"
        elif not cache.max_bytes:
            reason = "this service has its cache off"
        elif not cache.has_room_for(dataset.table):
            reason = "it is larger than the cache (BETAHAT_CACHE_MB)"
        elif not cache.keep(visit.key_scope, dataset):
            reason = "the store of data sets cannot be reached, or is full"
        else:
            return _describe(dataset, dataset.table.digest, 201)
        message = f"The table was not kept, since {reason}. Send the file with each analysis, as the part `data`."
        return _describe(dataset, None, 200, Notice("not_cached", message))

    return await visit.on_thread(read_and_keep)


async def describe_dataset(visit: Visit) -> Response:
    """Describe an uploaded table"""
    dataset_id = visit.path_params["dataset_id"]
    return await visit.on_thread(lambda: _describe(visit.find(dataset_id), dataset_id, 200))


async def delete_dataset(visit: Visit) -> Response:
    """Forget a table and every model fitted to it"""
    if not await asyncio.to_thread(visit.service.cache.forget, visit.key_scope, visit.path_params["dataset_id"]):
        raise visit.not_cached()
    return Response(status_code=204)


def _the_file(body: Body) -> memoryview:
    if isinstance(body, memoryview):
        return body
    if len(body) != 1:
        raise InvalidRequest("Send the file as the body, or as a form's only part. Options go in the query.")
    return next(iter(body.values()))


def _describe(dataset: Dataset, dataset_id: str | None, status: int, *notices: Notice) -> Response:
    table = dataset.table
    description = DatasetDescription(
        dataset_id,
        DatasetRows(table.n_rows),
        [DatasetColumn(name, *column.describe()) for name, column in table.columns.items()],
        dataset.reading,
        [*(Notice(*notice) for notice in table.notices), *notices],
    )
    response = json_response(description, status)
    response.headers["Cache-Control"] = "no-store"
    return response


_SAMPLE_CSV = "".join(",".join(map(str, row)) + "\n" for row in (SAMPLE, *zip(*SAMPLE.values(), strict=True)))
_UPLOAD = Contract(
    function=upload_dataset,
    takes_file=True,
    example=_SAMPLE_CSV,
    replies={
        201: ("The table is kept.", DatasetDescription),
        200: ("It was read, but not kept.", DatasetDescription),
    },
)
_DESCRIBE = Contract(
    function=describe_dataset,
    path_types={"dataset_id": str},
    replies={200: ("The table.", DatasetDescription)},
)
_DELETE = Contract(function=delete_dataset, path_types={"dataset_id": str}, replies={204: ("It is gone.", None)})
router.routes += [
    Operation(router, "POST", "/v1/datasets", upload_dataset, _UPLOAD),
    Operation(router, "GET", "/v1/datasets/{dataset_id}", describe_dataset, _DESCRIBE),
    Operation(router, "DELETE", "/v1/datasets/{dataset_id}", delete_dataset, _DELETE),
]
