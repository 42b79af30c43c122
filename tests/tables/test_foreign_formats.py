"""Files written by other systems give the right table, or an error that names the cause."""

import bz2
import csv
import datetime as dt
import io
import json
import lzma
import tarfile
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from hushlake import HushlakeError, Project, pii
from hushlake.tables import read
from hushlake.tables.csv import reader as csv_reader
from hushlake.tables.json import reader as json_reader


def test_int96_timestamps_keep_their_year(tmp_path):
    expected = [dt.datetime(year, 12, 31) for year in (1, 1600, 2024, 9999)]
    table = pa.table({"at": pa.array(expected, pa.timestamp("us"))})
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(tmp_path / "t.parquet")["at"].dt.replace_time_zone(None).to_list() == expected


ARROW_COLUMNS = {
    "json": (pa.array(['{"a":1}'], pa.json_()), '{"a":1}'),
    "nested json": (pa.StructArray.from_arrays([pa.array(["[1]"], pa.json_())], ["x"]), {"x": "[1]"}),
    "narrow decimal256": (pa.array([Decimal("1.50")], pa.decimal256(20, 2)), Decimal("1.5")),
    "bignumeric": (pa.array([Decimal("12.25")], pa.decimal256(76, 38)), Decimal("12.25")),
    "wide decimal256": (pa.array([Decimal(10**45 + 1)], pa.decimal256(50, 0)), str(10**45 + 1)),
    "decimal256 list": (pa.array([[Decimal("1.5")]], pa.list_(pa.decimal256(50, 2))), [Decimal("1.5")]),
    "list view": (pa.array([[1, 2]], pa.list_view(pa.int8())), [1, 2]),
    "fixed offset": (pa.array([0], pa.timestamp("ms", "+05:30")), dt.datetime(1970, 1, 1, tzinfo=dt.UTC)),
}


@pytest.mark.parametrize("name", ARROW_COLUMNS)
def test_arrow_types_keep_their_values(tmp_path, name):
    values, expected = ARROW_COLUMNS[name]
    table = pa.table({"value": values})
    pq.write_table(table, tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet")["value"].to_list() == [expected]
    assert pii.mask(table).height == 1


def test_parquet_json_column_is_masked(tmp_path):
    pq.write_table(pa.table({"body": pa.array(['{"to":"kim@example.com"}'], pa.json_())}), tmp_path / "t.pq")
    for frame in (read(tmp_path / "t.pq"), pl.read_parquet(tmp_path / "t.pq")):
        assert pii.mask(frame)["body"].to_list() == ['{"to":"**********"}']


@pytest.mark.parametrize("date_1904", [False, True])
@pytest.mark.parametrize("first_cell", [None, "n/a", "on leave"])
def test_excel_elapsed_time_is_not_a_date(tmp_path, first_cell, date_1904):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"date_1904": date_1904}) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["id", 1, 2, 3, 4])
        sheet.write_column(0, 1, ["hours", first_cell])
        sheet.write_column(2, 1, [37.5 / 24, 0.25, 70.5], book.add_format({"num_format": "[h]:mm"}))
    assert read(tmp_path / "t.xlsx")["hours"].to_list() == [first_cell, "37:30:00", "06:00:00", "1692:00:00"]


def create_tar_archive():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("t.csv"))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.tar", create_tar_archive(), "tar archive"),
        ("t.json.snappy", b"\0\0\0\x08\0\0\0\x0a" + pa.compress(b'{"id":1}', "snappy", True), "Snappy file"),
        ("t", pa.compress(b"id\n1\n", "lz4", True), "LZ4 file"),
        ("t", pa.compress(b"id\n1\n", "zstd", True), "Zstandard file"),
        ("t", bz2.compress(b"id\n1\n"), "bzip2 file"),
        ("t", lzma.compress(b"id\n1\n"), "xz file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_format_is_named(write_file, name, content, expected):
    with pytest.raises(HushlakeError, match=expected):
        read(write_file(content, name))


def test_csv_header_may_start_with_a_format_signature(write_file):
    assert read(write_file("ORCID,year\n7,2020\n")).columns == ["ORCID", "year"]


def write_parquet_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame({"id": [1]}).write_parquet(path)


@pytest.mark.parametrize("source", [".", "table", "table/2024", "table/*/*.parquet"])
def test_hudi_table_is_rejected(tmp_path, source):
    write_parquet_file(tmp_path / "table/2024/a.parquet")
    (tmp_path / "table/.hoodie").mkdir()
    (tmp_path / "table/2024/.hoodie_partition_metadata").touch()
    with pytest.raises(HushlakeError, match="Hudi table"):
        read(tmp_path / source)


@pytest.mark.parametrize("source", [".", "table", "table/data", "table/data/day=1"])
@pytest.mark.parametrize(
    "metadata_name",
    [
        "v1.metadata.json",
        "v2.metadata.json.gz",
        "00003-7c9e6679-7425-40de-944b-e07fc1f90ae7.metadata.json",
        "00003-7c9e6679-7425-40de-944b-e07fc1f90ae7.gz.metadata.json",
    ],
)
def test_iceberg_table_is_rejected(tmp_path, source, metadata_name):
    write_parquet_file(tmp_path / "table/data/day=1/a.parquet")
    (tmp_path / "table/metadata").mkdir()
    (tmp_path / "table/metadata" / metadata_name).write_text("{}")
    with pytest.raises(HushlakeError, match="Iceberg table"):
        read(tmp_path / source)


def test_delta_table_below_the_source_gives_current_rows(tmp_path):
    for value in (1, 2):
        pl.DataFrame({"id": [value]}).write_delta(tmp_path / "eu", mode="overwrite")
    assert read(tmp_path)["id"].to_list() == [2]


NOTES = st.lists(st.sampled_from(['"', "a", "b c", ",", "\n", "{", ":"]), max_size=6).map("".join)


@given(
    notes=st.lists(NOTES, min_size=1, max_size=8),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
)
def test_backslash_escaped_quotes_round_trip(tmp_path_factory, notes, quoting):
    expected = [f"x{note}y" for note in notes] + ['5"', '"quoted"', '{"a":"","b":"c"}']
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    with path.open("w", newline="") as file:
        writer = csv.writer(file, doublequote=False, escapechar="\\", quoting=quoting)
        writer.writerows(
            [("id", "note", "amount"), *((index, note, 5) for index, note in enumerate(expected))]
        )
    assert read(path)["note"].to_list() == expected


def test_escaped_record_may_span_blocks(write_file, monkeypatch):
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES", 1000)
    content = "id,note\n" + "".join(f'{index},"say \\"hi\\"\nand \\"bye\\""\n' for index in range(3000))
    assert read(write_file(content))["note"].to_list() == ['say "hi"\nand "bye"'] * 3000


def test_backslash_is_literal_in_rfc_4180(write_file):
    content = 'id,path,body\n1,"C:\\data\\","{""a"":""x\\""y""}"\n2,"D:\\","two\nlines"\n'
    assert read(write_file(content)).rows() == [(1, "C:\\data\\", '{"a":"x\\"y"}'), (2, "D:\\", "two\nlines")]


@pytest.mark.parametrize("separator", [",", "\t", "\x01"])
def test_database_null_marker_is_null(write_file, separator):
    content = "id,note,amount\n1,\\N,2.5\n2,a\\Nb,\\N\n".replace(",", separator)
    assert read(write_file(content)).rows() == [(1, None, 2.5), (2, "a\\Nb", None)]


NARROW_ROWS = "".join(f"{index},1990-01-0{index},{index}.5\n" for index in range(1, 6))
WIDE_ROWS = "".join(f"I,{line}\n" for line in NARROW_ROWS.splitlines())


def test_headerless_files_of_different_widths_are_rejected(tmp_path, write_file, cli):
    write_file(NARROW_ROWS, "a.csv")
    write_file(WIDE_ROWS, "b.csv")
    with pytest.raises(HushlakeError, match=r"a\.csv has 3 columns and b\.csv has 4"):
        read(tmp_path)
    assert "has 3 columns" in cli("mask", "?.csv", "-o", "masked.csv", code=1).stderr
    assert not (tmp_path / "masked.csv").exists()


def test_trailing_separator_does_not_change_headerless_width(tmp_path, write_file):
    write_file(NARROW_ROWS, "a.csv")
    write_file(NARROW_ROWS.replace("\n", ",\n"), "b.csv")
    assert read(tmp_path).shape == (10, 3)


def test_project_rejects_later_headerless_file_of_another_width(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text(NARROW_ROWS)
    project = Project.init("in", name="events", person="c0")
    project.run()
    (tmp_path / "in/b.csv").write_text(WIDE_ROWS)
    with pytest.raises(HushlakeError, match="4 columns and no header"):
        project.run()
    assert project.scan("events").collect().height == 5


LIMIT = 1 << 20
OVERSIZED_CELL = "x" * (LIMIT + LIMIT // 5)
SHORT_ROWS = "id,note\n" + "1,a\n" * 20_000
OVERSIZED_FILES = {
    "first.csv": f"id,note\n1,{OVERSIZED_CELL}\n2,b\n",
    "late.csv": f"{SHORT_ROWS}1,{OVERSIZED_CELL}\n2,b\n",
    "multiline.csv": f'{SHORT_ROWS}1,"{("x" * 99 + "\n") * (LIMIT // 95)}"\n2,b\n',
    "lines.jsonl": json.dumps({"note": OVERSIZED_CELL}) + '\n{"note":"b"}\n',
    "array.json": json.dumps([{"note": OVERSIZED_CELL}, {"note": "b"}]),
}


@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_row_just_over_the_size_limit_is_rejected(write_file, monkeypatch, name):
    for module in (csv_reader, json_reader):
        monkeypatch.setattr(module, "MAX_ROW_BYTES", LIMIT)
        monkeypatch.setattr(module, "BLOCK_BYTES", LIMIT * 3 // 8)
    with pytest.raises(HushlakeError, match="MB, which is the limit"):
        read(write_file(OVERSIZED_FILES[name], name))


def test_sparse_json_keys_keep_their_rows(write_file):
    values = [7, 2.5, "text", [1, 2], {"inner": 1}, None]
    objects = [{f"key_{index % 120}": values[index % 6], "id": index} for index in range(600)]
    frame = read(write_file("\n".join(map(json.dumps, objects)), "t.jsonl"))
    assert frame.to_dicts() == [dict.fromkeys(frame.columns) | json_object for json_object in objects]


@pytest.mark.parametrize("zone", ["Z", "UTC+02:00", "GMT-05:00"])
def test_parquet_timestamp_with_java_zone_id(tmp_path, zone):
    pq.write_table(pa.table({"at": pa.array([7000], pa.timestamp("ms", zone))}), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet")["at"][0].timestamp() == 7


def test_excel_duration_of_over_ten_years(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "uptime")
        sheet.write_column(1, 0, [5000.5, 1], book.add_format({"num_format": "[h]:mm"}))
    assert read(tmp_path / "a.xlsx", header=True)["uptime"].to_list() == ["120012:00:00", "24:00:00"]
