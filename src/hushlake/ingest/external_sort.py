"""An external sort of masked batches by event time."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import polars as pl

from hushlake.lake import FILE_ROWS, spill_to_parquet
from hushlake.tables.columns import select_column
from hushlake.tables.concatenation import estimate_row_count

_SLICE_BYTES, _BATCH_BYTES = 256 << 20, 64 << 20
_SAMPLES = 250


class EventTimeSorter:
    """Spills batches to disk, and reads them back one time range at a time. The sort is stable."""

    def __init__(self, directory: Path, time_column: str) -> None:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        self._directory, self._time_column = directory, time_column
        self._parts: list[pl.LazyFrame] = []
        self._samples: list[pl.DataFrame] = []

    def add(self, events: pl.DataFrame) -> None:
        if events.height:
            self._parts.append(spill_to_parquet(events, self._directory / f"{len(self._parts)}.parquet"))
            times = events[self._time_column].alias("time").sort().gather_every(events.height // _SAMPLES + 1)
            self._samples.append(times.to_frame().with_columns(bytes=events.estimated_size() / len(times)))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        if not self._parts:
            return
        rows, time = pl.concat(self._parts, how="diagonal"), select_column(self._time_column)
        starts = (pl.col("bytes").cum_sum() // _SLICE_BYTES).is_first_distinct()
        boundaries = pl.concat(self._samples).sort("time").filter(starts)["time"].unique(maintain_order=True)
        for low, high in zip(boundaries, [*boundaries[1:], None], strict=True):
            within = rows.filter(time >= low) if high is None else rows.filter(time >= low, time < high)
            events = within.sort(time, maintain_order=True).collect()
            yield from events.iter_slices(min(estimate_row_count(_BATCH_BYTES, events), FILE_ROWS))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)
