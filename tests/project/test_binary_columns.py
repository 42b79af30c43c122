"""The lake stores bytes as hex, which must not hide the personal data in them from masking."""

import gzip
import json
import random
import sqlite3
import zlib
from contextlib import closing

import polars as pl
import pyarrow as pa
import pytest

from hushlake import Project
from hushlake.pii import Masker, Policy
from hushlake.pii.policy import MASK
from hushlake.tables import write
from tests.tables.test_archives import encode_orc, encode_parquet
from tests.tables.test_avro import create_schema, encode_file

EMAIL = "kim@example.org"
PERSONAL = [
    b"j@x.org",
    b"\x0a\x0f" + EMAIL.encode() + b"\x10\xff\x01",
    b"\x0a\x0b536-12-8726\x10\xff",
    b"\x08\x96\x01\x12\x104111111111111111\xe2\x01",
    b"\x0a\x0cMaria Garcia\x10\x80",
    b"\xac\xed\x00\x05t\x00\x16DE89370400440532013000",
    f"Zoë writes from {EMAIL}".encode("latin-1"),
    *(EMAIL.encode(encoding) for encoding in ("utf-16", "utf-16-be")),
    gzip.compress(EMAIL.encode()),
    zlib.compress(b"\x02\x1e" + EMAIL.encode()),
]
CLEAN = [b"", b"\x0a\x10order dispatched\xff", *(random.Random(seed).randbytes(16) for seed in range(200))]
ROWS = [{"n": index, "payload": value} for index, value in enumerate(PERSONAL + CLEAN)]
ENCODERS = {
    "parquet": encode_parquet,
    "orc": lambda rows: encode_orc(pa.Table.from_pylist(rows)),
    "avro": lambda rows: encode_file(create_schema(n="long", payload="bytes"), rows),
}


def load_rows(directory, source, columns=""):
    (directory / "key").write_text("a key that only tests use")
    (directory / "hushlake.toml").write_text(
        f'version = 1\nkey = "file:key"\n[tables.events]\nsource = "{source}"\n{columns}\n'
    )
    project = Project.open(directory)
    project.run()
    return project.scan("events").collect().sort("n")


@pytest.mark.parametrize("kind", [*ENCODERS, "sqlite"])
def test_personal_data_in_bytes_is_redacted_and_other_bytes_are_kept(tmp_path, kind):
    source, action = tmp_path / "events", ""
    if kind == "sqlite":
        with closing(sqlite3.connect(source)) as database, database:
            database.execute("CREATE TABLE events (n INTEGER, payload BLOB)")
            database.executemany("INSERT INTO events VALUES (:n, :payload)", ROWS)
        source, action = f"sqlite:///{source}", ', action = "spans"'
    else:
        source.write_bytes(ENCODERS[kind](ROWS))
    stored = load_rows(tmp_path, source, f'columns.payload = {{ type = "text"{action} }}')
    assert stored["payload"].fill_null("").to_list() == [MASK] * len(PERSONAL) + [v.hex() for v in CLEAN]


@pytest.mark.parametrize("columns", ["", 'columns.owner = { type = "text" }'])
def test_nested_bytes_are_masked(tmp_path, columns):
    owner = {"surname": b"Long", "parts": [b"ok", PERSONAL[1], b"\xff\x00"]}
    (tmp_path / "t").write_bytes(encode_parquet([{"n": 0, "owner": owner}, {"n": 1, "owner": None}]))
    first, second = load_rows(tmp_path, "t", columns)["owner"]
    assert json.loads(first) == {"surname": MASK, "parts": ["ok", MASK, "ff00"]} and second is None


@pytest.mark.parametrize("template", ["{}", "0x{}", "\\x{}", '["{0}","00112233445566","{0}"]'])
def test_masker_redacts_hex_with_personal_data(template):
    cells = [template.format(value.hex()) for value in PERSONAL + CLEAN]
    masked = Masker(Policy())(pl.DataFrame({"payload": cells}))["payload"].to_list()
    assert not any(value.hex() in cell for value, cell in zip(PERSONAL, masked, strict=False))
    assert masked[len(PERSONAL) :] == cells[len(PERSONAL) :]


def test_masker_finds_compressed_and_utf16_bytes():
    frame = pl.DataFrame({"payload": [*PERSONAL, None]})
    assert (Masker(Policy())(frame)["payload"] != frame["payload"]).to_list() == [True] * len(PERSONAL) + [
        None
    ]


def test_nested_bytes_are_written_as_json_lines(tmp_path):
    write(pl.DataFrame({"parts": [[b"ok", b"\xff"]]}), tmp_path / "t.jsonl")
    assert json.loads(json.loads((tmp_path / "t.jsonl").read_text())["parts"]) == ["ok", "ff"]
