"""Upload a file once, and name it by its id from then on."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.routing import APIRoute

from betahat.analyses.examples import SAMPLE
from betahat.api.cache.memory import Dataset
from betahat.api.context import SMALL_TABLE, Context, Place
from betahat.api.decoding import split_query
from betahat.api.openapi import FILE, described
from betahat.api.route import TableRoute
from betahat.api.uploads import Upload
from betahat.data.description import Cell, Contents, DatasetColumn, describe_table
from betahat.data.readers.files import Reading, ReadOptions, read_file
from betahat.errors import InvalidRequest
from betahat.model.report import Notice
from betahat.render.json_text import as_json

router = APIRouter(tags=["Data"])


@dataclass(frozen=True)
class DatasetRows:
    """The size of a table."""

    total: int


@described
@dataclass(frozen=True)
class DatasetDescription:
    """A table as the service understood it."""

    dataset_id: str | None
    """Null when nothing was kept. Whoever has it can read the table."""
    rows: DatasetRows
    columns: list[DatasetColumn]
    head: list[dict[str, Cell]]
    """The first five rows as they were read, with dates in ISO 8601."""
    tail: list[dict[str, Cell]]
    """The last five."""
    reading: Reading | None
    """How the file was read. Null for a table that came inside a JSON request."""
    notices: list[Notice]


async def upload_dataset(context: Context) -> Response:
    """Read a file, keep its table and describe it."""
    options, _ = split_query(context.query)
    body = await context.body()
    cache = context.service.cache

    def read_and_keep() -> Response:
        dataset = Dataset(*read_file(_the_file(body), options))
        # Before the table is hashed, since this types its dates on every core.
        contents = describe_table(dataset.table)
        if context.no_store:
            reason = "the request says `Cache-Control: no-store`"
        elif not cache.max_bytes:
            reason = "this service has its cache off"
        elif not cache.has_room_for(dataset.table):
            reason = "it is larger than the cache (BETAHAT_CACHE_MB)"
        elif not cache.keep(context.key_scope, dataset):
            reason = "the store of data sets cannot be reached, or is full"
        else:
            return _describe(dataset, contents, dataset.table.digest, 201)
        message = f"The table was not kept, since {reason}. Send the file with each analysis, as the part `data`."
        return _describe(dataset, contents, None, 200, Notice("not_cached", message))

    return await context.run(Place.SMALL_THREADS if body.is_small else Place.LARGE_THREADS, read_and_keep)


def _declare_upload() -> APIRoute:
    def upload(options: Annotated[ReadOptions, Query()]) -> None:
        """The body is the file itself, gzipped or not. It is known by its content, whatever the Content-Type says."""

    example = "".join(",".join(map(str, row)) + "\n" for row in (SAMPLE, *zip(*SAMPLE.values(), strict=True)))
    content = {"application/octet-stream": {"schema": FILE, "example": example}}
    return APIRoute(
        "/v1/datasets",
        upload,
        methods=["POST"],
        operation_id="upload_dataset",
        tags=router.tags,
        summary="Upload a table",
        status_code=201,
        response_model=DatasetDescription,
        response_description="The table is kept.",
        responses={200: {"model": DatasetDescription, "description": "It was read, but not kept."}},
        openapi_extra={"requestBody": {"required": True, "content": content}},
    )


router.routes.append(TableRoute("/v1/datasets", upload_dataset, _declare_upload, methods=["POST"]))


@router.get(
    "/v1/datasets/{dataset_id}",
    operation_id="describe_dataset",
    summary="Describe a table",
    response_model=DatasetDescription,
)
async def describe_dataset(dataset_id: str, request: Request) -> Response:
    """Describe an uploaded table."""
    context: Context = request.scope["context"]
    dataset = await context.run(Place.SMALL_THREADS, lambda: context.find(dataset_id))
    place = Place.SMALL_THREADS if dataset.table.nbytes <= SMALL_TABLE else Place.LARGE_THREADS
    return await context.run(place, lambda: _describe(dataset, describe_table(dataset.table), dataset_id, 200))


@router.delete("/v1/datasets/{dataset_id}", operation_id="delete_dataset", summary="Delete a table", status_code=204)
def delete_dataset(dataset_id: str, request: Request) -> None:
    """Forget a table and every model fitted to it."""
    context: Context = request.scope["context"]
    if not context.service.cache.forget(context.key_scope, dataset_id):
        raise context.not_cached()


def _the_file(body: Upload) -> memoryview:
    if isinstance(content := body.take(), memoryview):
        return content
    if len(content) != 1:
        raise InvalidRequest("Send the file as the body, or as a form's only part. Options go in the query.")
    return content.popitem()[1]


def _describe(dataset: Dataset, contents: Contents, dataset_id: str | None, status: int, *notices: Notice) -> Response:
    table = dataset.table
    description = DatasetDescription(
        dataset_id,
        DatasetRows(table.n_rows),
        contents.columns,
        contents.head,
        contents.tail,
        dataset.reading,
        [*table.notices, *notices],
    )
    return Response(as_json(description), status, {"Cache-Control": "no-store"}, "application/json")
