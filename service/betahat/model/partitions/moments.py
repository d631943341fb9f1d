"""Computes a `summary` where the data lives, so that the rows need not travel."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from betahat.data.arrow import table_from_arrow
from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.factor import choose_shift, shifted_gram
from betahat.engine.linalg.rows import Rows
from betahat.formula.evaluation import Evaluator
from betahat.formula.frame import Frame
from betahat.formula.syntax import Name
from betahat.model.sample import complete_rows
from betahat.model.summary import Partition, Summary, merge


@np.errstate(all="ignore")
def moments_of(batches: Iterable[pa.RecordBatch], columns: Sequence[str] | None = None) -> dict[str, Any]:
    """Give the moments of Arrow batches as a `summary`, ready for JSON. Only one batch is in memory at a time.

    `columns`, by default all, must hold numbers, dates or booleans. A row that lacks any of them is left out
    and counted in `missing`.
    """
    names, parts, missing = list(columns or ()), list[Partition](), 0
    origin = np.zeros(0)
    for batch in batches:
        names = names or batch.schema.names
        if not batch.num_rows:
            continue
        table = table_from_arrow(batch.select([name for name in names if name in batch.schema.names] or [0]))
        frame, _ = complete_rows(Frame(table), map(Name, names), refuse=False)
        missing += table.n_rows - frame.n
        if frame.n:
            rows = Rows(frame.n, tuple((Evaluator(frame).numbers(Name(name))[None],) for name in names))
            shift = choose_shift(rows)
            # Means are merged as distances from one origin, since those of timestamps would round coarsely.
            origin = origin if parts else shift[1:]
            parts.append(_partition(rows, shift, origin))
    if not parts:
        return Summary(n=0, missing=missing, columns=names, means=[]).model_dump(exclude_none=True)
    pooled = merge({name: index for index, name in enumerate(names)}, parts)
    covariance = pooled.scatter * np.outer(pooled.scale, pooled.scale) / max(pooled.n - 1, 1)
    means = origin + (pooled.shift + pooled.offsets)
    summary = Summary(n=pooled.n, missing=missing, columns=names, means=means.tolist(), covariance=covariance.tolist())
    return summary.model_dump(exclude_none=True)


def _partition(rows: Rows, shift: Array, origin: Array) -> Partition:
    gram = shifted_gram(rows, shift)
    offsets = gram[0, 1:] / rows.n
    scatter = gram[1:, 1:] - rows.n * np.outer(offsets, offsets)
    spreads = np.sqrt(np.maximum(scatter.diagonal(), 0))
    correlation = np.where(np.outer(spreads, spreads) > 0, scatter / np.outer(spreads, spreads), 0)
    return Partition(rows.n, (shift[1:] - origin) + offsets, spreads / np.sqrt(max(rows.n - 1, 1)), correlation)
