"""Which columns of a table hold personal data, and why."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import polars as pl

from hushlake.engines import Dataset, to_dataset
from hushlake.pii.classification import THRESHOLD, ColumnEvidence, choose_spans_action, classify_columns
from hushlake.pii.detector import Detector
from hushlake.pii.evidence import EvidenceCounter, format_kept_key

_REPORT = pl.Schema(
    {"column": pl.String, "type": pl.String, "share": pl.Float64, "action": pl.String, "reason": pl.String}
)

Totals = dict[str, Counter[str]]


def scan(
    frame: Any, sample: float | None = None, threshold: float = THRESHOLD, detector: Detector | None = None
) -> pl.DataFrame:
    """One row a column: its `type` (null unless all of it is PII), `share`, default `action` and `reason`.

    A column is PII when at least `threshold` of its values are. `sample` is the share of rows to search.
    `column` holds the names as given; see `safe_names` before showing them.

    >>> scan(pl.DataFrame({"c0": ["kim@example.com"], "c1": [3]}))["type"].to_list()
    ['EMAIL', None]
    """
    return scan_dataset(
        to_dataset(frame), EvidenceCounter(detector or Detector(), threshold, sample, search_spans=True)
    )


def scan_dataset(rows: Dataset, evidence: EvidenceCounter) -> pl.DataFrame:
    totals: Totals = {}
    add_counts(totals, rows.map(evidence).collect())
    return build_report(rows.schema.names(), totals, evidence)


def add_counts(totals: Totals, counts: pl.DataFrame) -> None:
    batch: dict[str, int] = {}
    for name, test, cells in counts.iter_rows():
        total = totals.setdefault(name, Counter())
        if test == "present":
            batch[name] = cells
        # A batch with many duplicates has every distinct value. For smaller batches, sum the counts.
        shows_all = test == "distinct" and 3 * cells <= batch.get(name, 0)
        total[test] = max(total[test], cells) if shows_all else total[test] + cells


def build_report(names: Sequence[str], totals: Totals, evidence: EvidenceCounter) -> pl.DataFrame:
    columns = [ColumnEvidence(name, totals.get(name, {})) for name in names]
    rows = [
        (
            column.name,
            classification.type,
            round(classification.share, 4),
            "redact",
            classification.reason.format(_format_percent(classification.share)),
        )
        if classification
        else (
            column.name,
            None,
            _compute_masked_share(column, "holding") if evidence.search_spans else None,
            choose_spans_action(column),
            _describe_spans(column, evidence.search_spans),
        )
        for column, classification in zip(
            columns, classify_columns(columns, evidence.threshold, evidence.detector), strict=True
        )
    ]
    return pl.DataFrame(rows, _REPORT, orient="row")


def _compute_masked_share(column: ColumnEvidence, test: str) -> float:
    """Return the share of cells that pass `test`, excluding those that the column's action leaves
    unmasked.
    """
    cells = column.counts.get(test, 0) - column.counts.get(
        format_kept_key(choose_spans_action(column), test), 0
    )
    return cells / (column.counts.get("present") or 1)


def _describe_spans(column: ColumnEvidence, searched: bool) -> str:
    if not searched:
        return "not personal as a whole"
    tests = [
        test for test in column.counts if test.startswith("holds ") and _compute_masked_share(column, test)
    ]
    tests.sort(key=lambda test: (-_compute_masked_share(column, test), test))
    summary = ", ".join(
        f"{test.removeprefix('holds ')} in {_format_percent(_compute_masked_share(column, test))}"
        for test in tests
    )
    return f"some cells hold personal data: {summary}" if summary else "no personal data found"


def _format_percent(share: float) -> str:
    return "under 1%" if share < 0.01 else f"{share:.0%}"
