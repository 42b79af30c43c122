"""A file scan skips the span search of PII columns, and still reports the same as a search of every cell."""

import polars as pl
import pytest

from hushlake import pii
from hushlake.pii.evidence import EvidenceCounter
from hushlake.pii.files import Source, scan_file
from hushlake.tables import ReadOptions, concatenation


@pytest.mark.parametrize("emails", [1, 5], ids=["only at first", "throughout"])
def test_a_column_that_starts_as_emails(tmp_path, monkeypatch, emails):
    monkeypatch.setattr(concatenation, "_TARGET_ROWS", 1)
    parts = [
        pl.DataFrame({"x": [f"kim{n}@example.com" if part < emails else f"{n} parcels" for n in range(40)]})
        for part in range(5)
    ]
    for number, part in enumerate(parts):
        part.write_parquet(tmp_path / f"{number}.parquet")
    scan_report = scan_file(
        Source(str(tmp_path), ReadOptions()), EvidenceCounter(pii.Detector(), 0.5, search_spans=True)
    )
    assert scan_report.equals(pii.scan(pl.concat(parts)))
    assert scan_report["share"].item() == emails / 5
