"""Columns that only look personal, and personal ones that have no header to say so."""

import random
import string

import polars as pl
import pytest
from faker import Faker

from hushlake import HushlakeError, pii
from hushlake.pii import Masker, Policy, Rule

MASK = "*" * 10
CARD = 4111111111111111


def mask_values(action, values):
    return Masker(Policy({"x": Rule(action)}))(pl.DataFrame({"x": values}))["x"].to_list()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("office", ["Austin", "Charlotte", "Madison", "Florence"]),
        ("merchant", ["Wendy's", "Dan Murphy's", "Ben & Jerry's"]),
        ("productName", ["Calvin Klein Jeans", "Billy Bookcase", "Ralph Lauren"]),
        ("c0", ["Charlotte", "Madison", "Lyon", "Prague", "Oslo", "Sofia", "Adelaide"]),
        ("c0", ["มีนาคม", "มิถุนายน", "กุมภาพันธ์", "กันยายน"]),
        ("track", ["Love Child", "Rusty Cage", "Apollo 13", "Clovis Muni", "Luke Afb"]),
        ("order", ['{"city": "Charlotte", "items": [{"name": "Billy Bookcase"}]}']),
        ("zone", ["Europe/Sofia", "Australia/Adelaide"]),
    ],
)
def test_namesakes_are_unchanged(name, values):
    assert pii.mask(pl.DataFrame({name: values}))[name].to_list() == values


@pytest.mark.parametrize("action", ["spans:things", "spans:brands"])
@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("Engraved mug for Maria Lopez", "Lopez"),
        ("ZELLE TO ANDRE BAPTISTE", "BAPTISTE"),
        ("Maria said the box was empty", "Maria"),
        ("Mrs Okafor", "Okafor"),
        ("418 Larkspur Lane", "Larkspur"),
        ("kim@example.com", "kim"),
    ],
)
def test_people_among_namesakes_are_masked(action, text, secret):
    assert secret not in mask_values(action, [text])[0]


@pytest.mark.parametrize("action", ["spans:things", "spans:brands"])
def test_full_name_among_namesakes_is_masked(action):
    names = ["John Smith", "Priya Raghunathan", "Wang Wei", "Lopez, Maria", "Oluwaseun Adeyemi"]
    assert not any(map(str.isalpha, "".join(mask_values(action, names))))


@pytest.mark.parametrize("name", ["product_review", "ticket title", "assignee", "c0"])
def test_other_columns_keep_the_full_search(name):
    frame = pl.DataFrame({name: ["Unassigned"] * 40 + ["Open", "Closed", "Priya"]})
    assert "Priya" not in pii.mask(frame)[name]


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_hinted_ids_are_unchanged_in_single_row_batches(dtype):
    rng = random.Random(0)
    ids = pl.Series([rng.randrange(4 * 10**18, 5 * 10**18) for _ in range(200)]).cast(dtype)
    action = pii.scan(ids.to_frame("x"))["action"].item()
    assert action == "spans:ids:19"
    assert [mask_values(action, ids[at : at + 1])[0] for at in range(200)] == ids.to_list()
    assert mask_values(action, pl.Series([CARD]).cast(dtype))[0] in (None, MASK)


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_card_among_ids_is_detected_by_prefix(dtype):
    ids = pl.Series(range(4005 * 10**12, 4005 * 10**12 + 200)).cast(dtype)
    action = pii.scan(ids.to_frame("order_id"))["action"].item()
    assert action == "spans:ids:16:40049990-40050010" and mask_values(action, ids) == ids.to_list()
    assert mask_values(action, pl.Series([CARD]).cast(dtype))[0] in (None, MASK)


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
@pytest.mark.parametrize(
    ("first_id", "stride", "card"),
    [
        (4000 * 10**12, 1, "4012888888881881"),
        (4000 * 10**12, 7, "4000056655665556"),
        (5100 * 10**12, 1000, "5105105105105100"),
        (370 * 10**12, 3, "371449635398431"),
    ],
)
def test_card_with_the_first_digits_of_serial_ids_is_masked(dtype, first_id, stride, card):
    ids = pl.Series(range(first_id, first_id + 500 * stride, stride)).cast(dtype)
    action = pii.scan(ids.to_frame("order_id"))["action"].item()
    later_ids = pl.Series(range(first_id, first_id + 10**6 * stride, 997 * stride)).cast(dtype)
    assert mask_values(action, later_ids) == later_ids.to_list()
    mixed = pl.concat([ids, pl.Series([card]).cast(dtype)]).to_frame("order_id")
    *masked_ids, masked_card = pii.mask(mixed)["order_id"]
    assert masked_ids == ids.to_list() and masked_card in (None, MASK)


def test_ids_that_start_with_a_date_are_kept_on_later_days():
    ids, later_ids = (pl.Series(range(day * 10**10, day * 10**10 + 200)) for day in (260314, 260620))
    action = pii.scan(ids.to_frame("order_id"))["action"].item()
    assert mask_values(action, later_ids) == later_ids.to_list()


def test_name_like_headers_are_kept_unless_row_is_data():
    headings = ["Buchungstag", "Betrag", "día", "WARD", "상태"]
    assert pii.safe_names(headings) == headings
    assert pii.safe_names(["Maria", "Koch"]) == ["c0", "c1"]
    assert pii.safe_names(["Brennecke", "12.50"]) == ["c0", "12.50"]


def test_ids_with_many_cards_get_no_hint():
    rng, fake = random.Random(0), Faker()
    fake.seed_instance(0)
    numbers = [rng.randrange(4 * 10**15, 5 * 10**15) for _ in range(150)]
    numbers += [int(fake.credit_card_number("visa16")) for _ in range(50)]
    assert pii.scan(pl.DataFrame({"ref": numbers}))["action"].item() == "spans"


def test_spans_argument_validation_and_narrowing():
    with pytest.raises(HushlakeError, match="spans:things"):
        Rule("spans:places")
    with pytest.raises(HushlakeError, match="an action for a column"):
        pii.mask(pl.DataFrame({"x": [1]}), {"PERSON": "spans"})
    assert Rule("spans").narrows(Rule("spans:things")) and not Rule("spans:things").narrows(Rule("spans"))


@pytest.mark.parametrize(
    ("expected", "make"),
    [
        ("US_SSN", lambda fake: fake.ssn().replace("-", "")),
        ("POSTCODE", lambda fake: fake.zipcode()),
        ("POSTCODE", lambda fake: fake.numerify("#####-###")),
        ("SECRET", lambda fake: fake.lexify("?" * 40, string.ascii_letters + string.digits)),
        ("SECRET", lambda fake: fake.lexify("?" * 9, string.printable[:94])),
        ("USERNAME", lambda fake: f"{fake.word()}_{fake.year()}"),
        ("NATIONAL_ID", lambda fake: fake.passport_number()),
        ("NATIONAL_ID", lambda fake: fake.bothify("##??#####").upper()),
        (None, lambda fake: fake.numerify("C00#####")),
        (None, lambda fake: fake.numerify("%####")),
        (None, lambda fake: fake.numerify("%########")),
        (None, lambda fake: fake.numerify("sku_####")),
        (None, lambda fake: fake.sha256()),
        (None, lambda fake: fake.word()),
    ],
)
def test_unnamed_columns_in_a_table_of_people(expected, make):
    fake = Faker()
    fake.seed_instance(0)
    frame = pl.DataFrame({"c0": [fake.email() for _ in range(80)], "c1": [make(fake) for _ in range(80)]})
    assert pii.scan(frame)["type"][1] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Aadhaar 1234 5678 9012, thanks", f"Aadhaar {MASK}, thanks"),
        ("her ID number is 8001015009080", f"her ID number is {MASK}"),
        ("CPF 123.456.789-00", f"CPF {MASK}"),
        ("rijksregisternummer: 85 07 30 033 28", f"rijksregisternummer: {MASK}"),
        ("passport no x1234567", f"passport no {MASK}"),
        ("MRN: 00482913", f"MRN: {MASK}"),
        ("NIE X1234567A, Tax ID 12-3456789", f"NIE {MASK}, Tax ID {MASK}"),
        ("Order ID number 48291365", None),
        ("passport expires 2031-04-12", None),
        ("passport sent, order 48291365", None),
        ("Firefox rv:1.9.3.20", None),
    ],
)
def test_an_identifier_after_its_name_needs_no_valid_form(text, expected):
    assert mask_values("spans", [text]) == [expected or text]
