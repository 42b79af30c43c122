"""Row expressions match DuckDB, and never raise on any row."""

import datetime as dt
import itertools
import math
import pickle
import random
from decimal import Decimal

import duckdb
import polars as pl
import pytest
import sqlglot

from hushlake import HushlakeError
from hushlake.tables.sql.compiler import list_expression_columns, row_expression

SAME_AS_DUCKDB = r"""
i + j; i - j; i * j; i / j; i // j; i % j; -i; abs(i); sign(i); i + x; x * y; x / y; x // y; x % 7; i / 49
x - y; x ^ 2; pow(x, y); ln(x); log(x); log2(x); log10(x); exp(y); sqrt(x); cbrt(x); floor(x); ceil(x)
round(x); round(x, 1); round(x, -1); round(i, -1); trunc(x); sin(y); cos(y); atan2(x, y); radians(x) * pi()
floor(j / 49); 1 + 2; 7 / 2; -7 // 2; (j + 1) % 3; (j + 1) / (y - 1) / (x + 2); j + NULL; NULL
i = j; i <> j; i < x; x >= y; s < t; s = 'abc'; d < paid; paid >= '2024-03-01'; d = '2024-02-29'; j = '2'
clock > '09:00'; i IS NULL; s IS NOT NULL; b IS TRUE; b IS NOT FALSE; i IS DISTINCT FROM j; s IS NULL
b AND j > 0; b OR j > 0; NOT b; b AND NULL; b OR j > 0 OR x > 1; j BETWEEN -1 AND 3; x NOT BETWEEN j AND y
1 + 1 IN (j, 3); nullif(1 + 1, j)
j IN (1, 2); j NOT IN (1, NULL); s IN ('abc', ''); x IN (1.5, j); j + 1 IN (i, 3); d IN ('2024-02-29')
s LIKE 'a%'; s NOT LIKE '_b_'; s ILIKE 'A%'; s LIKE '%!%%' ESCAPE '!'; s LIKE '%.%'
CASE WHEN j > 0 THEN 'up' WHEN j < 0 THEN 'down' END; CASE j WHEN 1 THEN x WHEN 2 THEN 2 ELSE y END
if(b, 1, 0); coalesce(j, x, 0); ifnull(s, 'none'); nullif(j, 2); nullif(j + 1, i); nullif(x * 2, y - 1)
least(i, j, 3); greatest(x, y); greatest(s, t); least(d, paid); x / nullif(j, 0)
x::BIGINT; i::INT; i::TINYINT; j::DOUBLE; j::TEXT; b::INT; j::BOOLEAN; b::TEXT; y::DECIMAL(6, 1); 2.5::INT
try_cast(n AS BIGINT); try_cast(n AS DOUBLE); paid::DATE; paid::TIME; d::TIMESTAMP; paid::TEXT; d::TEXT
clock::TEXT
s || t; s || j; concat(s, '-', j); concat_ws('/', s, t); upper(t); lower(s); length(s); reverse(t); trim(s)
ltrim(s, 'a'); rtrim(s); substr(s, 2); substr(s, j, 2); substr(s, 2, j); substr(s, -2, 1); left(s, j)
right(s, j); left(s, 2); replace(s, 'b', '$1'); lpad(s, 5, '0'); rpad(s, 2, '.'); split_part(s, 'b', 2)
split_part(s, 'b', -1); strpos(s, 'b'); position('c' IN s); starts_with(s, t); ends_with(s, 'c')
contains(s, t)
regexp_matches(s, '^a.c'); regexp_matches(s, 'ABC', 'i'); regexp_full_match(s, 'a|abc')
regexp_extract(s, '(a)(.)', 2); regexp_replace(s, '(b)', '[\1]'); regexp_replace(s, '[a-c]', '', 'g')
year(paid); quarter(d); month(paid); week(paid); day(paid); dayofweek(paid); isodow(d); dayofyear(paid)
hour(paid)
minute(clock); second(paid); hour(d); epoch(paid); epoch(d); epoch(clock); dayname(paid); monthname(d)
date(paid)
EXTRACT(hour FROM paid); EXTRACT(dow FROM d); EXTRACT(epoch FROM paid); date_part('year', paid)
epoch_ms(paid)
date_trunc('hour', paid); date_trunc('day', paid); date_trunc('week', paid); date_trunc('month', d)
date_trunc('quarter', paid); date_trunc('year', paid); time_bucket(INTERVAL 15 MINUTE, paid)
time_bucket(INTERVAL 2 MONTH, paid); time_bucket(INTERVAL 3 DAY, paid); paid + INTERVAL 1 MONTH
paid - INTERVAL 1 YEAR
paid - INTERVAL '1 day 2 hours'; INTERVAL 90 MINUTE + paid; d + INTERVAL 1 DAY; paid + INTERVAL (j) HOUR
d + 1
clock + INTERVAL 20 HOUR; d - DATE '2024-01-01'; d + clock; paid - other; epoch(paid - other)
hour(paid - other)
paid - other > INTERVAL 1 DAY; date_diff('day', other, paid); date_diff('hour', d, paid)
date_diff('month', other, paid)
date_diff('year', other, paid); date_diff('week', other, paid); datediff('minute', TIME '08:00', clock)
date_add(paid, INTERVAL 2 DAY); to_timestamp(j); epoch_ms(j); strftime(paid, '%Y-%m %H:%M %a %f')
make_date(2024, j, 30)
strptime(strftime(paid, '%d/%m/%Y %H:%M'), '%d/%m/%Y %H:%M')
hour(paid::TIMESTAMPTZ AT TIME ZONE 'Asia/Kolkata')
who.age + 1; who['town']; struct_extract(who, 'age'); (who).age; tags[1]; tags[-1]; who IS NULL; J + X
"""
EXPRESSIONS = [part.strip() for line in SAME_AS_DUCKDB.split("\n") for part in line.split(";") if part]
TIMESTAMPS = [
    dt.datetime(2024, 2, 29, 23, 59, 58, 250000),
    dt.datetime(2023, 12, 31),
    dt.datetime(1975, 6, 1, 9, 5),
]
CELLS = {
    "i": [0, 1, -7, 15, 300, 2**63 - 1, -(2**63), 2**40],
    "j": [0, 1, 2, -1, -3, 5, 49],
    "x": [0.0, 1.5, 2.5, -2.5, 0.1, 1234.567, -7.25],
    "y": [0.0, 1.0, -0.5, 3.0, 2.26],
    "b": [True, False],
    "s": ["abc", "", " Abc ", "é b%c.", "a\nc", "bb"],
    "t": ["a", "", "é", "abc"],
    "n": ["12", "1.5", "2.5", "-3", "1e3", " 7 ", "x", "", "9223372036854775807"],
    "d": [dt.date(2024, 2, 29), dt.date(2023, 1, 1), dt.date(1999, 12, 31)],
    "paid": TIMESTAMPS,
    "other": [*TIMESTAMPS, dt.datetime(2024, 3, 4, 1, 2, 3)],
    "clock": [dt.time(0), dt.time(9, 30, 1), dt.time(23, 59, 59, 500000)],
    "who": [{"age": 30, "town": "Oslo"}, {"age": None, "town": None}],
    "tags": [["a", "b"], []],
}


def sample_frame(cells, rows=150):
    pick = random.Random(1).choice
    return pl.DataFrame(
        {name: [pick([*values, None]) for _ in range(rows)] for name, values in cells.items()}
    )


FRAME = sample_frame(CELLS)


def compute(sql, frame, **options):
    return frame.with_columns(result=row_expression(sql, frame.schema, **options))["result"].to_list()


def normalize_for_comparison(value):
    if isinstance(value, dt.datetime):
        return value.replace(tzinfo=None)
    if isinstance(value, float | Decimal):
        return pytest.approx(float(value), rel=1e-12) if math.isfinite(value) else None
    return value


@pytest.fixture(scope="module")
def duckdb_connection():
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        connection.register("arrow_rows", FRAME.to_arrow())
        connection.execute("CREATE TABLE cells AS SELECT * REPLACE (clock::TIME AS clock) FROM arrow_rows")
        yield connection


@pytest.mark.parametrize("sql", EXPRESSIONS)
def test_matches_duckdb(duckdb_connection, sql):
    expected = duckdb_connection.sql(f"SELECT TRY({sql}) FROM cells").to_arrow_table().column(0).to_pylist()
    expected = [
        dt.timedelta(v.days, 0, v.nanoseconds // 1000) if hasattr(v, "months") else v for v in expected
    ]
    actual = [v.replace(tzinfo=None) if isinstance(v, dt.datetime) else v for v in compute(sql, FRAME)]
    mismatches = [
        (row, a, b)
        for row, a, b in zip(FRAME.rows(named=True), actual, expected, strict=True)
        if a != normalize_for_comparison(b)
    ]
    assert [
        ({name: row[name] for name in list_expression_columns(sql, row)}, a, b)
        for row, a, b in mismatches[:3]
    ] == []


EXTREME_INTS = [0, 1, -1, 2**63 - 1, -(2**63), 2**31, 10**17]
EDGE_CASE_TEXTS = [
    "",
    "\0",
    "(",
    "9" * 400,
    "1e999",
    "nan",
    "0000-00-00",
    "9999-12-31 23:59:59-19:00",
    "25:61",
    "٣",
]
EDGE_CASE_TEXTS += [
    "2024-03-31 02:30",
    "0001-01-01T00:00:00+14:00",
    "31/12/9999",
    "12:00 AM",
    "-9223372036854775808",
]


def create_extreme_frame():
    floats = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e308, -1e308, 5e-324]
    boundary_values = [*EXTREME_INTS, -62_135_596_800_000_000, 253_402_300_799_999_999]
    cells = {
        "i": EXTREME_INTS,
        "j": EXTREME_INTS,
        "x": floats,
        "y": floats,
        "paid": boundary_values,
        "other": boundary_values,
    }
    cells |= {"d": [0, 2**31 - 1, -(2**31), 2_932_896, -719_162], "s": EDGE_CASE_TEXTS, "n": EDGE_CASE_TEXTS}
    return sample_frame(CELLS | cells).cast(
        {"paid": pl.Datetime("us"), "other": pl.Datetime("ms", "UTC"), "d": pl.Date}
    )


@pytest.mark.slow
@pytest.mark.parametrize("all_text", [False, True])
def test_rows_are_independent_and_never_raise(all_text):
    frame = create_extreme_frame()
    if all_text:
        frame = sample_frame(
            {name: CELLS[name] if name in ("who", "tags") else EDGE_CASE_TEXTS for name in CELLS}, 40
        )
    compiled_count = 0
    for sql in EXPRESSIONS:
        try:
            expression = row_expression(sql, frame.schema, "Europe/Paris").alias("result")
        except HushlakeError:
            assert all_text, sql
            continue
        compiled_count += 1
        full_result = frame.with_columns(expression)["result"]
        parts = [
            frame.slice(*span).with_columns(expression)["result"] for span in [(0, 0), (0, 1), (1, None)]
        ]
        assert pl.concat(parts).equals(full_result, check_dtypes=True), sql
        assert not full_result.dtype.is_float() or full_result.is_finite().all(), sql
    assert compiled_count > 0.95 * len(EXPRESSIONS)


def test_division_is_exact():
    numbers = pl.DataFrame({"n": range(49, 49 * 200, 49)})
    assert compute("floor(n / 49)", numbers) == list(range(1, 200))
    assert set(compute("(n + 0.0) % 49", numbers)) == {0}


@pytest.mark.parametrize(
    ("sql", "cells", "expected"),
    [
        (
            "hour(v)",
            ["9:30AM", "9:30:00 PM", "03/04/2024 17:00", "2024-01-01T05:00+02:00", "x"],
            [9, 21, 17, 3, None],
        ),
        ("month(v)", ["2024-02-03", "31/01/2024", "03/04/2024", "5 Mar 2024"], [2, 1, None, 3]),
        ("v * 2", ["2", "$1,000.50", "1,234", "n/a"], [4, 2001, None, None]),
        ("v > 10", ["9", "10.5", "x"], [False, True, None]),
        ("v = 4111111111111111111", ["4111111111111111111", "4111111111111111112"], [True, False]),
        ("trim(v) IN (1, 2)", ["1", "3", "x"], [True, False, None]),
        ("v + INTERVAL 1 DAY > '2024-01-02'", ["2024-01-01 01:00", "x"], [True, None]),
    ],
)
def test_text_is_converted_row_by_row(sql, cells, expected):
    assert compute(sql, pl.DataFrame({"v": cells})) == expected


def test_date_parts_use_timezone_argument(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    frame = pl.DataFrame(
        {"t": [dt.datetime(2024, 3, 30, 23, 30, tzinfo=dt.UTC)], "text": ["2024-03-31 00:30"]}
    )
    assert compute("hour(t)", frame) == [23]
    paris = {"timezone": "Europe/Paris"}
    assert compute("hour(t) = 0 AND day(t) = 31 AND t = text", frame, **paris) == [True]
    assert compute("epoch(t + INTERVAL 1 DAY - t) / 3600", frame, **paris) == [23]
    assert compute("date_trunc('day', t)", frame, **paris) == [dt.datetime(2024, 3, 30, 23, tzinfo=dt.UTC)]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("x - avg(x)", r"AVG\(x\).*aggregate"),
        ("count(*)", "aggregate"),
        ("lag(x) OVER ()", "window"),
        ("i IN (SELECT 1)", "subquery"),
        ("random()", "RANDOM.*run to run"),
        ("now() - paid", "NOW.*run to run"),
        ("current_date", "run to run"),
        ("read_csv('x')", "READ_CSV.*not a supported"),
        ("frobnicate(i)", "FROBNICATE.*not a supported"),
        ("regexp_matches(s, t)", "fixed text"),
        ("regexp_matches(s, '(')", "pattern is not valid"),
        ("strftime(paid, '%Q')", "%Q"),
        ("hour(i)", "needs a time"),
        ("paid > 'soon'", "is no timestamp"),
        ("clok + 1", "Did you mean 'clock'"),
        ("who.agee", "Did you mean 'age'"),
        ("i +", "neither a column nor"),
        ("i; j", "neither a column nor"),
        ("", "neither a column nor"),
        ("(" * 3000 + "i" + ")" * 3000, "25 brackets"),
        ("i" + " + 1" * 300, "100 steps"),
    ],
    ids=itertools.count(),
)
def test_invalid_expression_is_rejected(sql, message):
    with pytest.raises(HushlakeError, match=message):
        row_expression(sql, FRAME.schema)


def test_names_are_never_patterns():
    frame = pl.DataFrame({"Time spent (mins)": [1], "*": [2], "^a$": [3], "a": [4], "b.c": [5]})
    assert [compute(name, frame) for name in [*frame.columns, "time SPENT (mins)"]] == [
        [1],
        [2],
        [3],
        [4],
        [5],
        [1],
    ]
    assert compute('"*" + "^a$" * A + b.c', frame) == [19]
    assert list_expression_columns('A + "*" + a', frame.schema) == ["a", "*"]


@pytest.mark.slow
def test_long_expression_stays_small_and_picklable():
    expression = row_expression(sqlglot.parse_one("x" + " / 2 % 100" * 30), {"x": pl.Float64})
    assert pl.DataFrame({"x": [8.0]}).select(pickle.loads(pickle.dumps(expression))).item() == 8 / 2**30
