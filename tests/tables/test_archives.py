"""ORC files, ZIP archives and Firehose's error records, through `read` and through a project."""

import base64
import gzip
import io
import json
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.orc
import pytest
from typer.testing import CliRunner

from hushlake import HushlakeError, Project, read
from hushlake.project.init import init
from tests.project.projects import dump_directory
from tests.tables.test_avro import create_schema, encode_file

EMAIL = "kim.larsen@example.org"
PEOPLE = [{"user_id": f"u{n}", "note": f"write to {EMAIL} on day {n}", "amount": n + 0.5} for n in range(40)]


def encode_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def encode_orc(table, **options):
    buffer = io.BytesIO()
    pyarrow.orc.write_table(table, buffer, **options)
    return buffer.getvalue()


def encode_parquet(rows):
    buffer = io.BytesIO()
    pl.DataFrame(rows).write_parquet(buffer)
    return buffer.getvalue()


def encode_error_record(data):
    record = {"attemptsMade": 4, "errorCode": "Lambda.FunctionError", "errorMessage": f"failed on {EMAIL}"}
    return json.dumps(record | {"rawData": base64.b64encode(data).decode()})


@pytest.mark.parametrize("compression", ["uncompressed", "zlib", "snappy", "zstd"])
def test_orc_keeps_its_types(write_file, compression):
    row = {
        "zip": "70174",
        "price": Decimal("1.50"),
        "day": date(2024, 2, 29),
        "at": datetime(2024, 1, 31, 9, 30, tzinfo=UTC),
        "home": {"city": "Oslo", "lines": ["a"]},
    }
    content = encode_orc(pa.Table.from_pylist([row] * 3000), compression=compression, stripe_size=1024)
    assert read(write_file(content, "000000_0")).to_dicts() == [row] * 3000


def test_orc_union_empty_file_and_truncation(write_file):
    union = pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])])
    content = encode_orc(pa.table({"value": union}))
    assert read(write_file(content, "t.orc"))["value"].to_list() == ["1", "b"]
    assert read(write_file(encode_orc(pa.table({"id": pa.array([], pa.int64())})), "t.orc")).columns == ["id"]
    with pytest.raises(HushlakeError, match="not ORC, or it is cut short"):
        read(write_file(content[:-9], "t.orc"))


def test_zip_members_are_one_table_without_system_files(write_file):
    members = {
        "export/year=2024/b.csv": "id,name\n3,Cy\n4\n",
        "export/": "",
        "export/year=2023/a.csv": "id,name\n1,Ann\n2,Bo",
        "export/year=2025/c.json.gz": gzip.compress(b'{"id": 5, "name": "Di"}'),
        "__MACOSX/export/._a.csv": b"\0\5\x16\7",
        "export/.DS_Store": b"\0\0\0\1Bud1",
        "README.txt": "Exported on Monday\nby the shop\n",
    }
    bad = []
    frame = read(write_file(encode_zip(members), "download"), on_bad_row=lambda _, row: bad.append(row.row))
    assert frame.rows() == [(1, "Ann", 2023), (2, "Bo", 2023), (3, "Cy", 2024), (5, "Di", 2025)]
    assert bad == [4]


def test_large_zip_member_is_streamed(write_file, monkeypatch):
    monkeypatch.setattr("hushlake.tables.zip_archive._MAX_BUFFERED_BYTES", 0)
    members = {"a.csv": pl.DataFrame(PEOPLE).write_csv(), "b.parquet": encode_parquet(PEOPLE)}
    assert read(write_file(encode_zip(members), "t.zip")).to_dicts() == PEOPLE * 2


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (encode_zip({}), "without data files"),
        (encode_zip({"a.csv": "id\n1\n"})[:-30], "cut short"),
        (encode_zip({"a.csv": "id\n1\n", f"{EMAIL}.pdf": "%PDF-1.7"}), "member 2 .* PDF"),
        (encode_zip({"a.zip": encode_zip({"a.csv": "id\n1\n"})}), "another ZIP"),
        (encode_zip({"a.csv": "1,2\n", "b.csv": "1,2,3,4\n"}), "neither has a header"),
        (encode_zip({"a.csv": "1\n" * 20_000_000}), "over 500 times"),
        (encode_zip({"t/_delta_log/0.json": "{}", "t/a.parquet": "PAR1"}), "Delta"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_zip_archive_is_an_error(write_file, content, expected):
    with pytest.raises(HushlakeError, match=expected) as error:
        read(write_file(content, "t.zip"))
    assert EMAIL not in str(error.value)


def test_firehose_error_records_give_their_events(write_file):
    payloads = [b'{"id": 2}\n', b'{"id": 3}{"id": 4}', b"5,kim", gzip.compress(b'{"id": 6}')]
    content = '{"id": 1}' + "\r\n".join(map(encode_error_record, payloads)) + '{"id": 7}'
    bad = []
    frame = read(write_file(content, "failed-1"), on_bad_row=lambda _, row: bad.append(row.row))
    assert frame.to_dict(as_series=False) == {"id": [1, 2, 3, 4, 6, 7]} and bad == [5]


def test_firehose_record_of_several_or_truncated_gzip_members_loses_no_event_silently(write_file):
    first, second = gzip.compress(b'{"id": 1}\n'), gzip.compress(b'{"id": 2}\n')
    content, bad = "".join(map(encode_error_record, [first + second, first[:-8]])), []
    frame = read(write_file(content, "failed-1"), on_bad_row=lambda _, row: bad.append(row.row))
    assert frame["id"].to_list() == [1, 2] and bad == [3]


AVRO_SCHEMA = create_schema(user_id="string", note="string", amount="double", blob="bytes")
ENCODERS = {
    "avro": lambda: encode_file(AVRO_SCHEMA, [row | {"blob": EMAIL.encode()} for row in PEOPLE]),
    "orc": lambda: encode_orc(pa.Table.from_pylist(PEOPLE)),
    "zip": lambda: encode_zip(
        {"a.parquet": encode_parquet(PEOPLE[:9]), "b.parquet": encode_parquet(PEOPLE[9:])}
    ),
    "firehose": lambda: "".join(encode_error_record(json.dumps(row).encode()) for row in PEOPLE).encode(),
}


@pytest.mark.parametrize("kind", ENCODERS)
def test_project_masks_and_loads_each_row_once(tmp_path, kind):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "part-0").write_bytes(ENCODERS[kind]())
    init(tmp_path, str(tmp_path / "in"), name="events", person="user_id")
    project = Project.open(tmp_path)
    assert [project.run()[0].rows for _ in range(2)] == [40, 0]
    stored = project.scan("events").collect()
    assert stored["amount"].sort().to_list() == [row["amount"] for row in PEOPLE]
    assert stored["note"].str.contains(r"^write to \S+ on day \d+$").all()
    lake = dump_directory(tmp_path / "lake")
    assert EMAIL not in lake and EMAIL.encode().hex() not in lake


@pytest.mark.parametrize("kind", ["avro", "orc", "zip"])
def test_file_commands_read_the_format(tmp_path, kind, monkeypatch):
    from hushlake.cli.main import app

    monkeypatch.chdir(tmp_path)
    (tmp_path / f"t.{kind}").write_bytes(ENCODERS[kind]())
    for arguments in (
        ["scan"],
        ["mask", "-o", "masked.parquet"],
        ["stats", "--person", "user_id", "--epsilon", "1"],
    ):
        result = CliRunner().invoke(app, [arguments[0], f"t.{kind}", *arguments[1:]], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    masked = pl.read_parquet("masked.parquet")
    assert masked.height == 40 and EMAIL not in str(masked.rows())


def test_zip_member_with_a_renamed_person_column_is_refused(tmp_path):
    path = tmp_path / "in.zip"
    path.write_bytes(encode_zip({"a.csv": pl.DataFrame(PEOPLE).write_csv()}))
    init(tmp_path, str(path), name="events", person="user_id")
    path.write_bytes(encode_zip({"a.csv": pl.DataFrame(PEOPLE).write_csv(), "b.csv": "who,amount\nu1,2\n"}))
    with pytest.raises(HushlakeError, match="lacks 'user_id'"):
        Project.open(tmp_path).run()
