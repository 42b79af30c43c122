"""Query semantics on a small table. test_agreement.py checks that OpenSearch gives the same results."""

from datetime import UTC, date, datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushlake.errors import HushlakeError
from hushlake.search import Embedded, Fields, Pseudonyms, parse
from tests.search.tables import add_position_columns

ROWS = add_position_columns(
    {
        "id": [0, 1, 2, 3],
        "provider": ["VISA 16 digit", "Visa", "Mastercard", None],
        "Shop name": ["Café Müller", "東京タワー", "https://a.example/x", "**********"],
        "amount": [10.0, 20.0, 20.5, float("nan")],
        "ok": [True, False, None, True],
        "day": [date(2024, 3, 31), date(2024, 4, 1), date(2023, 12, 31), None],
        "at": [datetime(2024, 3, d, h, 30, tzinfo=UTC) for d, h in [(30, 22), (30, 23), (31, 21), (31, 22)]],
        "extra": ['{"to":{"city":"New York"},"n":[9,100]}', '{"tags":["new","york"],"n":10}', None, "{}"],
        "card": ["p1", "p1", "p2", None],
    }
)
FIELDS = Fields.of(ROWS.schema, json=["extra"], timezone="Europe/Paris")
LAKE = Embedded(ROWS.lazy())
CARD = "4111 1111 1111 1111"


def search_ids(text, **options):
    return sorted(LAKE.search(parse(text, FIELDS, **options)).rows["id"])


EXPECTED_IDS = {
    "": [0, 1, 2, 3],
    "visa": [0, 1],
    "vis": [],
    "vis*": [0, 1],
    "digit visa": [0],
    '"digit visa"': [],
    '"visa 16"': [0],
    '"visa 1"*': [0],
    "PROVIDER:visa": [0, 1],
    "provider:=Visa": [1],
    "provider:(digit OR mastercard)": [0, 2],
    "provider:*": [0, 1, 2],
    "NOT provider:visa": [2, 3],
    "-visa": [2, 3],
    "visa and amount:>15": [1],
    "mastercard OR visa ok:false": [1, 2],
    "(mastercard OR visa) AND NOT ok:true": [1, 2],
    '"Shop name":"cafe muller"': [0],
    "CAFÉ": [0],
    "京タ": [1],
    "https://a.example/x": [2],
    '"Shop name":**********': [3],
    "20.5": [2],
    "amount:[10 TO 20]": [0, 1],
    "amount:{10 TO 20.5]": [1, 2],
    "amount:[20 TO *]": [1, 2],
    "amount:>5": [0, 1, 2],
    "NOT amount:*": [3],
    "id:>0.5 id:<2.5": [1, 2],
    "id:1.5": [],
    "id:<1e30": [0, 1, 2, 3],
    "day:2024": [0, 1],
    "day:<=2024-03": [0, 2],
    "at:2024-03-31": [1, 2],
    "at:>2024-03-31": [3],
    "at:2024-03-30T23:30": [0],
    "at:2024-03-30T23:30Z": [1],
    "2023-12-31": [2],
    '"new york"': [0],
    "extra.to.city:york": [0],
    "extra.to:york": [0],
    "extra.tags:york": [1],
    "city": [],
    "extra.n:[10 TO 99]": [1],
    "extra.n:>50": [0],
    "extra.tags:*": [1],
    "a.csv": [],
}


@pytest.mark.parametrize(("text", "expected"), EXPECTED_IDS.items())
def test_query_matches_expected_rows(text, expected):
    assert search_ids(text) == expected


INVALID_QUERIES = {
    "provder:secret": "Did you mean 'provider'",
    "amount:secret": "holds numbers",
    "amount:secret*": "use a range",
    "at:secret": "holds dates",
    "day:2024-02-30": "holds dates",
    "ok:secret": "true or false",
    '"secret': "quote is not closed",
    "(secret": r"\) is missing",
    "secret)": "closes nothing",
    "secret OR": "value is missing",
    "AND secret": "each side",
    "amount:[1 secret]": "write a range",
    "amount > 5": "amount:>5",
    "amount>5": "amount:>5",
    "*secret": "only end a value",
    "(" * 2000: "16 deep",
    "NOT " * 900 + "a": "16 deep",
    "a" * 5000: "4,000 characters",
    "1 " * 600: "too many parts",
    "\udcff": "not valid text",
}


@pytest.mark.parametrize(
    ("text", "message"), INVALID_QUERIES.items(), ids=[ascii(text[:20]) for text in INVALID_QUERIES]
)
def test_query_error_omits_value(text, message):
    with pytest.raises(HushlakeError, match=message) as raised:
        parse(text, FIELDS)
    assert "secret" not in str(raised.value)


SYNTAX = [
    *'()[]{}"\\*:<>=-. \n',
    " OR ",
    "NOT ",
    " TO ",
    "amount:",
    "id:",
    "at:",
    "extra.",
    "1e999",
    "0001",
    "9999-12",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(SYNTAX) | st.text(max_size=3), max_size=10).map("".join))
def test_arbitrary_text_parses_to_hashable_query_or_raises(text):
    try:
        query = parse(text, FIELDS)
    except HushlakeError:
        return
    assert {query} == {parse(text, FIELDS)}


def test_order_and_pages():
    def get_page(**options):
        hits = LAKE.search(parse("", FIELDS), **options)
        assert hits.total == 4
        return hits.rows["id"].to_list()

    assert get_page() == [3, 2, 1, 0]
    assert get_page(sort=["-amount"]) == [2, 1, 0, 3]
    assert get_page(sort=["card"], offset=1, limit=2) == [0, 2]
    assert get_page(limit=0) == []


def test_counts_and_sums_by_local_day():
    summary = LAKE.summarise(parse("", FIELDS), by=["card"], sums=["amount", "id"], per_day="at")
    assert summary.rows.columns == ["day", "card", "count", "sum_amount", "sum_id"]
    assert summary.rows.rows() == [
        (date(2024, 3, 30), "p1", 1, 10.0, 0),
        (date(2024, 3, 31), "p1", 1, 20.0, 1),
        (date(2024, 3, 31), "p2", 1, 20.5, 2),
        (date(2024, 4, 1), None, 1, 0.0, 3),
    ]


def test_overflowing_integer_sum_is_float():
    rows = add_position_columns({"n": [2**62, 2**62, 1]})
    summary = Embedded(rows.lazy()).summarise(parse("", Fields.of(rows.schema)), sums=["n"]).rows
    assert summary["sum_n"].dtype == pl.Float64
    assert summary["sum_n"].item() == pytest.approx(2**63)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        *((text, {}) for text in ["visa", "vis*", "20", "provider:visa", "provder:x", "extra.n:9", "york"]),
        ("", {"sort": ["amount"]}),
        *(("", options) for options in [{"by": ["provider"]}, {"sums": ["amount"]}, {"per_day": "at"}]),
    ],
)
def test_hidden_column_behaves_as_missing(text, options):
    def run_query(rows, **parse_options):
        backend = Embedded(rows.lazy())
        run = backend.search if options.keys() <= {"sort"} else backend.summarise
        try:
            hits = run(parse(text, Fields.of(rows.schema, json=["extra"]), **parse_options), **options)
        except HushlakeError as error:
            return str(error)
        return hits.total, hits.rows.to_dicts()

    visible = ["id", "Shop name"]
    assert run_query(ROWS, visible=visible) == run_query(ROWS.select(*visible, "_arrival")) != run_query(ROWS)


def find_card_spans(text):
    return [
        (text.index(raw), text.index(raw) + len(raw)) for raw in (CARD, CARD.replace(" ", "")) if raw in text
    ]


PSEUDONYMS = Pseudonyms({"card": lambda text: ["p1" if text[0] == "4" else text]}, find_card_spans)


@pytest.mark.parametrize(
    "form", ["{}", '"{}"', "card:{}", 'card:"{}"', "visa ({})", "{} OR provider:{}", "{}*"]
)
@pytest.mark.parametrize("raw", [CARD, CARD.replace(" ", "")])
def test_raw_value_is_replaced_by_pseudonym(form, raw):
    text = form.format(raw, CARD.replace(" ", "") if " " in raw else CARD)
    assert search_ids(text, pseudonyms=PSEUDONYMS) == [0, 1]
    assert "1111" not in repr(parse(text, FIELDS, pseudonyms=PSEUDONYMS))


@pytest.mark.parametrize("form", ["card:{}*", "card:>{}", "provider:>{}", '"{}":x', "x{}:y", "at:{}"])
def test_errors_omit_raw_value(form):
    with pytest.raises(HushlakeError) as raised:
        parse(form.format(CARD), FIELDS, pseudonyms=PSEUDONYMS)
    assert "1111" not in str(raised.value)


def test_a_hidden_pseudonym_column_cannot_be_probed():
    assert search_ids(CARD, pseudonyms=PSEUDONYMS, visible=["id", "provider"]) == []
