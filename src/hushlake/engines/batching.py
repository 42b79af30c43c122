"""Batch operations shared by all engines: coalescing, partitioning by key, and serialisation."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

import polars as pl

from hushlake.errors import HushlakeError
from hushlake.tables import select_column

BatchFunction = Callable[[pl.DataFrame], pl.DataFrame]
"""Pure and picklable. Given no rows it returns no rows, with its usual columns and types."""
Batches = Iterator[pl.DataFrame]
BucketChunk = tuple[int, bytes]
"""A bucket number, and some of that bucket's rows as Arrow IPC bytes."""

BATCH_BYTES = 64 << 20
_BUCKET = "<bucket>"


def estimate_bytes(frame: pl.DataFrame) -> int:
    """Estimate the bytes in memory. Polars omits the 16-byte view of each string, so it is added."""
    return int(frame.estimated_size()) + 16 * frame.height * frame.dtypes.count(pl.String())


def coalesce_frames(frames: Iterable[pl.DataFrame], min_bytes: int = BATCH_BYTES) -> Batches:
    """Concatenate consecutive frames up to about `min_bytes`, to amortise per-batch cost. No frame
    is split.
    """
    buffer, buffered_bytes = [], 0
    for frame in frames:
        buffer.append(frame)
        buffered_bytes += estimate_bytes(frame)
        if buffered_bytes >= min_bytes:
            batch, buffer, buffered_bytes = pl.concat(buffer, rechunk=len(buffer) > 64), [], 0
            yield batch
    if buffer:
        yield pl.concat(buffer, rechunk=len(buffer) > 64)


def take_within_budget(frames: Batches, budget_bytes: int) -> tuple[list[pl.DataFrame], bool]:
    """Return the frames up to and including the first that exceeds `budget_bytes`, and whether all fitted."""
    leading_frames = []
    for frame in frames:
        leading_frames.append(frame)
        if (budget_bytes := budget_bytes - estimate_bytes(frame)) < 0:
            break
    return leading_frames, budget_bytes >= 0


def pack(frame: pl.DataFrame) -> bytes:
    """Serialise `frame` as Arrow IPC, which preserves exact types and is shuffled as a single value."""
    packed = io.BytesIO()
    frame.write_ipc_stream(packed)
    return packed.getvalue()


def unpack(packed: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(packed)


def split_by_bucket(frame: pl.DataFrame, buckets: pl.Expr) -> Iterator[BucketChunk]:
    """Yield one chunk per bucket, preserving row order."""
    parts = frame.with_columns(buckets.alias(_BUCKET)).partition_by(_BUCKET, include_key=False, as_dict=True)
    return ((number, pack(rows)) for (number,), rows in parts.items())


def concat_packed(chunks: Iterable[bytes]) -> pl.DataFrame:
    return pl.concat(map(unpack, chunks), rechunk=True)


def assemble_buckets(chunks: Iterable[BucketChunk]) -> Batches:
    """Yield each bucket's complete rows. `chunks` must be sorted by bucket number."""
    return (
        concat_packed(map(itemgetter(1), bucket_chunks))
        for _, bucket_chunks in groupby(chunks, itemgetter(0))
    )


def _hash_probe() -> tuple[str, int]:
    return pl.__version__, pl.DataFrame({"text": ["probe"], "number": [1]}).hash_rows()[0]


@dataclass(frozen=True)
class HashPartitioner:
    """Partitions a batch so that equal keys get the same bucket in every process."""

    keys: Sequence[str]
    bucket_count: int
    seed: int = 0
    _probe: tuple[str, int] = field(default_factory=_hash_probe)

    def __call__(self, frame: pl.DataFrame) -> Iterator[BucketChunk]:
        # A worker with a different hash function would silently split one person's rows across buckets.
        if self._probe != _hash_probe():
            raise HushlakeError(
                f"A worker's Polars {pl.__version__} hashes keys unlike the driver's {self._probe[0]}. "
                "Use one version, and one kind of processor, on every machine."
            )
        keys = [
            select_column(key).cast(pl.String)
            if frame.schema[key] in (pl.Categorical, pl.Enum)
            else select_column(key)
            for key in self.keys
        ]
        named = [key.alias(str(index)) for index, key in enumerate(keys)]
        hashes = pl.struct(named).hash(self.seed) if named else pl.lit(0, pl.UInt64)
        # Use the high bits, because a batch function may hash the same keys and index by the low bits.
        return split_by_bucket(frame, (hashes // 2**40 % self.bucket_count).cast(pl.Int32))


def select_columns(names: Sequence[str], frame: pl.DataFrame) -> pl.DataFrame:
    return frame.select(map(select_column, names))


def infer_output_schema(function: BatchFunction, schema: pl.Schema) -> pl.Schema:
    """Run `function` on an empty frame, so that type errors are raised on the driver and not on a worker."""
    return function(pl.DataFrame(schema=schema)).schema


def sort_by_row_number(frame: pl.DataFrame, name: str) -> pl.DataFrame:
    """Return `frame` sorted by the column `name`, which holds distinct integers."""
    numbers = frame.get_column(name)
    if numbers.is_sorted():
        return frame
    positions = numbers - numbers.min()
    if positions.max() != frame.height - 1:
        return frame[numbers.arg_sort()]
    rows = pl.int_range(frame.height, dtype=pl.UInt32, eager=True)
    return frame[rows.clone().scatter(positions, rows)]  # Consecutive integers need no sort.
