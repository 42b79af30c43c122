"""CSV variants give the same result as the clean file, and no row is silently lost or merged."""

import csv
import datetime as dt
import gzip
import io
import unicodedata

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushlake import HushlakeError
from hushlake.tables import ReadOptions, detect_read_options, list_files, read, read_batches, streams
from hushlake.tables.csv import reader as csv_reader

CLEAN = """id,name,zip,amount,day
1,"Gonçalves, Luís",01234,1234.5,2024-01-31
2,Leonie Köhler,70174,2.25,2024-02-01
3,François,00501,-3,2024-02-02
"""
EXPECTED = {
    "id": [1, 2, 3],
    "name": ["Gonçalves, Luís", "Leonie Köhler", "François"],
    "zip": ["01234", "70174", "00501"],
    "amount": [1234.5, 2.25, -3],
    "day": [dt.date(2024, 1, 31), dt.date(2024, 2, 1), dt.date(2024, 2, 2)],
}


def rewrite_csv(**dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(csv.reader(io.StringIO(CLEAN)))
    return out.getvalue()


SEMICOLONS = rewrite_csv(delimiter=";")
VARIANTS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": rewrite_csv(delimiter="\t"),
    "pipes": rewrite_csv(delimiter="|"),
    "quoted": rewrite_csv(quoting=csv.QUOTE_ALL),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "blank rows": "\n\n" + CLEAN.replace("\n2", "\n\n  \n,,,,\n2") + ",,,,\n\n",
    "title": "Payments of Jane Doe\n\n" + CLEAN,
    "padded title": "Payments of Jane Doe,,,,\n" + CLEAN,
    "title with commas": "Payments, by day\r\n" + SEMICOLONS,
    "export details": "Exported by,Jane Doe\nDate,2024-03-01\n\n" + CLEAN,
    "title in three cells": "Report,Q1,Jane Doe\n" + CLEAN,
    "group names": "Who,Who,Who,What,What\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": CLEAN.replace("\n", ",\n").replace("day,", "day"),
    "spaces": rewrite_csv(delimiter=";").replace(";", ", ").replace("Gonçalves, Luís", '"Gonçalves, Luís"'),
    "decimal commas": SEMICOLONS.replace("1234.5", "1.234,5").replace("2.25", "2,25"),
    "currency": SEMICOLONS.replace("1234.5", "$1,234.50").replace("2.25", "$2.25").replace(";-3", ";($3.00)"),
    "joined files": CLEAN.replace("\n3", "\nid,name,zip,amount,day\n3"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "gzip": gzip.compress(CLEAN.encode()),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
}


def read_raw_rows(path, **options):
    batches = list(read_batches(list_files(path)[0], ReadOptions(**options), batch_rows=3))
    rows = {
        row: cells for batch in batches for row, cells in zip(batch.rows, batch.frame.rows(), strict=True)
    }
    return rows, {bad.row: bad.reason for batch in batches for bad in batch.bad}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("small_bytes", [0, csv_reader.SMALL_BYTES])
def test_variants_match_clean_file(write_file, variant, small_bytes, monkeypatch):
    monkeypatch.setattr(csv_reader, "SMALL_BYTES", small_bytes)
    path = write_file(VARIANTS[variant])
    assert read(path).to_dict(as_series=False) == EXPECTED
    assert list(read_raw_rows(path)[0]) == [1, 2, 3]
    assert (
        read(path, detect_read_options(list_files(path)[0], ReadOptions())).to_dict(as_series=False)
        == EXPECTED
    )


@pytest.mark.parametrize(
    "text",
    [
        "Alice Smith,London\nBob Jones,Paris\n",
        "alice,smith\nbob,jones\n",
        "john_smith,admin\nmary_jones,staff\n",
        "Alice Smith,Customer\nBob Jones,Employee\n",
        "Alice,Smith,ID\nBob,Jones,TX\n",
        "Alice Smith,Kansas City\nBob Jones,Paris\n",
        "a@example.com\nb@example.com\n",
        "Alice,4111111111111111\nBob,5555555555554444\n",
        "Alice,2024-01-01\nBob,2024-01-02\n",
        "Alice,unknown\nBob,3\nEve,4\n",
        "Alice,NA\nBob,3\nEve,4\n",
        "Alice,a@example.com,unknown\nBob,b@example.com,3\nEve,e@example.com,4\n",
        "Alice,,,\nBob,Jones,3,4\nEve,Adams,4,5\n",
        "Alice Smith\nBob Jones\n",
        "Alice Smith,London\n",
        "Alice Smith,phone\nBob Jones,chat\nEve Adams,letter\n",
        "dob,declined\nssn,refused\ncvv,absent\n",
        "1;2,5\n3;4,5\n",
    ],
)
@pytest.mark.parametrize("title", ["", "Customers of Jane Doe\n\n"])
def test_data_never_becomes_column_names(write_file, text, title):
    frame = read(write_file(title + text))
    assert frame.columns == [f"c{index}" for index in range(frame.width)]
    assert frame.height == text.count("\n") + bool(title and frame.width == 1)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("name,city\nAlice,London\n", ["name", "city"]),
        ("First Name,Spirit Animal\nAlice,Owl\n", ["First Name", "Spirit Animal"]),
        ("note\nCall Bob, then Eve\nHello, you\nThanks, Al\n", ["note"]),
        ("amount\n1,5\n2,25\n", ["amount"]),
        ("Report\n\nwho,spent\nAlice,3\n", ["who", "spent"]),
        ("Exported by,Jane Doe\n\nwho,spent\nAlice,3\nBob,4\n", ["who", "spent"]),
        ("CustomerId,FirstName\n", ["CustomerId", "FirstName"]),
        ("country,2020,2021\nPeru,1,2\n", ["country", "2020", "2021"]),
        (",spent\n0,3\n1,4\n", ["c0", "spent"]),
        ("c0,c1\nAlice,London\n", ["c0", "c1"]),
        ("k,ssn\nfoo,declined\nbar,refused\nbaz,536-90-4399\n", ["k", "ssn"]),
        ("who,why,D.O.B.\nfoo,late,declined\nbar,lost,refused\n", ["who", "why", "D.O.B."]),
        ("k,Phone\nfoo,declined\nbar,refused\nbaz,2025550187\n", ["k", "Phone"]),
        ("a,b\nfoo,bar\n", ["a", "b"]),
        ("id,ID,id,,id_2,c3\n1,2,3,4,5,6\n", ["id", "ID_3", "id_4", "c3_2", "id_2", "c3"]),
        ('"Time\nspent", paid \n1,2\n', ["Time spent", "paid"]),
    ],
)
def test_header_detection(write_file, text, names):
    assert read(write_file(text)).columns == names


def test_header_option_overrides_detection(write_file):
    assert read(write_file("Foo,Bar\nBaz,Qux\n"), header=True).columns == ["Foo", "Bar"]
    assert read(write_file("name,n\nAlice,1\n"), header=False).rows() == [("name", "n"), ("Alice", "1")]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("9,secret", "2 cells where the table has 3"),
        ("9,secret,x,y", "4 cells where the table has 3"),
        ('9,"secret,x', "quote is opened"),
        ('9,x,"secret', "quote is opened"),
        ("9,secret\udcff,x", "encoding"),
    ],
)
@pytest.mark.parametrize("before", [0, 1, 9000])
@pytest.mark.parametrize("after", ['2,"b",c\n', "2,b,c\n"])
def test_bad_row_does_not_affect_other_rows(write_file, line, reason, before, after):
    text = "id,name,note\n" + "1,a,bbbbb\n" * before + line + "\n" + after * 4
    path = write_file(text.encode("utf-8", "surrogateescape"))
    bad_rows = []
    frame = read(path, encoding="utf-8", on_bad_row=lambda file, bad: bad_rows.append(bad))
    assert frame["id"].to_list() == [1] * before + [2] * 4
    assert [bad.row for bad in bad_rows] == [before + 1]
    with pytest.raises(
        HushlakeError, match=rf"row {before + 1:,} of table.csv: .*{reason}.*line {before + 2:,}"
    ) as error:
        read(path, encoding="utf-8")
    assert "secret" not in str(error.value)


CELL = st.text('ab,"\n\r;é', max_size=5)


@given(st.lists(st.lists(CELL, min_size=2, max_size=4), max_size=12), st.sampled_from([7, 40, 1 << 20]))
def test_matches_csv_module_at_any_block_size(tmp_path_factory, rows, block):
    rows = [["1", "2", "3"]] * 70 + [row for row in rows if any(row)]
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["x", "y", "z"], *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_reader, "BLOCK_BYTES", block)
        patch.setattr(csv_reader, "HEAD_BYTES", 1)
        patch.setattr(csv_reader, "SMALL_BYTES", 16)
        patch.setattr("hushlake.tables.batch_reader.HEAD_BYTES", 8)
        valid_rows, bad = read_raw_rows(path, separator=",", encoding="utf-8")
    assert valid_rows == {
        n: tuple(cell or None for cell in row) for n, row in enumerate(rows, 1) if len(row) == 3
    }
    assert list(bad) == [n for n, row in enumerate(rows, 1) if len(row) != 3]


@given(st.binary(max_size=60) | st.text('a1,;"\n\r \t\0{}[]:', max_size=60).map(str.encode))
def test_arbitrary_bytes_parse_or_raise(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("fuzz") / "t"
    path.write_bytes(data)
    try:
        assert read(path, on_bad_row=lambda *_: None).width
    except HushlakeError as error:
        assert str(error).rstrip(")").endswith(".")


def test_unterminated_last_line_width_is_checked(write_file):
    assert list(read_raw_rows(write_file("id,n\n1,2\n3,4\n5,6\n7,8,"))[1]) == [4]


def test_embedded_quotes_are_preserved(write_file):
    frame = read(write_file('id\ttitle\n1\t5" nail\n2\t"Weird Al" Yankovic\n3\t7" single\n'))
    assert frame["title"].to_list() == ['5" nail', '"Weird Al" Yankovic', '7" single']


def test_long_cells(write_file):
    text = "word, " * 600_000 + "\nend"
    assert read(write_file(f'id,note\n1,x\n2,"{text}"\n3,"{text}"'))["note"].to_list() == ["x", text, text]


def test_limits(write_file, monkeypatch):
    with pytest.raises(HushlakeError, match="20,000 columns"):
        read(write_file("1," * 30_000))
    monkeypatch.setattr(csv_reader, "MAX_ROW_BYTES", 1000)
    monkeypatch.setattr("hushlake.tables.csv.records.MAX_ROW_BYTES", 1000)
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES", 1000)
    with pytest.raises(HushlakeError, match="longer than"):
        read(write_file("id,note\n" + "1,a\n" * 100 + "2," + "x" * 1_000_000))
    valid_rows, bad = read_raw_rows(write_file('id,note\n1,"open\n' + "2,abcdefgh\n" * 30_000))
    assert (len(valid_rows), list(bad)) == (30_000, [1])


@pytest.mark.parametrize("rows_before", [0, streams.HEAD_BYTES // 4])
@pytest.mark.parametrize(("encoding", "name"), [("cp1252", "Peña"), ("cp1250", "Peńa"), ("cp932", "山田")])
def test_legacy_encoding_must_be_explicit(write_file, rows_before, encoding, name):
    path = write_file(("id,name\n" + "1,Smith\n" * rows_before + f"2,{name}\n").encode(encoding))
    with pytest.raises(HushlakeError, match=r"not utf-8 text.*--encoding"):
        read(path, on_bad_row=lambda *_: None)
    assert read(path, encoding=encoding)["name"][-1] == name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_truncated_character_rejects_only_last_row(write_file, encoding):
    valid_rows, bad = read_raw_rows(write_file("id,name\n1,Ann\n2,Zoë".encode(encoding)[:-1]))
    assert (valid_rows, list(bad)) == ({1: ("1", "Ann")}, [2])


def test_row_numbers_are_stable_after_append(write_file):
    path = write_file("id,name\n1,a\n\n2\n3,c")
    listed, before = list_files(path)[0], read_raw_rows(path)
    write_file("id,name\n1,a\n\n2\n3,c\n4,d\n")
    (batch,) = read_batches(listed, ReadOptions())
    assert (batch.rows.to_list(), batch.open_ended) == ([1, 3], True)
    assert read_raw_rows(path) == (before[0] | {4: ("4", "d")}, before[1])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", 'id,note,n\n1,a,1\n2,"Zoë, ""hi""\nand, so, on\n\nend",2\r\n3,é,3\n'),
        ("t.jsonl", '{"id": 1}\n{"id": 2, "note": "Zoë}{", "in": [{"a": 1}]}\r\n{"id": 3}\n'),
        ("t.jsonl", '{"id": 1}{"id": 2, "note": "Zoë}{"}{"id": 3}'),
    ],
)
def test_truncated_file_differs_only_in_last_row(write_file, name, text):
    data = text.encode()
    complete_rows = read_raw_rows(write_file(data, name))[0]
    for length in range(16, len(data)):
        if data[:length].endswith(b"so, on\n"):
            continue  # This is also a finished file, with an unclosed quote above a good row.
        valid_rows, bad = read_raw_rows(write_file(data[:length], name))
        *complete_row_numbers, last = sorted([*valid_rows, *bad])
        assert [*complete_row_numbers, last] == list(range(1, last + 1))
        assert last <= 3
        assert all(
            valid_rows[row] == complete_rows[row][: len(valid_rows[row])] for row in complete_row_numbers
        ), length


def test_totals_and_units_are_not_data(write_file):
    with pytest.raises(HushlakeError, match=r"row 1 .* units"):
        read(write_file(CLEAN.replace("day\n", "day\n,,,EUR,\n")))
    with pytest.raises(HushlakeError, match=r"row 4 .* totals"):
        read(write_file(CLEAN + "Total,,,1233.75,\n"))


def test_regex_like_column_names(write_file):
    frame = read(write_file("^a$,*,^b$\n 1,x ,31/01/2024\nNA,y,01/02/2024\n"))
    assert frame.schema == {"^a$": pl.Int64, "*": pl.String, "^b$": pl.Date}


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"", "t.csv", "is empty"),
        (gzip.compress(CLEAN.encode())[:-12], "t.csv.gz", "cut short"),
        (b"\xd0\xcf\x11\xe0 old", "t.xls", "not supported"),
        (b"PAR1 and no more", "t.parquet", "not Parquet"),
        (b"PK\x03\x04 and no more", "t.xlsx", "not an xlsx"),
    ],
)
def test_bad_files(write_file, content, name, message):
    with pytest.raises(HushlakeError, match=message):
        read(write_file(content, name))


def test_public_files(public_data):
    short, long = (read(public_data / "visits" / name) for name in ("week_data.csv", "week_data_seconds.csv"))
    assert short.equals(long)
    assert short.row(0) == (580, dt.time(9, 27), 29, 17, 1)
    assert read(public_data / "tables" / "chinook_invoice.csv")["BillingPostalCode"][1] == "0171"
    assert read(public_data / "tables" / "penguins_raw.csv")["Body Mass (g)"].null_count() == 2
