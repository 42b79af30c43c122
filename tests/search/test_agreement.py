"""The embedded and OpenSearch backends return the same rows in the same order on edge-case data."""

import json
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from hushlake.errors import HushlakeError
from hushlake.search import parse
from hushlake.search.opensearch import backend as searching
from tests.search.tables import add_position_columns, create_backends

pytestmark = [pytest.mark.server, pytest.mark.slow]

TEXTS = [
    *[
        "visa",
        "VISA 16 digit",
        "Visa-Electron",
        "digit 16",
        "José",
        "JOSE\u0301",
        "Straße",
        "ΟΔΟΣ",
        "İstanbul",
    ],
    *[
        "東京タワー",
        "京都",
        "서울 특별시",
        "สวัสดี",
        "नमस्ते",
        "ｖｉｓａ",
        "😀",
        "a😀b",
        "𠮷野家",
        "\uffff",
        "",
        " ",
        "€",
    ],
    *[
        "**********",
        "10.1.2.3",
        "10.12.0.1",
        "a.b@c.de",
        'say "hi"',
        "back\\slash",
        "a\nb",
        "a\x00b",
        "a\u2028b",
    ],
    *[
        "[a-z]+",
        "~#@&<1-5>",
        "\\d",
        "OR",
        "now",
        "5",
        "-0.0",
        "1e3",
        "2024-03-31",
        "x" * 99,
        "x" * 300,
        "𐐀" * 150,
    ],
]
LONG_TEXTS = ["é" * 9000 + " visa", "é" * 9000 + " end", "😀" * 9000]
FLOATS = [0.0, -0.0, 0.1, 5.0, 5.5, -2.25, 1e3, 5e-324, float("nan"), float("inf"), float("-inf")]
INTS = [0, 5, -5, 16, 1000, 2**53 + 1, 2**53, 2**63 - 1, -(2**63)]
DST_DAY_START = datetime(2024, 3, 30, 23, tzinfo=UTC)  # The day that starts here has 23 hours in Paris.
TIMES = [
    DST_DAY_START + timedelta(hours=h, microseconds=u) for h in (0, 2, 23, 24, 5064) for u in (-1, 0, 1, 1000)
]
TIMES += [datetime(1969, 12, 31, 23, 59, 59, 999_999, tzinfo=UTC), datetime(1900, 1, 1, tzinfo=UTC)]
DATES = [date(2024, 3, 30), date(2024, 3, 31), date(1960, 2, 29), date(9999, 12, 31), date(1, 1, 1)]
TEXT_COLUMNS = ["note", "_id", "a", "a.b", "*", "^a$", " ", "#words", "count"]
NAMES = [*TEXT_COLUMNS, "f", "f32", "price", "n", "small", "ok", "day", "at"]


def generate_edge_case_rows(count=300):
    rng = random.Random(1)

    def draw(values, dtype):
        return pl.Series([rng.choice([*values, None, None]) for _ in range(count)], dtype=dtype)

    def generate_json(depth=0):
        kind = rng.randrange(4 if depth < 3 else 2)
        if kind < 2:
            return rng.choice([TEXTS, [5, 5.5, -2, 0, True, None, 1e300]][kind])
        items = [generate_json(depth + 1) for _ in range(rng.randrange(4))]
        return items if kind == 2 else {rng.choice(["k", "m", "k.m"]): item for item in items}

    columns = {name: draw(TEXTS + LONG_TEXTS * (name == "note"), pl.String) for name in TEXT_COLUMNS}
    shapes = [
        json.dumps({"k": generate_json(), "m": generate_json()}, ensure_ascii=n % 2) for n in range(count)
    ]
    return add_position_columns(
        columns
        | {
            "f": draw(FLOATS, pl.Float64),
            "f32": draw(FLOATS, pl.Float32),
            "price": draw([Decimal("0.10"), Decimal("5.50")], pl.Decimal(10, 2)),
            "n": draw(INTS, pl.Int64),
            "small": draw([0, 5, -5], pl.Int8),
            "ok": draw([True, False], pl.Boolean),
            "day": draw(DATES, pl.Date),
            "at": draw(TIMES, pl.Datetime("us", "UTC")),
            "j": draw([*shapes, "**********", "[]"], pl.String),
        }
    )


def quote_term(text):
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def build_condition_strategy(names, values, extra=()):
    name, value = (
        st.sampled_from([quote_term(name) for name in names]),
        st.sampled_from(values).map(quote_term),
    )
    forms = ["{}:{}", "{}:={}", "{}:>{}", "{}:<={}", "{}:[{} TO {}]", "{}:{{{} TO {}}}", "{}:*", *extra]
    return st.builds(str.format, st.sampled_from(forms), name, value, value)


TEXT_TERMS = [
    *TEXTS,
    "vi",
    "VISA 1",
    "16 digit",
    "jose",
    "strasse",
    "東京",
    "京",
    "10.1.",
    "x" * 100,
    "end",
    "a",
]
NUMBERS = ["0", "-0", "0.1", "5", "5.5", "-2.25", "1e3", "1e999", "9007199254740993", "-9223372036854775808"]
TIME_TERMS = [
    "2024",
    "2024-03",
    "2024-03-31",
    "2024-03-30T23:00Z",
    "2024-03-31T00:00:00.001",
    "1969",
    "9999-12-31",
]
LEAF = st.one_of(
    st.sampled_from(TEXT_TERMS + NUMBERS + TIME_TERMS).map(quote_term),
    st.sampled_from([piece for piece in TEXT_TERMS if len(piece) <= 100]).map(
        lambda piece: quote_term(piece) + "*"
    ),
    build_condition_strategy(TEXT_COLUMNS, [piece[:100] for piece in TEXT_TERMS], ["{}:{}*"]),
    build_condition_strategy(
        ["j", "j.k", "j.k.m", "j.none"], [p[:100] for p in TEXT_TERMS] + NUMBERS * 4, ["{}:{}*"]
    ),
    build_condition_strategy(["f", "f32", "price", "n", "small"], NUMBERS),
    build_condition_strategy(["day", "at"], TIME_TERMS),
    st.sampled_from(["ok:true", "ok:false", "ok:*", "*"]),
)
QUERY = st.recursive(
    LEAF,
    lambda part: st.builds(str.format, st.sampled_from(["({} OR {})", "({} {})", "NOT {}"]), part, part),
    max_leaves=4,
)
SORT = st.lists(st.builds(str.__add__, st.sampled_from(["", "-"]), st.sampled_from(NAMES)), max_size=2)


@pytest.fixture(scope="module")
def table(opensearch):
    return create_backends(opensearch.url, generate_edge_case_rows(), json=["j"], timezone="Europe/Paris")


@pytest.fixture(scope="module", autouse=True)
def small_pages():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(searching, "PAGE_SIZE", 37)
        yield


def assert_backends_agree(table, text, **options):
    fields, embedded, remote = table
    query = parse(text, fields, visible=[field.column for field in fields.all])
    embedded_result, remote_result = embedded.search(query, **options), remote.search(query, **options)
    assert embedded_result.total == remote_result.total
    assert embedded_result.rows["_arrival"].to_list() == remote_result.rows["_arrival"].to_list()
    return embedded_result.rows, remote_result.rows


def test_cells_round_trip(table):
    rows = generate_edge_case_rows().reverse()
    for actual in assert_backends_agree(table, "", limit=1000):
        assert actual.schema == rows.schema
        assert all(a.equals(b) for a, b in zip(actual, rows, strict=True))


@settings(max_examples=100)
@given(QUERY, SORT, st.sampled_from([0, 3, 50]))
def test_rows_and_order_match(table, text, sort, offset):
    assert_backends_agree(table, text, sort=sort, offset=offset, limit=40)


@pytest.mark.parametrize("name", NAMES)
def test_sorting_and_paging_by_each_field(table, name):
    for sign in ("", "-"):
        assert_backends_agree(table, "", sort=[sign + name], limit=300)


@settings(max_examples=50)
@given(
    st.one_of(st.just(""), QUERY),
    st.lists(st.sampled_from(NAMES), max_size=2),
    st.lists(st.sampled_from(["f", "f32", "price", "small"]), max_size=2),
    st.sampled_from([None, "day", "at"]),
)
def test_counts_and_sums_match(table, text, by, sums, per_day):
    fields, *backends = table
    query = parse(text, fields)
    embedded_result, remote_result = (
        backend.summarise(query, by=by, sums=sums, per_day=per_day).rows for backend in backends
    )
    assert embedded_result.columns == remote_result.columns
    embedded_result.columns = remote_result.columns = [f"c{n}" for n in range(embedded_result.width)]
    assert_frame_equal(embedded_result, remote_result, abs_tol=1e-11, rel_tol=1e-13)


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*'()[]{}"\\*:<>=- /~^?', "note:", "j.k:", "n:", " OR ", "5", "visa", "é"])))
def test_arbitrary_text_runs_or_raises_user_error(table, pieces):
    try:
        parse("".join(pieces), table[0])
    except HushlakeError:
        return
    assert_backends_agree(table, "".join(pieces))


def test_largest_valid_queries_run(table):
    assert_backends_agree(table, " OR ".join(f'"visa {n}"' for n in range(99)))
    assert_backends_agree(table, "(a OR 5 " * 16 + "visa" + ")" * 16)
    assert_backends_agree(table, "note:" + quote_term("é." * 50) + "*")
    assert_backends_agree(table, "note:" + quote_term("a " * 1900))


def test_paging_and_grouping_beyond_10000_rows(opensearch, monkeypatch):
    monkeypatch.setattr(searching, "PAGE_SIZE", 5000)
    fields, *backends = create_backends(opensearch.url, add_position_columns({"n": range(12_000)}))
    for backend in backends:
        hits = backend.search(parse("", fields), sort=["n"], offset=10_500, limit=3)
        assert (hits.total, hits.rows["n"].to_list()) == (12_000, [10_500, 10_501, 10_502])
        assert backend.search(parse("", fields), offset=20_000).rows.is_empty()
        assert backend.summarise(parse("", fields), by=["n"]).rows["n"].to_list() == list(range(12_000))
