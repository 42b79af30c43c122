"""A back end turns its collection into a table for `dp`, and results into a collection."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import polars as pl

from hushlake.pipeline_dp import object_encoding
from hushlake.pipeline_dp.aggregate_params import KEY, PERSON, extract_value_columns
from hushlake.pipeline_dp.data_extractors import DataExtractors
from hushlake.pipeline_dp.job import AggregationJob, ExtractedTable

Function = Callable[..., Any]


class PipelineBackend(ABC):
    @abstractmethod
    def answer(self, job: AggregationJob) -> Any:
        """Return a lazy collection of the job's results. Every read returns the same draw of noise."""

    @abstractmethod
    def explain(self, job: AggregationJob) -> str: ...

    # The steps that programs put before and after an aggregation.

    @abstractmethod
    def map(self, col: Any, fn: Function, stage_name: str | None = None) -> Any: ...

    @abstractmethod
    def flat_map(self, col: Any, fn: Function, stage_name: str | None = None) -> Any: ...

    @abstractmethod
    def filter(self, col: Any, fn: Function, stage_name: str | None = None) -> Any: ...

    @abstractmethod
    def group_by_key(self, col: Any, stage_name: str | None = None) -> Any: ...

    @abstractmethod
    def to_list(self, col: Any, stage_name: str | None = None) -> Any:
        """Return a collection whose only element is the list of the elements of `col`."""

    def map_tuple(self, col: Any, fn: Function, stage_name: str | None = None) -> Any:
        return self.map(col, lambda row: fn(*row), stage_name)

    def map_values(self, col: Any, fn: Function, stage_name: str | None = None) -> Any:
        return self.map(col, lambda pair: (pair[0], fn(pair[1])), stage_name)

    def keys(self, col: Any, stage_name: str | None = None) -> Any:
        return self.map(col, lambda pair: pair[0], stage_name)

    def values(self, col: Any, stage_name: str | None = None) -> Any:
        return self.map(col, lambda pair: pair[1], stage_name)


class LazyResults:
    """Lazy results that can be iterated repeatedly, like a list, and support `next()`, like a generator."""

    def __init__(self, get_results: Callable[[], list[Any]]) -> None:
        self._get_results, self._position = get_results, 0

    def __iter__(self) -> Iterator[Any]:
        yield from self._get_results()[self._position :]

    def __next__(self) -> Any:
        if self._position == len(self._get_results()):
            raise StopIteration
        self._position += 1
        return self._get_results()[self._position - 1]


class LocalBackend(PipelineBackend):
    """Any Python iterable, in this process."""

    def extract(self, col: Any, extractors: DataExtractors, public_partitions: Any) -> ExtractedTable:
        """Encode `col` as a table. Without a `privacy_id_extractor`, each row is a separate person."""
        assert extractors.partition_extractor
        rows = col if isinstance(col, list | tuple) else list(col)
        keys = list(map(extractors.partition_extractor, rows))
        if public_partitions is None:
            codes, distinct = object_encoding.encode_keys(keys)
        else:
            distinct = list(dict.fromkeys(public_partitions))
            codes = object_encoding.encode_public_keys(keys, distinct)
        columns = {KEY: codes, PERSON: pl.int_range(len(rows), eager=True)}
        if extractors.privacy_id_extractor:
            columns[PERSON] = object_encoding.encode_people(list(map(extractors.privacy_id_extractor, rows)))
        columns |= extract_value_columns(extractors.value_extractor, rows)
        public = None if public_partitions is None else range(len(distinct))
        return ExtractedTable(pl.DataFrame(columns), distinct.__getitem__, public)

    def answer(self, job: AggregationJob) -> LazyResults:
        return LazyResults(lambda: job.get_or_compute(self.extract)[1])

    def explain(self, job: AggregationJob) -> str:
        return job.get_or_compute(self.extract)[0].explain()

    def map(self, col: Iterable[Any], fn: Function, stage_name: str | None = None) -> Iterator[Any]:
        return map(fn, col)

    def flat_map(self, col: Iterable[Any], fn: Function, stage_name: str | None = None) -> Iterator[Any]:
        return chain.from_iterable(map(fn, col))

    def filter(self, col: Iterable[Any], fn: Function, stage_name: str | None = None) -> Iterator[Any]:
        return filter(fn, col)

    def group_by_key(self, col: Iterable[Any], stage_name: str | None = None) -> Iterator[Any]:
        groups = defaultdict(list)
        for key, value in col:
            groups[key].append(value)
        yield from groups.items()

    def to_list(self, col: Iterable[Any], stage_name: str | None = None) -> Iterator[Any]:
        yield list(col)
