"""Amounts and timestamps as real systems export them, and parsers that treat each cell independently."""

import math
import random
from datetime import UTC, date, datetime

import polars as pl
import pytest

from hushlake import HushlakeError
from hushlake.tables import ColumnType, read
from hushlake.tables.types.parsing import build_parser, parse_column
from tests.tables.test_types import convert_cells, infer_and_convert

INSTANT = datetime(2025, 8, 21, 13, 5, 9, tzinfo=UTC)
TIMESTAMPS = {
    "Oracle": "21-AUG-25 01.05.09.000000 PM",
    "Oracle with offset": "21-AUG-25 03.05.09.000000000 PM +02:00",
    "Oracle with region": "21-AUG-2025 09.05.09.000000 AM AMERICA/NEW_YORK",
    "Oracle in German": "21.08.25 13:05:09,000000000",
    "Oracle in Spanish": "21-AGO-25 13.05.09",
    "DB2": "2025-08-21-13.05.09.000000",
    "SQL Server style 109": "Aug 21 2025  1:05:09:000PM",
    "SQL Server style 113": "21 Aug 2025 13:05:09:000",
    "SQL Server datetimeoffset": "2025-08-21 18:35:09.0000000 +05:30",
    "SQL Server unseparated": "20250821 13:05:09",
    "SAP": "20250821 130509",
    "SAP OData": "/Date(1755781509000)/",
    "ASP.NET": "/Date(1755781509000-0700)/",
    "SAS": "21AUG2025:13:05:09",
    "Apache access log": "[21/Aug/2025:06:05:09 -0700]",
    "Apache error log": "[Thu Aug 21 13:05:09.000000 2025]",
    "ctime": "Thu Aug 21 13:05:09 2025",
    "java.util.Date": "Thu Aug 21 15:05:09 CEST 2025",
    "Twitter": "Thu Aug 21 13:05:09 +0000 2025",
    "Unix date": "Thu Aug 21 09:05:09 AM EDT 2025",
    "PostgreSQL": "Thu Aug 21 06:05:09 2025 PDT",
    "ZonedDateTime": "2025-08-21T22:05:09+09:00[Asia/Tokyo]",
    "ZonedDateTime in UTC": "2025-08-21T13:05:09Z[UTC]",
    "Gson": "Aug 21, 2025, 1:05:09\u202fPM",
    "JavaScript": "Thu Aug 21 2025 23:05:09 GMT+1000 (Australian Eastern Standard Time)",
    "Go": "2025-08-21 21:05:09 +0800 CST m=+0.000012",
    "email": "Thu, 21 Aug 2025 08:05:09 -0500 (CDT)",
    "Kibana": "Aug 21, 2025 @ 13:05:09.000",
    "German": "21.08.2025 um 15:05:09 Uhr MESZ",
    "Exif": "2025:08:21 13:05:09",
    "Japanese": "2025年8月21日 22:05:09 JST",
    "IANA name": "2025-08-21 10:05:09 America/Argentina/Buenos_Aires",
    "IANA name in brackets": "2025-08-21T14:05:09[Europe/London]",
    "generic US zone": "08/21/2025 6:05:09 AM PT",
}


@pytest.mark.parametrize("system", TIMESTAMPS)
def test_exported_timestamp_is_inferred(system):
    assert infer_and_convert([TIMESTAMPS[system]]) == [INSTANT]


@pytest.mark.parametrize("cell", ["20250821130509", "2025-08-21 13:05:09"])
def test_declared_timestamp_accepts_compact_form_and_zero_dates(write_file, cell):
    path = write_file(f"id,at\n1,{cell}\n2,00000000000000\n3,0000-00-00 00:00:00.000000\n")
    assert read(path, types={"at": "timestamp"})["at"].to_list() == [INSTANT, None, None]


@pytest.mark.parametrize(
    "zero",
    [
        "0000-00-00",
        "0000-00-00 00:00:00",
        "00.00.0000",
        "00/00/0000",
        "00/00/00",
        "0000-00-00 00:00:00 +0000 UTC",
        "0000:00:00 00:00:00",
    ],
)
def test_zero_date_is_null(zero):
    assert infer_and_convert([zero] * 30 + ["2025-08-21"])[-2:] == [None, date(2025, 8, 21)]


@pytest.mark.parametrize(
    ("abbreviation", "utc_hours"),
    [
        ("CST", {"America/Chicago": 18, "America/New_York": 18, "Asia/Shanghai": 4, "America/Havana": 17}),
        ("IST", {"Asia/Kolkata": 6, "Asia/Jerusalem": 10, "Europe/Dublin": 11}),
        ("AST", {"America/Halifax": 16, "Asia/Riyadh": 9}),
    ],
)
def test_ambiguous_abbreviation_requires_timezone(write_file, abbreviation, utc_hours):
    path = write_file(f"id,at\n1,2025-01-09 12:00:00 {abbreviation}\n")
    for types in (None, {"at": "timestamp"}):
        with pytest.raises(HushlakeError, match=r"'at' has a time zone abbreviation.*--timezone"):
            read(path, types=types)
    assert {zone: read(path, timezone=zone)["at"][0].hour for zone in utc_hours} == utc_hours


@pytest.mark.parametrize("zone", ["XYZ", "Europe/Atlantis"])
def test_unknown_zone_is_not_parsed_as_utc(zone):
    assert convert_cells([f"2025-01-09 12:00:00 {zone}"], "timestamp") == ["bad"]


@pytest.mark.parametrize(
    "cell",
    [
        *(
            "1,250.75-",
            "1,250.75 -",
            "- 1,250.75",
            "- $1,250.75",
            "$ -1,250.75",
            "$1,250.75-",
            "USD -1250.75",
        ),
        *("1250.75- EUR", "1250.75 EUR-", "(1,250.75)", "$ (1,250.75)", "( $1,250.75 )", "(1250.75) SEK"),
        *("<1250.75>", "–1250.75", "\u200e−1250.75", "▲1,250.75", "1250.75CR", "$1,250.75 DR", "Dr. 1250.75"),
    ],
)
def test_negative_amount_is_inferred(cell):
    assert infer_and_convert(["3.10", cell]) == [3.1, -1250.75]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.250,75-", "3,10+", "12,-", "8,– €"], [-1250.75, 3.1, 12, 8]),
        (["3,10 CR", "1.250,75 DR"], [3.1, -1250.75]),
        (["$ -", "$ 3.10", "$ (2.25)"], [0, 3.1, -2.25]),
        (["3,10 €", "-   €"], [3.1, 0]),
        (["+000310.20", "-001250.75"], [310.2, -1250.75]),
        (["000310,20", "001250,75-"], [310.2, -1250.75]),
        (["Rs. 3.10", "-Rs. 1,250.75"], [3.1, -1250.75]),
        (["300円", "▲50円"], [300, -50]),
        (["3.10", "<null>", "[NULL]"], [3.1, None, None]),
        (["40", "(15)", "7-"], [40, -15, -7]),
    ],
)
def test_sign_conventions_in_one_column(cells, expected):
    assert infer_and_convert(cells) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["18", "65+"],
        ["3.5", "4.5+"],
        ["(212)", "(415)"],
        ["3 Cr", "4 Cr"],
        ["1.5 dB"],
        ["0008.45", "0250.01"],
        ["$ -", "$ -"],
        ["A-", "B-"],
        ["-2.50-"],
        ["(-2.50)"],
    ],
)
def test_ranges_and_codes_stay_text(cells):
    assert infer_and_convert(cells) == cells


def test_oracle_timestamp_without_seconds():
    assert infer_and_convert(["21-AUG-25 01.05 PM"]) == [INSTANT.replace(second=0)]


def test_credit_marker_requires_a_sign_format():
    cells = ["2.50 CR", "2.50 DR"]
    assert convert_cells(cells, "float") == ["bad", "bad"]
    assert convert_cells(cells, "float", "decimal_point+credit_negative") == [-2.5, 2.5]


def test_infinity_leaves_a_column_numeric(write_file):
    frame = read(write_file("ratio,word,code\n0.25,inf,007\n-Inf,inf,inf\nNA,inf,1\n"))
    assert frame.rows() == [(0.25, "inf", "007"), (-math.inf, "inf", "inf"), (None, "inf", "1")]


def test_mixed_list_keeps_its_numbers(write_file):
    frame = read(write_file('{"mixed": [1, "1", true], "plain": [1, 2.5]}\n', "rows.jsonl"))
    assert frame.row(0) == ('[1,"1",true]', [1, 2.5])


SEEDS_BY_TYPE = {
    "int": ["12", "-3", "1,000", "7.0"],
    "float": ["1.5", "1,5", "1e3", "1.234", "-.5", "2.50 CR"],
    "bool": ["true", "FALSE", "y"],
    "time": ["09:30", "9:30:05.25", "9:30PM", "11:05:00 am"],
    "date": ["2024-03-01", "2024/3/1", "01/03/2024", "1.3.2024", "0001-01-01", "9999-12-31"],
    "timestamp": [
        *("2024-03-01T12", "2024-03-01 12Z", "2024-03-01T12+01", "2024-03-01", "2024-03-01T12:30"),
        *("2024-03-01 12:30:05.5", "2024-03-01T12:30:05+23:00", "2024-03-01T12:30:05-0130"),
        *("01/03/2024 9:30 PM", "2024/03/01 09:30", "9999-12-31 23:59:59", "1709296200", "45352.5"),
    ],
}
FORMATS_BY_TYPE = {
    "int": ["decimal_comma"],
    "float": ["decimal_point", "decimal_comma", "decimal_comma+debit_negative"],
    "date": ["dmy", "mdy", "ymd", "serial"],
    "timestamp": ["dmy", "mdy", "epoch_s", "serial"],
}


def mutate_cell(cell, rng):
    index = rng.randrange(len(cell))
    return cell[:index] + rng.choice(["", *"0169 :.,-+TZ"]) + cell[index + rng.randrange(2) :]


@pytest.mark.parametrize(
    "column_type",
    [ColumnType(name, format) for name in SEEDS_BY_TYPE for format in (None, *FORMATS_BY_TYPE.get(name, ()))],
    ids=str,
)
def test_parsed_value_is_independent_of_other_cells(column_type):
    """The first cell selects a fast path for the batch, and one invalid cell disables the Arrow one."""
    rng, seeds, zone = random.Random(7), SEEDS_BY_TYPE[column_type.type], "America/Denver"
    cells = [*seeds, *(mutate_cell(rng.choice(seeds), rng) for _ in range(1500))]
    expected = pl.DataFrame({"text": cells}).select(build_parser(column_type, zone)).to_series().to_list()
    for index, first in enumerate(seeds):
        assert parse_column(pl.Series([first, *cells]), column_type, zone)[0].to_list()[1:] == expected
        for other in (index, *rng.sample(range(len(cells)), 4)):
            assert (
                parse_column(pl.Series([first, cells[other]]), column_type, zone)[0][1] == expected[other]
            ), cells[other]
    for prefix in (["2024-03-01T10:00"], ["2024-03-01T10:00Z"]):
        assert [
            parse_column(pl.Series([*prefix, cell]), column_type, zone)[0][1] for cell in seeds
        ] == expected[: len(seeds)]
