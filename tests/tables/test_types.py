"""Type inference preserves each cell's value, and declared types report the rows that fail conversion."""

import datetime as dt
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushlake import HushlakeError
from hushlake.tables import ColumnType, ReadOptions, apply_types, infer_types, read
from hushlake.tables.types import inference
from hushlake.tables.types.parsing import build_parser, parse_column


def create_utc_time(*parts):
    return dt.datetime(*parts, tzinfo=dt.UTC)


def infer_and_convert(cells, **options):
    frame, settings = pl.DataFrame({"v": cells}), ReadOptions(**options)
    typed, reasons = apply_types(frame, infer_types(frame, settings), settings.timezone)
    assert reasons.count() == 0
    return typed["v"].to_list()


def convert_cells(cells, *column_type, zone="UTC"):
    typed, reasons = apply_types(pl.DataFrame({"v": cells}), {"v": ColumnType(*column_type)}, zone)
    assert typed["v"].filter(reasons.is_not_null()).count() == 0
    return ["bad" if reason else value for value, reason in zip(typed["v"], reasons, strict=True)]


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12"],
        ["12"] * 500 + ["007"],
        ["12"] * 500 + ["twelve"],
        ["+15551234567", "+442071838750"],
        ["4111111111111111", "378282246310005"],
        ["4111 1111 1111 1111"],
        ["12345678901234567890123", "1.5"],
        ["555 123 456", "555 987 654"],
        ["192.168.100.200", "172.168.100.201"],
        ["1.2.10", "1.3.11"],
        ["12E345", "13E100"],
        ["$5", "€6"],
        ["5%", "6%"],
        ["1.5", "inf"],
        ["NA", "None", "none", "FR"],
        ["NA", "NA"],
        ["13/01/2024", "01/13/2024"],
        ["2024-01-31", "2024-02-30"],
        ["123-45-6789", "555-12-2024"],
        ["9:30", "25:00"],
        ["Yes", "No"],
    ],
    ids=lambda cells: cells[-1],
)
def test_non_numeric_columns_stay_text(cells):
    assert infer_and_convert(cells) == cells


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "NA", "-2", "n/a", None, "#DIV/0!"], [1, None, -2, None, None, None]),
        (["NA"] * 50 + ["1.5"], [None] * 50 + [1.5]),
        (["1.234", "1.5"], [1.234, 1.5]),
        (["1.234", "0.125"], [1.234, 0.125]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
        (["1,234", "1,234,567", "5"], [1234, 1234567, 5]),
        (["1\u00a0234,5 €", "−2 €"], [1234.5, -2]),
        (["1'234.50", "12,34,567.5"], [1234.5, 1234567.5]),
        (["1e3", "2.5E-01"], [1000, 0.25]),
        (["0.30000000000000004", "+1.5"], [0.30000000000000004, 1.5]),
        (["１２．５", "3"], [12.5, 3]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (
            ["9:30AM", "9:30:00 PM", "12:05 a.m.", "17:45", "5pm"],
            [dt.time(*t) for t in [(9, 30), (21, 30), (0, 5), (17, 45), (17,)]],
        ),
        (["03/04/2024", "13/04/2024"], [dt.date(2024, 4, 3), dt.date(2024, 4, 13)]),
        (["3/4/24", "4/13/99"], [dt.date(2024, 3, 4), dt.date(1999, 4, 13)]),
        (
            ["2024/1/31", "31 Jan 2024", "January 31st, 2024", "31-JAN-24", "Wed, 31 Jan 2024"],
            [dt.date(2024, 1, 31)] * 5,
        ),
        (
            ["2024-01-31", "2024-01-31T09:30"],
            [create_utc_time(2024, 1, 31), create_utc_time(2024, 1, 31, 9, 30)],
        ),
        (
            ["1/31/2024 9:30 PM", "2/1/2024 12:00:01 AM"],
            [create_utc_time(2024, 1, 31, 21, 30), create_utc_time(2024, 2, 1, 0, 0, 1)],
        ),
        (
            [
                "2024-01-31T10:30:00+01:00",
                "2024-01-31 09:30:00 UTC",
                "20240131T093000Z",
                "31/Jan/2024:04:30:00 -0500",
            ],
            [create_utc_time(2024, 1, 31, 9, 30)] * 4,
        ),
        (["2024-01-31 09:30:00.123456789"], [create_utc_time(2024, 1, 31, 9, 30, 0, 123456)]),
    ],
    ids=lambda cells: str(cells[-1]),
)
def test_inferred_values(cells, values):
    assert infer_and_convert(cells) == values


@pytest.mark.parametrize(
    ("cell", "setting", "expected_by_option"),
    [
        ("03/04/2024", "date_order", {"dmy": dt.date(2024, 4, 3), "mdy": dt.date(2024, 3, 4)}),
        ("1.234", "decimal", {".": 1.234, ",": 1234}),
        ("$1,234", "decimal", {".": 1234, ",": 1.234}),
    ],
)
def test_ambiguity_names_the_setting(write_file, cell, setting, expected_by_option):
    path = write_file(f"id;paid\n1;{cell}\n")
    for types in (None, {"paid": "date" if setting == "date_order" else "float"}):
        with pytest.raises(
            HushlakeError, match=f"'paid' is ambiguous.*--{setting.replace('_', '-')}.*{setting}="
        ) as error:
            read(path, types=types)
        assert cell not in str(error.value)
    assert {
        choice: read(path, **{setting: choice})["paid"][0] for choice in expected_by_option
    } == expected_by_option
    assert read(path, columns=["id"]).rows() == [(1,)]
    assert read(path, types={"paid": "text"})["paid"][0] == cell


def test_other_columns_resolve_ambiguity(write_file):
    path = write_file("a;b;c;d\n1.234;2,5;03/04/2024;31/01/2024\n")
    assert read(path, columns=["c", "a"]).rows() == [(dt.date(2024, 4, 3), 1234)]


def test_dst_transition_uses_earlier_offset():
    cells = ["2024-03-31 02:30:00", "2024-10-27 02:30:00", "2024-07-01 12:00:00"]
    expected = [
        create_utc_time(2024, 3, 31, 1, 30),
        create_utc_time(2024, 10, 27, 0, 30),
        create_utc_time(2024, 7, 1, 10),
    ]
    assert infer_and_convert(cells, timezone="Europe/Paris") == expected
    assert infer_and_convert([*cells, "2024-07-01 12:00Z"], timezone="Europe/Paris") == [
        *expected,
        create_utc_time(2024, 7, 1, 12),
    ]
    assert (
        convert_cells([dt.datetime.fromisoformat(cell) for cell in cells], "timestamp", zone="Europe/Paris")
        == expected
    )


@pytest.mark.parametrize(
    ("cells", "column_type", "values"),
    [
        (
            ["007", "12.0", "1.5", "9223372036854775808", "4.1E+15", "1.000", "NA", None],
            ["int"],
            [7, 12, *["bad"] * 4, None, None],
        ),
        ([1.0, 1.5, 1e30, float("nan")], ["int"], [1, "bad", "bad", None]),
        ([Decimal("1.00"), Decimal("1.50")], ["int"], [1, "bad"]),
        (["1.5", "1,5", "1,234", "inf", "1e999"], ["float"], [1.5, *["bad"] * 4]),
        (["1,5", "1.234", "1.5"], ["float", "decimal_comma"], [1.5, 1234, "bad"]),
        ([1.234, float("inf")], ["float", "decimal_comma"], [1.234, "bad"]),
        ([True], ["int"], ["bad"]),
        ([0, 1, 2], ["bool"], [False, True, "bad"]),
        (
            [4111111111111111.0, 1e22, 1e-7, 2.5],
            ["text"],
            ["4111111111111111", "1" + "0" * 22, "0.0000001", "2.5"],
        ),
        ([2**63 - 1], ["text"], ["9223372036854775807"]),
        ([{"a": [1]}, None], ["text"], ['{"a":[1]}', None]),
        ([[1]], ["int"], ["bad"]),
        ([None], ["timestamp"], [None]),
        (["03/04/2024", "13/04/2024", "2024-01-01 10:00"], ["date"], ["bad", dt.date(2024, 4, 13), "bad"]),
        (["0000-01-01 00:00:00", "2024-01-01 00:00:00"], ["timestamp"], ["bad", create_utc_time(2024, 1, 1)]),
        ([dt.date(2024, 1, 2)], ["timestamp"], [create_utc_time(2024, 1, 2)]),
        (
            [1704067200123, 10**18],
            ["timestamp", "epoch_ms"],
            [create_utc_time(2024, 1, 1, 0, 0, 0, 123000), "bad"],
        ),
        (["45292.5", "x"], ["timestamp", "serial"], [create_utc_time(2024, 1, 1, 12), "bad"]),
        ([1704067200], ["timestamp"], ["bad"]),
    ],
)
def test_declared_types(cells, column_type, values):
    assert convert_cells(cells, *column_type) == values


def test_declared_type_mismatch_is_bad_row(write_file):
    path, bad_rows = write_file("id,at\n1,1704067200\nsecret,1704067201\n"), []
    with pytest.raises(HushlakeError, match=r"row 2 .*'id' is not a whole number"):
        read(path, types={"id": "int"})
    frame = read(
        path, types={"id": "int", "at": "timestamp"}, on_bad_row=lambda file, bad: bad_rows.append(bad)
    )
    assert frame.rows() == [(1, create_utc_time(2024, 1, 1))]
    assert [bad.row for bad in bad_rows] == [2]
    assert "secret" not in bad_rows[0].reason


PATTERNS_BY_TYPE = {
    ColumnType("int"): r"[-+ ]?[0-9]{0,20}(\.0?)?",
    ColumnType("float"): r"[-+]?[0-9]{0,4}[.,]?[0-9]{0,3}(e-?[0-9]{1,3})?",
    ColumnType("float", "decimal_comma"): r"-?[0-9]{0,4}[.,]?[0-9]{0,3}(,5)?",
    ColumnType("time"): r"[0-2]?[0-9]:[056][09]?(:[056]0)?( ?[AP]M)?",
    ColumnType("date", "dmy"): r"[0-3]?[0-9]/[01]?[0-3]/(20)?24|2024-0[0-2]-[0-3]0",
    ColumnType(
        "timestamp", "mdy"
    ): r"(0?[12]/[0-3]1/(20)?24|2024-0[12]-31) [0-2]?[0-4]:[056]0(:[056]0)?( PM|Z|\+01)?",
}


@pytest.mark.parametrize("column_type", PATTERNS_BY_TYPE, ids=str)
@given(data=st.data())
def test_fast_path_matches_full_parser(column_type, data):
    cells = data.draw(
        st.lists(st.from_regex(PATTERNS_BY_TYPE[column_type], fullmatch=True), min_size=1, max_size=8)
    )
    full = pl.DataFrame({"text": cells}).select(build_parser(column_type, "Asia/Tokyo")).to_series()
    assert parse_column(pl.Series(cells), column_type, "Asia/Tokyo")[0].to_list() == full.to_list()


@pytest.mark.parametrize(
    "invalid_options",
    [{"timezone": "Paris"}, {"encoding": "rot13"}, {"separator": ";;"}, {"decimal": "x"}, {"sep": ","}],
)
def test_invalid_options_are_rejected(write_file, invalid_options):
    with pytest.raises(HushlakeError):
        read(write_file("id\n1\n"), **invalid_options)


@given(st.lists(st.from_regex(r"-?[0-9]{1,5}(\.[0-9]{1,4})?", fullmatch=True), min_size=1, max_size=4))
def test_decimal_fast_path_preserves_candidates(cells):
    def list_candidates():
        values = pl.Series(cells)
        return [
            inference._infer_candidates(values, ReadOptions(), declared)
            for declared in (None, "float", "int")
        ]

    fast_path_candidates = list_candidates()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inference, "_has_unambiguous_decimal_point", lambda _: False)
        assert list_candidates() == fast_path_candidates
