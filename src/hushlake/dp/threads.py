"""Run compiled functions that release the GIL on a thread pool."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import polars as pl


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    work = list(items)
    if len(work) < 2:
        return [function(item) for item in work]
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(function, work))


def split_row_ranges(row_count: int, min_rows: int = 200_000) -> list[slice]:
    """Split `row_count` rows into one range per thread. Use fewer threads to give each `min_rows`."""
    thread_count = max(min(pl.thread_pool_size(), 8, row_count // min_rows), 1)
    return [
        slice(*ends)
        for ends in pairwise(row_count * index // thread_count for index in range(thread_count + 1))
    ]
