"""Avro files. fastavro writes them, and is the reference for their values."""

import io
import json
import random
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import fastavro
import numpy as np
import polars as pl
import pytest

from hushlake import HushlakeError, read
from hushlake.tables import ReadOptions, list_files, read_batches
from hushlake.tables.avro.columns import decode_ranges
from hushlake.tables.avro.schema import AvroSchema


def create_schema(name="Event", **types):
    fields = [{"name": field, "type": field_type} for field, field_type in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def encode_file(schema, records, **options):
    buffer = io.BytesIO()
    fastavro.writer(buffer, schema, records, **options)
    return buffer.getvalue()


def encode_value(schema, value):
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, schema, value)
    return buffer.getvalue()


def decode_values(schema, values):
    ends = np.cumsum([len(value) for value in values])
    data, starts = np.frombuffer(b"".join(values), np.uint8), np.concatenate([[0], ends[:-1]])
    return decode_ranges(AvroSchema(json.dumps(schema)), data, starts, ends, np.arange(len(values)))


def annotate(base_type, logical_type, **attributes):
    return {"type": base_type, "logicalType": logical_type, **attributes}


INSTANT = datetime(1969, 7, 20, 20, 17, 40, 123000, UTC)
SCALARS = [
    ("string", "01234"),
    ("long", -(2**63)),
    ("double", -1.5e300),
    ("float", 0.25),
    ("boolean", True),
    ("bytes", b"\xff\x00"),
    ({"type": "enum", "name": "Brand", "symbols": ["VISA", "AMEX"]}, "AMEX"),
    (annotate("int", "date"), date(1, 1, 1)),
    (annotate("int", "time-millis"), time(23, 59, 59, 999000)),
    (annotate("long", "time-micros"), time(0, 0, 0, 1)),
    (annotate("long", "timestamp-millis"), INSTANT),
    (annotate("long", "timestamp-micros"), INSTANT),
    (annotate("long", "timestamp-micros"), datetime(9999, 12, 31, tzinfo=UTC)),
    (annotate("bytes", "decimal", precision=9, scale=2), Decimal("-1.29")),
    (annotate("bytes", "decimal", precision=64, scale=2), Decimal("1.28")),
    (annotate("fixed", "decimal", name="Wide", size=16, precision=38, scale=4), Decimal(f"-{'9' * 34}.0001")),
    (annotate("long", "unknown"), 7),
]


def test_scalar_types_keep_their_values(write_file):
    schema = create_schema(**{f"c{index}": ["null", kind] for index, (kind, _) in enumerate(SCALARS)})
    record = {f"c{index}": value for index, (_, value) in enumerate(SCALARS)}
    records = [record, dict.fromkeys(record), record]
    assert read(write_file(encode_file(schema, records), "part-0")).to_dicts() == records


def test_local_timestamp_is_in_the_given_timezone(write_file):
    schema = create_schema(at=annotate("long", "local-timestamp-millis"))
    path = write_file(encode_file(schema, [{"at": datetime(2024, 1, 31, 9)}]), "t.avro")
    assert read(path, timezone="Europe/Paris").item() == datetime(2024, 1, 31, 8, tzinfo=UTC)


def test_uuid_and_wide_decimal_are_text(write_file):
    schema = create_schema(
        id=annotate("fixed", "uuid", name="Id", size=16),
        big=annotate("bytes", "decimal", precision=50, scale=1),
    )
    content = encode_file(schema, [{"id": UUID(int=5).bytes, "big": Decimal(f"{'7' * 45}.5")}])
    assert read(write_file(content, "t.avro")).row(0) == (str(UUID(int=5)), f"{'7' * 45}.5")


def test_nested_records_lists_maps_and_unions(write_file):
    address = create_schema("geo.Address", city="string", lines={"type": "array", "items": "string"})
    schema = create_schema(
        home=address,
        work=["null", "geo.Address"],
        tags={"type": "map", "values": "long"},
        number=["null", "int", "double"],
        code=["long", "string"],
    )
    home = {"city": "Oslo", "lines": ["a", "b"]}
    records = [
        {"home": home, "work": None, "tags": {"kim@example.org": 1}, "number": 1, "code": 5},
        {"home": home, "work": {"city": "Bonn", "lines": []}, "tags": {}, "number": 2.5, "code": "x"},
    ]
    assert read(write_file(encode_file(schema, records), "t.avro")).to_dicts() == [
        records[0] | {"tags": '{"kim@example.org":1}', "code": "5"},
        records[1] | {"tags": "{}"},
    ]


def test_recursive_type_and_union_of_records(write_file):
    schema = [
        create_schema("Chain", id="int", next=["null", "Chain"]),
        create_schema("Leaf", id="long", n="int"),
    ]
    records = [("Chain", {"id": 1, "next": {"id": 2, "next": None}}), ("Leaf", {"id": 3, "n": 4})]
    assert read(write_file(encode_file(schema, records), "t.avro")).to_dicts() == [
        {"id": 1, "next": {"id": 2, "next": None}, "n": None},
        {"id": 3, "next": None, "n": 4},
    ]


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz", "zstandard"])
def test_codecs_and_blocks(write_file, codec):
    records = [{"id": number} for number in range(3000)]
    content = encode_file(create_schema(id="long"), records, codec=codec, sync_interval=100)
    assert read(write_file(content, "t.avro")).to_dicts() == records


def test_snappy_file_written_by_polars(tmp_path):
    frame = pl.DataFrame({"id": range(500), "zip": ["70174"] * 500})
    frame.write_avro(tmp_path / "t.avro.snappy", "snappy", name="Row")
    assert read(tmp_path / "t.avro.snappy").equals(frame)


def test_large_file_is_read_in_batches(write_file, monkeypatch):
    monkeypatch.setattr("hushlake.tables.avro.reader._BATCH_BYTES", 1000)
    content = encode_file(create_schema(id="long"), [{"id": n} for n in range(1, 3001)], sync_interval=100)
    batches = list(read_batches(list_files(write_file(content, "t.avro"))[0], ReadOptions()))
    assert len(batches) > 4 and all(batch.rows.to_list() == batch.frame["id"].to_list() for batch in batches)
    assert sum(batch.frame.height for batch in batches) == 3000


def test_file_without_rows_has_its_columns(write_file):
    schema = create_schema(id="long", note=["null", "string"])
    assert read(write_file(encode_file(schema, []), "t.avro")).columns == ["id", "note"]


def test_invalid_value_is_a_bad_row(write_file):
    schema = create_schema(
        at=annotate("long", "timestamp-micros"), names={"type": "array", "items": "string"}
    )
    rows = [(0, "ok"), (2**62, "ok"), (0, "XX"), (0, "ok")]
    content = encode_file(
        schema, [{"at": at, "names": ["a", name]} for at, name in rows], sync_marker=b"s" * 16
    )
    bad = []
    frame = read(
        write_file(content.replace(b"XX", b"\xff\xfe"), "t"), on_bad_row=lambda _, row: bad.append(row)
    )
    assert frame.height == 2
    assert [(row.row, row.reason) for row in bad] == [
        (2, "a date or time is out of range"),
        (3, "a string is not UTF-8"),
    ]


def test_truncated_file_is_an_error(write_file):
    content = encode_file(create_schema(id="long"), [{"id": 1}], codec="deflate")
    for size in (3, 20, len(content) - 18, len(content) - 1):
        with pytest.raises(HushlakeError, match="cut short"):
            read(write_file(content[:size], "t.avro"))


def generate_type(rng, depth=0):
    """Return a random Avro type, and a function that draws one of its values."""
    scalars = [
        ("long", lambda: rng.randint(-(2**63), 2**63 - 1) >> rng.randrange(64)),
        ("string", lambda: "".join(rng.choices('a"\\\n}é𝄞', k=rng.randrange(4)))),
        ("double", lambda: rng.uniform(-9, 9)),
        ("boolean", lambda: rng.random() < 0.5),
    ]
    kind = rng.randrange(6) if depth < 4 else 0
    if kind < 2:
        return rng.choice(scalars)
    (inner, draw), (other, draw_other) = generate_type(rng, depth + 1), rng.choice(scalars)
    if kind == 2:
        return {"type": "array", "items": inner}, lambda: [draw() for _ in range(rng.randrange(3))]
    if kind == 3:
        return {"type": "map", "values": inner}, lambda: {f'k"{n}': draw() for n in range(rng.randrange(3))}
    record = create_schema(f"R{rng.getrandbits(40)}", a=inner, b=["null", other])
    if kind == 4:
        return record, lambda: {"a": draw(), "b": rng.choice([None, draw_other()])}
    return ["null", other, record], lambda: rng.choice([None, draw_other(), {"a": draw(), "b": None}])


@pytest.mark.parametrize("seed", range(25))
def test_random_and_mutated_values_decode_as_in_fastavro(seed):
    rng = random.Random(seed)
    inner, draw = generate_type(rng)
    schema = create_schema(value=create_schema("Wrapper", inner=inner))
    values = [encode_value(schema, {"value": {"inner": draw()}}) for _ in range(30)]
    mutated = [value[:-1] for value in values] + [value + b"\0" for value in values]
    batch = decode_values(schema, values + mutated)
    expected = [fastavro.schemaless_reader(io.BytesIO(value), schema)["value"] for value in values]
    assert list(map(json.loads, batch.frame["value"])) == expected
    assert [bad.row for bad in batch.bad] == list(range(30, 90))
    noise = decode_values(schema, [rng.randbytes(rng.randrange(1, 12)) for _ in range(500)])
    assert len(noise.bad) + noise.frame.height == 500


def test_array_block_with_a_byte_size_and_endless_array_of_nulls():
    schema = create_schema(a={"type": "array", "items": "int"}, b={"type": "array", "items": "null"})
    sized_block = bytes([3, 4, 2, 4, 2, 6, 0])
    batch = decode_values(schema, [sized_block + b"\0", b"\0" + encode_value("long", 2**60) + b"\0"])
    assert batch.frame.rows() == [("[1,2,3]", "[]")] and [bad.row for bad in batch.bad] == [1]
