import json
import random
from datetime import date
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stdnum import luhn

from hushlake import pii
from hushlake.pii import Detector, Masker, Policy, Rule, cards
from hushlake.pii.splice import replace_spans

MASK = "*" * 10
CARD = 4111111111111111
EMAIL = "kim@example.com"


def mask_spans(values, dtype=None, **policy):
    return Masker(Policy(**policy))(pl.DataFrame([pl.Series("x", values, dtype)]))["x"].to_list()


@pytest.mark.parametrize("copies", [1, 60])
@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        (pl.String, f"é {EMAIL} ** é", f"é {MASK} ** é"),
        (pl.String, f"{CARD}.0", f"{MASK}.0"),
        (pl.Categorical, f"to {EMAIL}", f"to {MASK}"),
        (pl.Enum([EMAIL]), EMAIL, MASK),
        (pl.Binary, f"é {EMAIL}".encode(), f"é {MASK}".encode()),
        (pl.Binary, b"\xff\x00 " + EMAIL.encode(), b"\xff\x00 " + MASK.encode()),
        (pl.Int64, CARD, None),
        (pl.UInt64, 4000000000000000006, None),
        (pl.Int128, 378282246310005, None),
        (pl.Float64, float(CARD), None),
        (pl.Decimal(20, 2), Decimal(CARD), None),
        (pl.Decimal(20, 2), CARD + Decimal("0.25"), CARD + Decimal("0.25")),
        (pl.Int64, -CARD, -CARD),
        (pl.List(pl.List(pl.String)), [[EMAIL, None], [], None, ["ok"]], [[MASK, None], [], None, ["ok"]]),
        (pl.Array(pl.Int64, 2), [CARD, 5], [None, 5]),
        (None, {"to": [{"a": EMAIL, "n": 1}], EMAIL: CARD}, {"to": [{"a": MASK, "n": 1}], "c1": None}),
        (None, {"surname": "Long", "size": "Long"}, {"surname": MASK, "size": "Long"}),
        (None, {"dob": date(1980, 1, 2), "day": date(1980, 1, 2)}, {"dob": None, "day": date(1980, 1, 2)}),
        (None, {"phones": [5551234567], "ids": [5551234567]}, {"phones": [None], "ids": [5551234567]}),
        (pl.Map(pl.String, pl.Int64), {EMAIL: 1, "jo@example.com": 2}, {MASK: 1, f"{MASK}_2": 2}),
        (pl.Map(pl.Int64, pl.String), {CARD: "a", 5: EMAIL}, {-1: "a", 5: MASK}),
    ],
)
def test_every_kind_of_cell_is_covered(dtype, value, expected, copies):
    assert mask_spans([value, None] * copies, dtype) == [expected, None] * copies


@pytest.mark.parametrize(
    "action", ["spans", "redact", "label", "partial", "pseudonym", "encrypt", "generalise"]
)
def test_output_types_do_not_depend_on_the_rows(action):
    frame = pl.DataFrame(
        {
            "text": [EMAIL, None],
            "kind": pl.Series([EMAIL, None], dtype=pl.Categorical),
            "number": [CARD, None],
            "list": [[EMAIL], None],
            "struct": [{"a": EMAIL, "b": [1.5]}, None],
            "bytes": [b"x", None],
            "flag": [True, None],
            "day": [date(2020, 1, 1), None],
            "nothing": [None, None],
        }
    )
    masker = Masker(Policy(dict.fromkeys(frame.columns, Rule(action))), "a secret for the tests")
    full_output = masker(frame)
    for part in (frame.clear(), frame[1:], pl.concat([frame] * 60), pl.concat([frame[1:]] * 60)):
        assert masker(part).schema == full_output.schema
    assert set(full_output.row(1)) == {None}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (f'{{"price": 1.50,  "card": {CARD}}}', '{"price": 1.50,  "card": null}'),
        (f'{{"{EMAIL}": [1e3, "to {EMAIL}"]}}', f'{{"{MASK}": [1e3, "to {MASK}"]}}'),
        (r'{"a": "kim\u0040example.com", "b": "\u00e9"}', rf'{{"a": "{MASK}", "b": "\u00e9"}}'),
        (rf'["one\n{EMAIL}"]', rf'["one\n{MASK}"]'),
        ('{"pwd": ["hunter", "moon"], "x": "moon"}', f'{{"pwd": ["{MASK}", "{MASK}"], "x": "moon"}}'),
        (
            json.dumps({"body": json.dumps({"lastName": "Long"})}),
            json.dumps({"body": json.dumps({"lastName": MASK})}),
        ),
        (f'{{"cut off": "{EMAIL}', f'{{"cut off": "{MASK}'),
        (r'{"half a pair": "\ud800"}', r'{"half a pair": "\ud800"}'),
    ],
)
def test_masked_json_string_is_valid_json(document, expected):
    assert mask_spans([document]) == [expected]


def test_action_is_applied_per_type():
    types = {"EMAIL": 'redact:"x"', "CARD": "partial", "IP": "keep", "PHONE": "drop"}
    note = f"{EMAIL} paid {CARD} from 203.0.113.7, call +44 20 7946 0958"
    assert mask_spans([note, f'{{"a": "{EMAIL}", "b": {CARD}}}'], types=types) == [
        '"x" paid ************1111 from 203.0.113.7, call ',
        r'{"a": "\"x\"", "b": "************1111"}',
    ]


def test_kept_allowed_or_disabled_cards_are_unchanged():
    assert mask_spans([CARD], types={"CARD": "keep"}) == [CARD]
    assert mask_spans([CARD], detector=Detector(allow=[str(CARD)])) == [CARD]
    assert mask_spans([CARD], detector=Detector(types=["EMAIL"])) == [CARD]


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
@pytest.mark.parametrize(
    ("low", "high"),
    [(16 * 10**e, 19 * 10**e) for e in (8, 11, 14, 17)] + [(10**e, 9 * 10**e) for e in (11, 12, 14, 15, 18)],
)
def test_ids_and_epoch_times_are_unchanged(dtype, low, high):
    rng = random.Random(0)
    numbers = pl.Series([rng.randrange(low, high) for _ in range(2000)]).cast(dtype).to_list()
    assert pii.mask(pl.DataFrame([pl.Series("x", numbers, dtype)]))["x"].to_list() == numbers


def test_single_epoch_time_is_unchanged():
    for digits in (10, 13, 16, 19):
        start = "170412345678901234"[: digits - 1]
        time = int(start + luhn.calc_check_digit(start))
        assert mask_spans([time]) == [time]


@pytest.mark.slow
def test_one_value_in_a_million_rows_is_masked():
    times = pl.int_range(1_700_000_000_000_000, 1_700_000_001_000_000, eager=True)
    notes = pl.repeat("left at the door", len(times), eager=True)
    frame = pl.DataFrame(
        {"at": times.scatter(765_432, CARD), "note": notes.scatter(876_543, f"mail {EMAIL}")}
    )
    masked = pii.mask(frame)
    assert masked["at"].is_null().arg_true().to_list() == [765_432]
    assert dict(masked["note"].value_counts().rows()) == {"left at the door": 999_999, f"mail {MASK}": 1}


def test_clean_value_cache_does_not_skip_pii():
    masker = Masker(Policy())
    for _ in range(2):
        assert masker(pl.DataFrame({"a": ["ok", EMAIL], "b": ["ok", None]})).rows() == [
            ("ok", "ok"),
            (MASK, None),
        ]


def test_the_input_is_not_changed():
    frame = pl.DataFrame({"a": [EMAIL, '{"pwd": "hunter"}'] * 40, "b": [CARD, 1] * 40})
    before = frame.rows()
    pii.mask(frame, {"a": "spans", "b": "spans"})
    assert frame.rows() == before


def test_names_that_hold_personal_data_are_replaced():
    names = ["c1", EMAIL, "Email", "First Name", str(CARD)]
    assert pii.safe_names(names) == ["c1", "c1_", "Email", "First Name", "c4"]
    assert pii.safe_names(["Culmen Length (mm)", "Marta Kowalczyk"]) == ["Culmen Length (mm)", "c1"]
    assert pii.mask(pl.DataFrame({EMAIL: [1], "n": [2]})).columns == ["c0", "n"]


@given(st.lists(st.integers(1, 2**64 - 1), min_size=1))
def test_luhn_agrees_with_stdnum(numbers):
    assert cards.is_luhn_valid(np.array(numbers, np.uint64)).tolist() == [
        luhn.is_valid(str(n)) for n in numbers
    ]


@given(st.lists(st.lists(st.tuples(st.text(max_size=20), st.booleans()), max_size=4), min_size=1))
def test_replace_spans_matches_reference(rows):
    rows = [[("first", True)], *rows]
    findings = [
        (row, start := len("".join(text for text, _ in pieces[:at]).encode()), start + len(text.encode()))
        for row, pieces in enumerate(rows)
        for at, (text, chosen) in enumerate(pieces)
        if chosen
    ]
    texts = pl.Series(["".join(text for text, _ in pieces) for pieces in rows])
    spliced = replace_spans(texts, *np.array(findings).T, lambda cut: "<" + cut + "é>")
    assert spliced.to_list() == [
        "".join(f"<{t}é>" if chosen else t for t, chosen in pieces) for pieces in rows
    ]


def test_shared_cases(public_data):
    for line in (public_data.parent / "cases" / "pii.jsonl").read_text().splitlines():
        case = json.loads(line)
        masked = pii.mask(pl.DataFrame({"note": [case["text"]]}))["note"][0]
        assert not [part for part in case["hide"] if part in masked], masked
        assert all(part in masked for part in case["keep"]), masked


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("ssn", [536904399], [None]),
        ("dob", [None, "1980-01-02"], [None, MASK]),
        ("contact", {"phone": {"home": 2025550143}}, {"phone": {"home": None}}),
        ("surnames", ["Long"], [MASK]),
        ("order", {"buyer": {"name": "Long"}}, {"buyer": {"name": MASK}}),
        ("name", {"first": "Will", "last": "Long"}, {"first": MASK, "last": MASK}),
        ("order", {"size": {"name": "long"}}, {"size": {"name": "long"}}),
    ],
)
def test_parent_field_labels_value_in_json_and_structs(name, value, expected):
    masker = pii.Masker(pii.Policy())
    assert masker(pl.DataFrame({name: [value]}))[name].to_list() == [expected]
    assert json.loads(masker(pl.DataFrame({name: [json.dumps(value)]})).item()) == expected
