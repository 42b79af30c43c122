"""Find the spans in a column, in chunks that are searched in parallel."""

import math
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.errors import HushlakeError
from hushlake.pii.detector import Detector

_MIN_PARALLEL_COST, _MAX_CHUNK_COST = 1 << 17, 1 << 19  # in bytes of text
_ROW_COST = 12
_SWITCH_INTERVAL = 1e-4  # seconds
_switch_interval_lock = threading.Lock()
_DEFAULT = Detector()


class Spans(NamedTuple):
    """Findings in UTF-8 bytes, sorted, disjoint. `type` indexes `types`, and `reason` indexes `reasons`."""

    row: NDArray[np.int64]
    start: NDArray[np.int64]
    end: NDArray[np.int64]
    type: NDArray[np.int64]
    reason: NDArray[np.int64]
    types: tuple[str, ...]
    reasons: tuple[str, ...]


@contextmanager
def _shorten_switch_interval() -> Iterator[None]:
    """Lower the interpreter's switch interval to _SWITCH_INTERVAL inside the block.

    A thread needs the GIL between two kernels. At the default of 5 ms, it would be idle for most of the time
    that another thread runs Python rules. Of concurrent searches, only the first one sets and restores it.
    """
    with ExitStack() as stack:
        if _switch_interval_lock.acquire(blocking=False):
            stack.callback(_switch_interval_lock.release)
            stack.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(min(_SWITCH_INTERVAL, sys.getswitchinterval()))
        yield


def find_spans(texts: pl.Series, detector: Detector) -> Spans:
    """The personal data in a String column. A row's findings never depend on the other rows."""
    from hushlake.pii.text.finder import get_finder
    from hushlake.pii.text.tokens import get_utf8_buffers

    finder, rows = get_finder(detector), len(texts)
    data, offsets = get_utf8_buffers(texts)
    total_cost = int(offsets[-1] - offsets[0]) + _ROW_COST * rows
    if total_cost <= _MIN_PARALLEL_COST:
        findings = finder.find(texts, data, offsets, 0, rows)
    else:
        thread_count = min(pl.thread_pool_size(), os.cpu_count() or 1)
        chunks_per_thread = math.ceil(total_cost / (thread_count * _MAX_CHUNK_COST))
        costs = offsets - offsets[0] + _ROW_COST * np.arange(rows + 1)
        cuts = np.unique(costs.searchsorted(np.linspace(0, total_cost, thread_count * chunks_per_thread + 1)))
        with _shorten_switch_interval(), ThreadPoolExecutor(thread_count) as pool:
            chunk_findings = pool.map(
                lambda cut: finder.find(texts, data, offsets, *cut), pairwise(cuts.tolist())
            )
            findings = np.concatenate(list(chunk_findings))
    row, start, end, source = findings.T
    return Spans(row, start, end, finder.types[source], source, detector.known_types, finder.reasons)


def find(texts: pl.Series, detector: Detector | None = None) -> pl.DataFrame:
    """One row a finding: `row`, `start` and `end` in characters, `type`, and the `reason` that it fired.

    >>> find(pl.Series(["write to kim@example.com"])).row(0)
    (0, 9, 24, 'EMAIL', 'reads as an email address')
    """
    from hushlake.pii.text.tokens import get_utf8_buffers

    texts = _as_text(texts)
    spans = find_spans(texts, detector or _DEFAULT)
    data, offsets = get_utf8_buffers(texts)
    continuations = np.flatnonzero(data.view(np.int8) < -64)
    base = offsets[spans.row]

    def to_character_offsets(byte_offsets: NDArray[np.int64]) -> NDArray[np.int64]:
        return byte_offsets - (
            continuations.searchsorted(base + byte_offsets) - continuations.searchsorted(base)
        )

    return pl.DataFrame(
        {
            "row": spans.row,
            "start": to_character_offsets(spans.start),
            "end": to_character_offsets(spans.end),
            "type": pl.Series(spans.types).gather(spans.type),
            "reason": pl.Series(spans.reasons).gather(spans.reason),
        }
    )


def _as_text(values: object) -> pl.Series:
    advice = "find takes one column of text or numbers, such as frame['note']. For a whole table use scan."
    try:
        column = pl.Series([values] if isinstance(values, str) else values, strict=False)  # type: ignore[arg-type]
        if not column.dtype.is_nested():
            return column.rename("").cast(pl.String)
    except TypeError, ValueError, pl.exceptions.PolarsError:
        raise HushlakeError(advice) from None
    raise HushlakeError(advice)
