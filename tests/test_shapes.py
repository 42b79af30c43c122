"""Regression tests for costs that grew with the number of rows, columns or files. They count work,
not time.
"""

import numpy as np
import polars as pl

from hushlake import Project, pii
from hushlake.ingest import external_sort
from hushlake.lake import Table, changes
from hushlake.pii.evidence import EvidenceCounter
from hushlake.pii.files import Source, mask_file
from hushlake.project.init import init
from hushlake.sources import crawler
from hushlake.tables import ReadOptions
from hushlake.tables.types import inference


def record_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or original(*args))
    return calls


def test_small_files_are_scanned_together_and_keep_their_order(tmp_path, monkeypatch):
    (source := tmp_path / "in").mkdir()
    for number in range(30):
        (source / f"{number:02}.csv").write_text(f"amount,email\n{number},kim{number}@example.com\n")
    batches = record_calls(monkeypatch, EvidenceCounter, "__call__")
    mask_file(Source(str(source), ReadOptions()), str(tmp_path / "out.csv"), {}, None, 0.1, pii.Detector())
    assert len(batches) == 1
    assert pl.read_csv(tmp_path / "out.csv").rows() == [(number, "*" * 10) for number in range(30)]


def test_ambiguous_column_inference_is_linear(tmp_path, monkeypatch):
    columns = {f"level_{number}": ["1.234", "5.678"] for number in range(40)} | {"amount": ["1.5", "2.25"]}
    pl.DataFrame(columns).write_csv(tmp_path / "levels.csv")
    readings = record_calls(monkeypatch, inference, "_infer_candidates")
    project = Project.init(tmp_path / "levels.csv", tmp_path / "project")
    assert len(readings) <= 2 * len(columns)
    project.run()
    assert project.scan().collect().row(0) == (*[1.234] * 40, 1.5)


def test_many_lists_are_masked_in_place():
    baskets = [[{"to": "mail kim@example.com", "tags": ["a"]}, {"to": "shop", "tags": []}], None, []]
    expected = [[{"to": "mail **********", "tags": ["a"]}, {"to": "shop", "tags": []}], None, []]
    masked = pii.Masker(pii.Policy())(pl.DataFrame({"basket": baskets * 10_000}))
    assert masked["basket"].to_list() == expected * 10_000


def test_files_that_are_large_in_bytes_are_not_merged(tmp_path, monkeypatch):
    table, rng = Table(str(tmp_path)), np.random.default_rng(0)
    for number in range(16):
        rows = pl.DataFrame({"_arrival": [number], "text": [rng.bytes(10_000).hex()]})
        table.commit({}, [table.stage(rows)], schema=rows.schema)
    monkeypatch.setattr(changes, "_FILE_BYTES", 30_000)
    changes.compact(table)
    assert len(table.files) == 16


def test_long_rows_are_sorted_in_small_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(external_sort, "_SLICE_BYTES", 50_000)
    times = np.random.default_rng(0).integers(0, 200, 600)
    events = pl.DataFrame({"at": times, "place": range(600), "text": ["x" * 1000] * 600})
    with external_sort.EventTimeSorter(tmp_path / "sorting", "at") as ordered:
        for part in events.iter_slices(280):
            ordered.add(part)
        parts = list(ordered)
    assert pl.concat(parts).equals(events.sort("at", maintain_order=True))
    assert max(map(len, parts)) < 70


def test_init_samples_long_rows_by_their_size(tmp_path, monkeypatch):
    monkeypatch.setattr(crawler, "_BYTES", 20_000)
    pl.DataFrame({"amount": range(100), "note": ["late " * 200] * 100}).write_csv(tmp_path / "notes.csv")
    assert 15 <= init(tmp_path / "project", str(tmp_path / "notes.csv")).tables["notes"].rows <= 25
