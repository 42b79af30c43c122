"""Track data, PIN blocks and security codes, in the layouts of ISO 7813, ISO 8583 and EMV."""

import random
import textwrap

import polars as pl
import pytest

from hushlake import pii
from tests.pii.text.masking import assert_hidden, assert_masked, assert_unchanged, create_faker

FAKE = create_faker()
CARDS = [FAKE.credit_card_number(brand) for brand in ("visa16", "mastercard", "amex", "discover") * 4]


@pytest.mark.parametrize(
    ("prefix", "template", "suffix"),
    [
        ("swipe ;", "{card}=31071010000073900000", "? read"),
        ("F035 [", "{card}D3107101739", "]"),
        ("track2Data: ", "{card}d31071010000739f", ", ok"),
        ("ll ", "37{card}D310710100007390", " end"),
        ("%B", "{card}^OKAFOR/ADA N.MS          ^3107101000000739000000", "?"),
        ("raw=B", "{card}^ /^31071010739", " ok"),
        ("%B", "{card}^LI/WU^31071010739?;{card}=31071010739", "?"),
        ("keyed ", "{card}0731", " today"),
        ("keyed ", "{card}3107739", " today"),
        ("keyed ", "{card}072031739", " today"),
        ("DE55 ", "9F2608C1D2E3F405162738" + "5A08{card:F<16}5F2403310731", " sent"),
        ("icc ", "70195713{card}D3107201000007390F9F1F02", " sent"),
        ("msg ", "02007234054128C28805{length}{card}0000000000000125000731", " sent"),
    ],
)
def test_card_and_joined_data_are_masked_whole(prefix, template, suffix):
    cases = [(prefix, template.format(card=card, length=len(card)), suffix) for card in CARDS]
    assert_masked(cases)


@pytest.mark.parametrize(
    "template",
    [
        "{} 07/31 739",
        "{}|07|2031|739",
        "{}:07:31:739",
        "{},0731,739,12.50",
        "{} exp 07/31 739",
        "{}, expires 07/2031, code 739",
        "{} 739 07/31",
        "{} / 739",
        "{}\n07/31\n739\n",
        "card {} valid thru 7/31 sec 739",
        "{} and the code is 739",
        "CVV2: 739 for {}",
        "{} (07/31) 739",
    ],
)
def test_security_code_beside_a_card_is_masked(template):
    assert_hidden((template.format(card), "739", card[-6:]) for card in CARDS)


@pytest.mark.parametrize("separator", [", ", "\n", " / ", "\t", " | ", "; ", "   ", ". ", "|"])
def test_card_in_separated_groups_is_masked(separator):
    assert_masked(
        ("read as ", separator.join(textwrap.wrap(card, 4)), " twice") for card in CARDS if len(card) == 16
    )


def test_pin_block_and_track_with_truncated_card_are_masked():
    block = "7A3F09C1B25E6D48"
    labels = [
        ("DE52=", ""),
        ("pin block: ", " ok"),
        ('{"52": "', '"}'),
        ("<PINBlock>", "</PINBlock>"),
        ("F052 [", "]"),
    ]
    labels += [('<field id="52" value="', '"/>'), ("encryptedPin=", "&n=1")]
    assert_masked((prefix, block, suffix) for prefix, suffix in labels)
    assert_hidden(
        [(";476173******0010=31071010000739?", "0739"), ("%B476173******0010^LI/WU^3107101739?", "WU", "739")]
    )


def test_card_in_a_track_gets_the_pseudonym_of_the_card():
    key = "a key that only tests use"
    masked = pii.Masker(pii.Policy(types={"CARD": "pseudonym"}), key)(
        pl.DataFrame({"t": [f"{CARDS[0]}=3107101739"]})
    )
    assert masked.item() == pii.pseudonym(pl.Series(CARDS[:1]), key, "CARD")[0] + "=" + "*" * 10


def test_amounts_beside_cards_and_long_ids_are_kept():
    for suffix in (" 250.00", " 250 USD", ",250,approved", " on 07/08/2024", " exp 07/31"):
        assert_masked(("paid ", card, suffix) for card in CARDS)
    generator = random.Random(1)
    assert_unchanged(f"tracking {generator.randrange(10**19, 10**24)}" for _ in range(2000))


@pytest.mark.parametrize("separator", ["", " ", "^", "#", ">", "¿", ")"])
def test_track_2_with_another_separator_is_masked(separator):
    assert_masked(("read ", f"{card}{separator}28072010000443", " ok") for card in CARDS)


@pytest.mark.parametrize(
    "template", ["{}, {}, {} and {}", "{}, then {}, then {}, then {}", "{}...{}...{}...{}", "{} {}{} {}"]
)
def test_card_in_irregular_groups_is_masked(template):
    cards = [card for card in CARDS if len(card) == 16]
    assert_masked(("it is ", template.format(*textwrap.wrap(card, 4)), " ok") for card in cards)


def test_security_code_after_a_month_name_or_a_joined_label_is_masked():
    templates = ("{} July 2028 739", "{} expires Jul 28, code 739", "{}exp0728cvv739")
    assert_hidden((template.format(card), card, "739") for template in templates for card in CARDS)


@pytest.mark.parametrize("separator", [" ", "-", "."])
def test_card_in_three_digit_groups_is_masked(separator):
    groups = [textwrap.wrap(card, 3) for card in CARDS]
    groups += [[*textwrap.wrap(card[:12], 3), card[12:]] for card in CARDS]
    groups += [[card[:-12], *textwrap.wrap(card[-12:], 3)] for card in CARDS]
    assert_masked(("paid with ", separator.join(group), " today") for group in groups)


def test_cid_labels_only_a_security_code():
    assert_masked(
        (label, code, " given")
        for label in ("CID: ", "Amex CID ", "cid: ", "the CID is ", "CID=")
        for code in ("7391", "739")
    )
    assert_unchanged(["CID: 48213377", "GET /offers?cid=739", "lucid: 7391"])
