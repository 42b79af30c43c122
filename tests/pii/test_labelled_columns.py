"""A header or a key column labels single cells, on every path that masks."""

import polars as pl
import pytest

from hushlake import pii
from tests.pii.text.masking import create_faker

MASK = "*" * 10
FAKE = create_faker()
ATTRIBUTES = [
    ("_billing_phone", "2025550187", MASK),
    ("BirthDate", "1971-03-09", MASK),
    ("Social Security Number", "612487730", MASK),
    ("last_name", "Young", MASK),
    ("What is your date of birth?", "it's 9/3/71", f"it's {MASK}"),
    ("pin", "7391", MASK),
    ("loyalty_points", "612487730", "612487730"),
    ("signup_date", "1971-03-09", "1971-03-09"),
    ("ssn", None, None),
    (None, "silver", "silver"),
]


@pytest.mark.parametrize(
    "names",
    [("attribute", "value"), ("FieldName", "FieldValue"), ("question", "answer"), ("k", "v"), ("c1", "c2")],
)
def test_key_column_labels_the_value_in_its_row(names):
    keys, values, expected = zip(*ATTRIBUTES, strict=True)
    frame = pl.DataFrame(dict(zip(names, (keys, values), strict=True)))
    masker = pii.Masker(pii.Policy({names[0]: pii.Rule("drop")}))
    assert tuple(masker(frame)[names[1]]) == expected
    assert tuple(masker(row).item() for row in frame.iter_slices(1)) == expected
    assert tuple(pii.mask(pl.concat([frame] * 100))[names[1]]) == expected * 100


def test_key_column_labels_numbers_and_struct_fields():
    frame = pl.DataFrame({"key": ["ssn", "points"], "value_int": [612487730, 612487730]})
    assert pii.mask(frame)["value_int"].to_list() == [None, 612487730]
    fields = [{"name": "password", "value": "marigold"}, {"name": "tier", "value": "silver"}]
    masked = pii.mask(pl.DataFrame({"fields": [fields], "item": [{"password": {"S": "marigold"}}]})).row(0)
    assert [field["value"] for field in masked[0]] == [MASK, "silver"]
    assert masked[1] == {"password": {"S": MASK}}


@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("SSN", "612487730"),
        ("birth_dt", "1971-03-09"),
        ("mobile", "2025550187"),
        ("cvv", "739"),
        ("passport", "K4471902"),
        ("dl_nbr", "K4471902"),
    ],
)
@pytest.mark.parametrize("filler", ["refused", "ask again next visit", "0", None])
def test_header_labels_one_value_among_filler(header, value, filler):
    cells = [filler] * 5000
    cells[3217] = value
    assert pii.mask(pl.DataFrame({header: cells}))[header][3217] == MASK


def test_header_labels_one_number_among_zeros():
    assert pii.mask(pl.DataFrame({"ssn": [0] * 999 + [612487730]}))["ssn"][-1] is None


@pytest.mark.parametrize("template", ['="{}"', "'{}", "\t{}", '"{}"', '=T("{}")', "`{}"])
def test_spreadsheet_wrapper_does_not_hide_a_columns_type(template):
    frame = pl.DataFrame(
        {
            "ssn": [template.format(FAKE.ssn().replace("-", "")) for _ in range(30)],
            "dob": [template.format(FAKE.date_of_birth()) for _ in range(30)],
            "zip": [template.format(FAKE.zipcode()) for _ in range(30)],
        }
    )
    assert pii.scan(frame)["type"].to_list() == ["US_SSN", "DOB", "POSTCODE"]


@pytest.mark.parametrize(
    "header", ["BRTH_DTE", "bth_dt", "dt_nasc", "FCH_NAC", "geb_dat", "dt_naiss", "DOBs"]
)
def test_abbreviated_header_states_a_birth_date(header):
    frame = pl.DataFrame({header: [FAKE.date_of_birth() for _ in range(30)]})
    assert pii.scan(frame)["type"].item() == "DOB"


def test_security_code_column_is_found_beside_a_card():
    rows = [
        (
            FAKE.credit_card_number("visa16"),
            FAKE.credit_card_expire(),
            FAKE.numerify("###"),
            FAKE.numerify("%#.##"),
        )
        for _ in range(40)
    ]
    for names in (
        ["c0", "c1", "c2", "c3"],
        ["pan", "exp", "cid", "amount"],
        ["pan", "exp", "sec_code", "amount"],
    ):
        assert pii.scan(pl.DataFrame(rows, names, orient="row"))["type"].to_list() == [
            "CARD",
            None,
            "SECRET",
            None,
        ]


@pytest.mark.parametrize(
    "names", [("trait", "data"), ("what", "entered"), ("item", "result"), ("ATTRIB", "ATTRIB_TXT")]
)
def test_label_cell_labels_the_next_cell_under_any_column_names(names):
    rows = [
        ("date_of_birth", "1971-03-09", MASK),
        ("SSN", "612487730", MASK),
        ("home_phone", "2025550187", MASK),
        ("points", "612487730", "612487730"),
    ]
    keys, values, expected = zip(*rows, strict=True)
    frame, masker = pl.DataFrame(dict(zip(names, (keys, values), strict=True))), pii.Masker(pii.Policy())
    assert tuple(masker(row).item(0, 1) for row in frame.iter_slices(1)) == expected
    assert tuple(masker(pl.concat([frame] * 100))[names[1]]) == expected * 100


def test_category_does_not_label_the_next_cell():
    frame = pl.DataFrame(
        {"channel": ["mobile", "password"], "outcome": ["4471902", "solved"]}
        | {"form": ["passport", "passport"], "applications": [1250000, 4471902]}
    )
    assert pii.Masker(pii.Policy())(frame).equals(frame)


@pytest.mark.parametrize(
    "words", ["red green black white brown gray rose", "paris london berlin austin york lyon"]
)
def test_ordinary_word_joined_to_an_id_is_no_personal_column(words):
    keys = [f"{word}|{20_000 + index}" for index, word in enumerate(words.split() * 10)]
    assert pii.scan(pl.DataFrame({"lookup": keys}))["type"].item() is None


@pytest.mark.parametrize(
    "template", ["{id}_{name}", "{name}-{id}", "{id}{name}", "{id}.{name}", "{id}|{name}", "acct/{id}/{name}"]
)
def test_surname_joined_to_an_id_is_masked(template):
    keys = [template.format(id=20_000 + index, name=FAKE.last_name().lower()) for index in range(60)]
    assert not set(keys) & set(pii.mask(pl.DataFrame({"lookup": keys}))["lookup"])


HEADERS = """
Closing Bal.|Card Brand|Bill Amount|Ship Mode|Address Line 1|Street 2|Grant Total
Max Temp|Net Sales|Min Qty|Trans. Date|Chq No.|Avg Dur.|Del. Charge
Cust Ref|Sort Code|Store Lane|Gross Wt|Fare Class|Day Rate|Mark Up
Unit Price|Buchung Text|Saldo Final|Montant Net|Ben. Type|Val Dt|Dr Amount
Cr Amount|Price Band|Post Town|Sales Rep|Long Desc|Order Lead Time|Page Views
Bank Fee|Job Title|Batch No|Tax Cat.|Exp Mon|Sepal Width|Body Mass
Hall Pass|Res. Status
"""


def test_ordinary_headers_keep_their_names():
    headers = HEADERS.strip().replace("\n", "|").split("|")
    assert [header for header in headers if pii.safe_names([header]) != [header]] == []
    assert pii.safe_names(headers) == headers


def test_personal_headers_are_renamed():
    headers = [*(FAKE.name() for _ in range(60)), *(FAKE.street_address() for _ in range(20)), "Sales Maria"]
    renamed = [header for header in headers if pii.safe_names([header]) == ["c0"]]
    assert len(renamed) >= 77


@pytest.mark.parametrize(
    "template", ["-{:,}", "({:,})", "-${:,}.00", "(${:,}.00)", "$ ({:,}.00)", "{:,}.00-"]
)
def test_card_formatted_as_a_negative_amount_keeps_its_pseudonym(template):
    cards, key = [int(FAKE.credit_card_number("visa16")) for _ in range(60)], "a key that only tests use"
    texts = pl.Series([template.format(card) for card in cards])
    assert pii.pseudonym(texts, key, "CARD").equals(pii.pseudonym(pl.Series(cards), key, "CARD"))
