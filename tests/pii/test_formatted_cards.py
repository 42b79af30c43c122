"""Card numbers that a spreadsheet has formatted as amounts."""

import re
from decimal import Decimal

import polars as pl
import pytest

from hushlake import pii, synthetic

CARDS = [*synthetic.payments(200, 40)["card"].cast(pl.Int64).unique(), 378282246310005, 4222222222222]
KEY = b"k" * 32


FORMS = [("{}", mark) for mark in ",. \u00a0\u202f'’_"] + [
    *(("{}.00", ""), ("{}.000000", ""), ("${}.00", ","), ("{},00 €", "."), ("{},-", ".")),
    *(("R{}", ","), ("CHF {}.00", "'"), ("{},00 kr", " "), ("{}.00USD", ",")),
]
WRITERS = [
    *(lambda card, form=form, mark=mark: form.format(f"{card:,}".replace(",", mark)) for form, mark in FORMS),
    lambda card: "₹" + re.sub(r"\B(?=(\d\d)*\d{3}$)", ",", str(card)),
    lambda card: f"{Decimal(card):E}".replace("+", ""),  # as Java and Spark write a double
    lambda card: f"{Decimal(card):.18e}",  # and NumPy
]


@pytest.mark.parametrize("write", WRITERS, ids=[write(4111111111111111) for write in WRITERS])
def test_formatted_card_is_masked_with_same_pseudonym(write):
    texts = pl.Series(list(map(write, CARDS)))
    rare = [text if index % 20 == 0 else "12" for index, text in enumerate(texts)]
    frame = pl.DataFrame({"card": texts, "x": texts, "note": "paid with " + texts + " today", "rare": rare})
    assert all(cells.str.count_matches("[1-9]").max() <= 2 for cells in pii.mask(frame))
    assert pii.pseudonym(texts, KEY, "CARD").equals(pii.pseudonym(pl.Series(CARDS), KEY, "CARD"))


def test_large_amounts_are_unchanged():
    amounts = [f"{4_000_000_000_000 + 7919 * n:,}" for n in range(50)]
    frame = pl.DataFrame({"bytes": amounts, "note": "a budget of 1,250,000,000,000 or 4,000,000,000.00"})
    assert pii.scan(frame)["type"].null_count() == 2
    assert pii.mask(frame).equals(frame)


def test_iban_letters_are_not_stripped_as_currency():
    codes = pl.Series(["BE68 539 007 547 034", "BE68539007547034", "XK68539007547034"])
    spaced, compact, other = pii.pseudonym(codes, KEY, "IBAN")
    assert spaced == compact != other
