"""Where partitioned rows live. A source only hands out Arrow batches, and brings together what they gave."""

import os
import pickle
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from betahat.errors import BetahatError, UnreadableFile, quote
from betahat.limits import NO_LIMITS, Budget, within
from betahat.model.partitions.progress import progress

BATCH_ROWS = 2**17
_BATCH_CELLS = 2**22
# How many partial results one Spark task merges, and the driver at the end.
_FAN_IN = 16


class Mergeable(Protocol):
    """What some rows gave, which can be joined with what others did."""

    def merged(self, other: Self) -> Self:
        """Give the result for the rows of both."""

    def compact(self) -> Self:
        """Give the same result in its smallest form, before it is sent."""


PartT = TypeVar("PartT", bound=Mergeable)


class Partitions(ABC):
    """Rows that can be read again and again, a batch at a time."""

    def __init__(self, names: Iterable[str], reserved: Iterable[str] = ()) -> None:
        self.names = dict.fromkeys(names)
        self.reserved = tuple(reserved)
        """The columns of a data frame's index, which `.` leaves out."""

    @abstractmethod
    def reduce(self, step: str, columns: Sequence[str], work: Callable[[Any], PartT]) -> PartT | None:
        """Merge what `work` gives for each Arrow table of these columns. None means that there is no row."""


def partitions_in(data: object) -> Partitions | None:
    """Recognize a Spark DataFrame, a DuckDB relation, a pyarrow dataset or the path of a folder of Parquet files."""
    if isinstance(data, str | os.PathLike):
        return _Dataset(_parquet_folder(os.fspath(data))) if os.path.isdir(data) else None
    for module, name, kind in (
        ("pyarrow.dataset", "Dataset", _Dataset),
        ("duckdb", "DuckDBPyRelation", _Relation),
        ("pyspark.sql", "DataFrame", _SparkFrame),
    ):
        # If nobody has imported the library, the data cannot be of its type.
        if isinstance(data, getattr(sys.modules.get(module), name, ())):
            return kind(data)
    return None


def fold(batches: Iterable[Any], work: Callable[[Any], PartT]) -> PartT | None:
    """Do one partition's work, whatever its source: on batches of a good size, of which one is held at a time."""
    return merge_all(map(work, _regrouped(batches)))


def merge_all(parts: Iterable[PartT]) -> PartT | None:
    """Merge results in their order, or give None if there are none."""
    whole = None
    for part in parts:
        whole = part if whole is None else whole.merged(part)
    return whole


def _regrouped(batches: Iterable[Any]) -> Iterator[Any]:
    import pyarrow as pa

    waiting, count = [], 0
    for batch in batches:
        size = _batch_rows(batch.num_columns)
        while batch.num_rows:
            waiting.append(batch[: size - count])
            count, batch = count + len(waiting[-1]), batch[len(waiting[-1]) :]
            if count == size:
                yield pa.Table.from_batches(waiting)
                waiting, count = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)


def _batch_rows(columns: int) -> int:
    return min(BATCH_ROWS, _BATCH_CELLS // max(columns, 1))


class _Stream(Partitions):
    """A source that this process reads itself."""

    def reduce(self, step: str, columns: Sequence[str], work: Callable[[Any], PartT]) -> PartT | None:
        import pyarrow as pa

        def counted() -> Generator[Any]:
            try:
                for batch in self._batches(columns):
                    yield batch
                    done[0] += batch.num_rows
            except (pa.ArrowException, OSError) as error:
                raise UnreadableFile(f"The rows cannot be read: {error}") from None

        # A pass that stops early must let go of its reader, or DuckDB would refuse the connection's next query.
        with progress(step, "rows", self._count) as done, closing(counted()) as batches:
            return fold(batches, work)

    @abstractmethod
    def _batches(self, columns: Sequence[str]) -> Iterable[Any]: ...

    def _count(self) -> int | None:
        return None


class _Dataset(_Stream):
    def __init__(self, dataset: Any) -> None:
        from betahat.data.readers.arrow_pandas import PandasNotes

        notes = PandasNotes(dataset.schema)
        names = [field.name for field in dataset.schema if not notes.holds_row_names(field)]
        super().__init__(names, filter(notes.is_index, names))
        self._dataset = dataset

    def _batches(self, columns: Sequence[str]) -> Iterable[Any]:
        size = _batch_rows(len(columns))
        if (files := self._parquet_files()) is None:
            yield from self._dataset.to_batches(columns=list(columns), batch_size=size, fragment_readahead=1)
        for file in files or ():
            yield from _parquet_batches(file, [self._dataset.schema.field(name) for name in columns], size)

    def _parquet_files(self) -> list[Any] | None:
        import pyarrow.dataset as ds

        if not isinstance(getattr(self._dataset, "format", None), ds.ParquetFileFormat):
            return None
        try:
            return list(self._dataset.get_fragments())
        except ValueError:
            # A filtered dataset does not give its files.
            return None

    def _count(self) -> int | None:
        return None if self._parquet_files() is None else int(self._dataset.count_rows())


def _parquet_batches(file: Any, fields: list[Any], size: int) -> Iterator[Any]:
    """Arrow's scanner would read ahead to the end of the file, however large it is."""
    import pyarrow as pa
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    in_path, schema = ds.get_partition_keys(file.partition_expression), pa.schema(fields)
    with file.open() as opened:
        reader = pq.ParquetFile(opened, buffer_size=2**20, pre_buffer=False)
        stored = [name for name in schema.names if name in reader.schema_arrow.names]
        for batch in reader.iter_batches(size, [group.id for group in file.row_groups], stored):
            arrays = [
                batch[each.name] if each.name in stored else pa.repeat(in_path.get(each.name), len(batch))
                for each in fields
            ]
            yield pa.record_batch(arrays, schema.names).cast(schema)


def _parquet_folder(path: str) -> Any:
    import pyarrow as pa
    import pyarrow.dataset as ds

    try:
        dataset: Any = ds.dataset(path, format="parquet", partitioning="hive")
        if not dataset.files:
            raise UnreadableFile(f"The folder {quote(path)} holds no Parquet file.")
        # The first file alone may have whole numbers, or nothing, in a column where others have more.
        schemas = [dataset.schema, *(file.physical_schema for file in dataset.get_fragments())]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        return ds.dataset(path, schema=schema, format="parquet", partitioning="hive")
    except (pa.ArrowException, OSError) as error:
        raise UnreadableFile(f"The folder {quote(path)} must hold Parquet files of one table: {error}") from None


class _Relation(_Stream):
    def __init__(self, relation: Any) -> None:
        super().__init__(relation.columns)
        self._relation = relation

    def _batches(self, columns: Sequence[str]) -> Iterable[Any]:
        chosen = self._relation.project(", ".join(_quoted(name, '"') for name in columns))
        with chosen.to_arrow_reader(_batch_rows(len(columns))) as reader:
            yield from reader


class _SparkFrame(Partitions):
    def __init__(self, frame: Any) -> None:
        super().__init__(frame.columns)
        self._frame, self._tasks = frame, 0

    def reduce(self, step: str, columns: Sequence[str], work: Callable[[Any], PartT]) -> PartT | None:
        # Under plain names, since mapInArrow takes a dot in a name for the field of a struct.
        chosen = self._frame.select(*(_quoted(name, "`") for name in columns))
        chosen = chosen.toDF(*(f"c{at}" for at in range(len(columns))))
        task = partial(fold, work=partial(_under_names, list(columns), work))
        with progress(step):
            self._tasks = self._tasks or _partition_count(chosen)
            parts, count = chosen.mapInArrow(partial(_as_task, task), "part binary"), self._tasks
            while count > _FAN_IN:
                count = -(-count // _FAN_IN)
                parts = parts.repartition(count).mapInArrow(partial(_as_task, _merge_sent), "part binary")
            return merge_all(_received(row.part) for row in parts.collect())


def _partition_count(frame: Any) -> int:
    try:
        return int(frame.rdd.getNumPartitions())
    except (AttributeError, NotImplementedError):
        # Spark Connect does not tell, so it gets one level of merging.
        return _FAN_IN**2


def _under_names(names: list[str], work: Callable[[Any], PartT], arrow: Any) -> PartT:
    return work(arrow.rename_columns(names))


def _as_task(run: Callable[[Iterable[Any]], Mergeable | None], batches: Iterable[Any]) -> Iterator[Any]:
    """A refusal travels as a result, or Spark would try the task again and then bury the message."""
    import pyarrow as pa

    sent: object
    try:
        with within(Budget(NO_LIMITS)), np.errstate(all="ignore"):
            part = run(batches)
            sent = None if part is None else part.compact()
    except BetahatError as error:
        sent = type(error), error.args, vars(error)
    if sent is not None:
        yield pa.record_batch({"part": pa.array([pickle.dumps(sent)], pa.binary())})


def _merge_sent(batches: Iterable[Any]) -> Mergeable | None:
    return merge_all(_received(cell.as_py()) for batch in batches for cell in batch.column(0))


def _received(sent: bytes) -> Any:
    part = pickle.loads(sent)
    if not isinstance(part, tuple):
        return part
    kind, arguments, attributes = part
    error = kind.__new__(kind, *arguments)
    vars(error).update(attributes)
    raise error


def _quoted(name: str, mark: str) -> str:
    return mark + name.replace(mark, 2 * mark) + mark
