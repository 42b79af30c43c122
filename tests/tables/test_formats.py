"""Reading JSON, Parquet, workbooks, directories and S3."""

import datetime as dt
import gzip
import json

import polars as pl
import pytest
import xlsxwriter

from hushlake import HushlakeError
from hushlake.tables import list_files, parse_json, read, read_column_names, to_frame, write
from hushlake.tables.json import reader as json_reader

ROWS = [{"id": n, "note": 'a}{"b": [{\n' + "é" * (n % 7), "who": {"tags": [{"k": n}]}} for n in range(300)]
FRAMINGS = {
    "lines": "".join(json.dumps(row) + "\n" for row in ROWS),
    "back to back": "".join(json.dumps(row, ensure_ascii=False) for row in ROWS),
    "indented": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "array": json.dumps(ROWS, ensure_ascii=False),
    "indented array": json.dumps(ROWS, indent=1),
    "envelope": json.dumps({"Records": ROWS}, indent=2),
}


@pytest.fixture(params=[64, 1 << 20])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(json_reader, "BLOCK_BYTES", request.param)
    monkeypatch.setattr("hushlake.tables.batch_reader.HEAD_BYTES", request.param)
    monkeypatch.setattr("hushlake.tables.streams.HEAD_BYTES", request.param)


@pytest.mark.parametrize("framing", FRAMINGS)
def test_json_framings(write_file, framing, any_block_size):
    path = write_file(gzip.compress(FRAMINGS[framing].encode()), "delivery-1-2024-01-01")
    assert read(path, encoding="utf-8").to_dicts() == ROWS


@pytest.mark.parametrize("end", ["\n", ""])
@pytest.mark.parametrize(
    "malformed",
    ['{"id": 9, "x": "cut', '{"id": 9, oops}', '{"id": "\\ud800"}', '{"id": ' + "[" * 99 + "]" * 99 + "}"],
)
def test_malformed_object_does_not_affect_others(write_file, end, malformed, any_block_size):
    parts = [f'{{"id": {n}}}' for n in range(20)]
    bad_row_numbers = []
    path = write_file(end.join([*parts[:12], malformed, *parts[12:]]), "t.jsonl")
    assert read(path, on_bad_row=lambda file, bad: bad_row_numbers.append(bad.row))["id"].to_list() == list(
        range(20)
    )
    assert bad_row_numbers == [13]


def test_truncated_array_is_rejected(write_file):
    with pytest.raises(HushlakeError, match="item 2 of its JSON array"):
        read(write_file('[{"a": 1},', "t.json"))


def test_late_keys_mixed_types_and_big_integers(write_file, any_block_size):
    rows = [{"n": 1, "mixed": 1, "big": 1, "wide": 2**60 + 1, "in": {"a": 1}}] * 30
    rows += [
        {"n": 2.5, "mixed": "x", "big": 10**30, "wide": 0.5, "in": {"a": "x", "b": [1]}, "late": True, "N": 3}
    ]
    path = write_file("\n".join(map(json.dumps, rows)), "t.jsonl")
    frame = read(path)
    assert frame.row(0) == (1.0, "1", "1", str(2**60 + 1), {"a": "1", "b": None}, None, None)
    assert frame.row(-1) == (2.5, "x", str(10**30), "0.5", {"a": "x", "b": [1]}, True, 3)
    assert read_column_names(path) == frame.columns == ["n", "mixed", "big", "wide", "in", "late", "N_2"]


def test_keys_that_are_data_do_not_become_field_names(write_file):
    assert read(write_file('{"seen": {"jane@example.com": 1}}')).rows() == [('{"jane@example.com":1}',)]
    words = [{"counts": {f"word{n}": 1}} for n in range(300)]
    assert read(write_file(json.dumps(words)))["counts"][-1] == '{"word299":1}'


def test_parse_json_messages():
    batch = parse_json(
        [
            b'{"a": 1}',
            b"secret",
            b"[1]",
            b'{"a": true}{"a": 2}',
            b"\xff",
            b"[" * 99_999,
            b'{"a": true, "b": NaN}',
        ]
    )
    assert (batch.rows.to_list(), [bad.row for bad in batch.bad]) == ([0, 6], [1, 2, 3, 4, 5])
    assert batch.frame["a"].to_list() == ["1", "true"]
    assert "secret" not in str(batch.bad)
    assert parse_json([]).frame.is_empty()


def test_pandas_with_mixed_values_and_a_named_index():
    import pandas as pd

    table = pd.DataFrame({"mixed": [7, "x", None], 0: [1.5, None, 2]}, index=pd.Index([4, 5, 6], name="id"))
    assert to_frame(table).to_dict(as_series=False) == {
        "id": [4, 5, 6],
        "mixed": ["7", "x", None],
        "0": [1.5, None, 2],
    }
    with pytest.raises(HushlakeError, match=r"hushlake\.read"):
        to_frame("visits.csv")


def test_parquet_keeps_its_types(tmp_path):
    frame = pl.DataFrame({"zip": ["1.234", "NA"], "n": pl.Series([1, None], dtype=pl.Int8), "l": [[1], None]})
    frame.with_columns(at=dt.datetime(2024, 1, 1, 1)).write_parquet(tmp_path / "no-extension")
    actual = read(tmp_path / "no-extension", timezone="Europe/Paris")
    assert actual.drop("at").equals(frame)
    assert actual["at"][0] == dt.datetime(2024, 1, 1, tzinfo=dt.UTC)


def test_workbook(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"default_date_format": "hh:mm"}) as book:
        book.add_worksheet("Notes").write("A1", "Read me")
        sheet = book.add_worksheet("Data")
        sheet.write("B2", "Payments of Jane Doe")
        sheet.write_row("B4", ["zip", "rate", "tiny", "card", "at", "day"])
        sheet.write_row("B5", ["007", 1.234, 1e-12, 4111111111111111, dt.time(9, 30), dt.date(2024, 4, 3)])
        sheet.write_row("B7", [12, 2, 0.5, 5555555555554444, dt.time(17), dt.date(2024, 4, 4)])
    assert read(tmp_path / "t.xlsx").rows() == [
        ("007", 1.234, 1e-12, "4111111111111111", dt.time(9, 30), dt.date(2024, 4, 3)),
        ("12", 2, 0.5, "5555555555554444", dt.time(17), dt.date(2024, 4, 4)),
    ]
    assert read(tmp_path / "t.xlsx", sheet="1").rows() == [("Read me",)]
    with pytest.raises(HushlakeError, match="Did you mean 'Data'"):
        read(tmp_path / "t.xlsx", sheet="data")


def test_ambiguous_or_oversized_workbook_is_rejected(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "two.xlsx") as book:
        for name in ("May", "June"):
            book.add_worksheet(name).write_row("A1", ["id", "name"])
    with pytest.raises(HushlakeError, match=r"--sheet.*May, June"):
        read(tmp_path / "two.xlsx")
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("XFD1048576", 1)
    with pytest.raises(HushlakeError, match="unused cells"):
        read(tmp_path / "far.xlsx")


DIRECTORY_FILES = {
    "year=2023/a.csv": "id,Name\n1,x\n",
    "year=2024/city=New%20York/b.json": '{"name": "y", "id": 2}',
    "year=2024/empty.csv": "",
    **dict.fromkeys(
        ["_SUCCESS", ".x", "~$x.xlsx", "c.csv.tmp", "d.part", "_temporary/e.csv"], "not,data\n1\n"
    ),
}


def assert_directory_contents(root):
    assert read(root).to_dicts() == [
        {"id": 1, "Name": "x", "year": 2023, "city": None},
        {"id": 2, "Name": "y", "year": 2024, "city": "New York"},
    ]
    assert [file.name for file in list_files(f"{root}/*/*.csv")] == ["year=2023/a.csv", "year=2024/empty.csv"]
    assert read(f"{root}/**/*.json").rows() == [("y", 2, 2024, "New York")]
    with pytest.raises(HushlakeError, match="no data files"):
        read(f"{root}/*.xlsx")


def test_directories_and_globs(tmp_path):
    root = tmp_path / "Reports [new]"
    for name, text in DIRECTORY_FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "loop").symlink_to(root)
    assert_directory_contents(root)
    with pytest.raises(HushlakeError, match="no file or directory"):
        read(root / "missing.csv")


def test_delta_source_skips_replaced_files(tmp_path):
    for ids in ([1], [2, 3]):
        pl.DataFrame({"id": ids}).write_delta(tmp_path / "t", mode="overwrite")
    assert read(tmp_path / "t")["id"].to_list() == [2, 3]


def test_inconsistent_headers_are_rejected(write_file, tmp_path):
    write_file("id,name\n1,x\n", "a.csv")
    write_file("2,y\n", "b.csv")
    with pytest.raises(HushlakeError, match="--no-header"):
        read(tmp_path)


@pytest.mark.server
def test_s3(s3):
    for name, text in DIRECTORY_FILES.items():
        s3.put(f"in/{name}", text.encode())
    assert_directory_contents(f"{s3.url}/in")
    frame = pl.DataFrame({"id": [1, 2]})
    for name in ("t.parquet", "t.csv.gz", "t.xlsx"):
        write(frame, f"{s3.url}/out/{name}")
        assert read(f"{s3.url}/out/{name}").equals(frame)
