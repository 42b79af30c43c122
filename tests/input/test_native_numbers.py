"""A native number in a file or message keeps its value, whatever the format of the column's text cells."""

import json
import re
import zipfile

import pandas as pd
import polars as pl
import pytest

import hushlake
from hushlake import Project, dp
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.pii.files import Source
from hushlake.releases.file_stats.reading import read_columns
from hushlake.releases.file_stats.typed_source import TypedSource
from hushlake.sources.streams import decoding
from hushlake.tables import ColumnType, ReadOptions, apply_types, list_files, parse_json, write
from hushlake.tables.json import reader as json_reader
from tests.project.projects import create_project, write_source_file
from tests.server.test_scoring import submit_concurrently

COLUMNS = '[tables.t.columns]\nn = { type = "int" }\neuros = { type = "float", format = "decimal_comma" }\n'
INPUT_VALUES, EXPECTED_VALUES = (
    [1.234, "12,5", 12.5, "1.234", 1234, None, "n/a"],
    [1.234, 12.5, 12.5, 1234, 1234, None, None],
)


def build_events(values):
    return [{"n": n, "euros": value} for n, value in enumerate(values)]


def to_json_lines(values):
    return "".join(json.dumps(event) + "\n" for event in build_events(values))


def read_stored_values(project):
    return project.scan().sort("n").collect()["euros"].to_list()


@pytest.mark.parametrize("other_value", ["12,5", "12.5", "n/a", "x", True, 2**53, 2**64, [1], 7, 2.5, None])
@pytest.mark.parametrize("type", ["float", "int", "text", "json"])
def test_typed_value_is_independent_of_other_rows(type, other_value):
    def convert_values(values, column_type):
        frame, reasons = apply_types(
            parse_json(to_json_lines(values).encode().splitlines()).frame, {"euros": column_type}
        )
        return list(zip(frame["euros"], reasons, strict=True))

    formats = [None, "decimal_comma", "decimal_point"] if type in ("float", "int") else [None]
    values = [1.234, -12.5, 1e-7, 1000.0, 0.1 + 0.2, float("inf"), float("nan"), other_value]
    for column_type in (ColumnType(type, format) for format in formats):
        assert convert_values(values, column_type) == [
            convert_values([value], column_type)[0] for value in values
        ]


@pytest.mark.parametrize("block", [1, 10_000])  # With one row per block, types are merged on concatenation.
@pytest.mark.parametrize(
    "text", [to_json_lines(INPUT_VALUES), json.dumps(build_events(INPUT_VALUES))], ids=["lines", "array"]
)
def test_json_files_preserve_native_numbers(tmp_path, monkeypatch, text, block):
    monkeypatch.setattr(json_reader, "_PART_ROWS", block)
    project = create_project(tmp_path, '[tables.t]\nsource = "in"\n' + COLUMNS, {"a.json": text})
    project.run()
    assert read_stored_values(project) == EXPECTED_VALUES
    assert project.verify().ok
    assert hushlake.read(tmp_path / "in")["euros"].to_list() == EXPECTED_VALUES
    source = Source(str(tmp_path / "in"), ReadOptions())
    (written,) = source.scan_batches()
    assert next(source.iter_aligned_batches()).equals(written)
    assert written["euros"].to_list() == ["1.234", "12,5", "12.5", "1.234", "1234", None, "n/a"]


def test_inferred_format_preserves_native_numbers(tmp_path):
    (tmp_path / "in").mkdir()
    write_source_file(tmp_path, "a.jsonl", to_json_lines([1.234, "12,5"]))
    project = Project.init(tmp_path / "in", tmp_path)
    project.run()
    write_source_file(tmp_path, "b.jsonl", to_json_lines([2.345, "12.5"]))
    assert project.run()[0].rejected == 1  # One cell does not change the stored format.
    assert project.scan().collect()["euros"].to_list() == [1.234, 12.5, 2.345]


def test_mixed_worksheet_column(tmp_path):
    input_values = {
        "n": ["0", "1", None, "2", "Total"],
        "euros": ["#1.234", "12,5", None, "1.234", "#1247.734"],
    }
    write(pl.DataFrame(input_values), tmp_path / "text.xlsx")
    with zipfile.ZipFile(tmp_path / "text.xlsx") as text, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as mixed:
        for name in text.namelist():
            number = rb' t="inlineStr"><is><t[^>]*>#([0-9.]+)</t></is>'
            mixed.writestr(name, re.sub(number, rb"><v>\1</v>", text.read(name)))
    reasons = []
    frame = hushlake.read(tmp_path / "a.xlsx", on_bad_row=lambda _, row: reasons.append(row.reason))
    assert (frame["euros"].to_list(), reasons) == ([1.234, 12.5, 1234], ["it is a row of totals, not data"])


def test_source_with_parquet_and_csv(tmp_path):
    pl.DataFrame({"id": [1], "euros": [1.234]}).write_parquet(tmp_path / "b.parquet")
    (tmp_path / "a.csv").write_text("id;euros\n0;12,5\n")
    assert hushlake.read(tmp_path)["euros"].to_list() == [12.5, 1.234]


@pytest.mark.parametrize(
    ("input_values", "expected"), [(INPUT_VALUES, EXPECTED_VALUES), ([1.234, 12.5], [1.234, 12.5])]
)
def test_all_entry_points_preserve_native_numbers(tmp_path, input_values, expected):
    input_values, expected = input_values * 300, expected * 300  # Enough rows for the fast decoder.
    group = '[groups.g]\nid = "n"\ntime = "at"\n' + COLUMNS.replace("tables.t", "groups.g")
    project = create_project(
        tmp_path, "[tables.t]\n" + COLUMNS + group, {"a.jsonl": to_json_lines(input_values)}
    )
    with StreamingIngestor(project, "t", "test") as live:
        live.open("feed")
        outcome = live.ingest(
            "feed", decoding.parse(to_json_lines(input_values).encode().splitlines()), len(input_values)
        )
    assert outcome.events["euros"].to_list() == expected
    submit_concurrently(project, "t", build_events(input_values), build_events(input_values[:7]))
    assert project.scan("t").collect()["euros"].to_list() == expected * 2 + expected[:7]
    with project.groups() as groups:
        records = [event | {"at": "2024-01-01T00:00:00Z"} for event in build_events(input_values)]
        groups.put("g", records)
        groups.put("g", pd.DataFrame(records).assign(at="2024-01-02T00:00:00Z"))
        assert groups.history("g").collect()["euros"].to_list() == expected * 2
    query = dp.Query(metrics="sum:euros:0:9")
    file = read_columns(list_files(tmp_path / "in"), ReadOptions(decimal=","), "n", query)
    table = TypedSource([file], query, {}).build_table().table
    assert table._rows.collect()["euros"].to_list() == expected
