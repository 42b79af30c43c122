"""`verify` detects values that masking misses, and reports no false positives on ordinary identifiers."""

import base64
import hashlib
import random
import uuid
from itertools import pairwise
from urllib.parse import quote

import polars as pl
import pytest

from hushlake.verify.cards import filter_cards
from hushlake.verify.cells import LeakScanner
from hushlake.verify.values import SensitiveValueMatcher
from tests.governance.test_verify import rewrite_columns
from tests.project.projects import (
    create_project,
    create_trained_project,
    generate_payments,
    write_source_file,
)

# Test numbers that payment providers publish.
CARDS = ["4012888888881881", "5105105105105100", "2223003122003222", "378282246310005", "6011000990139424"]
EMAIL = "mira.holt@example.org"


def split_card(card, separator):
    sizes = (0, 4, 10, 15) if len(card) == 15 else (0, 4, 8, 12, 16)
    return separator.join(card[start:end] for start, end in pairwise(sizes))


def encode_base64(text):
    return base64.b64encode(text.encode()).decode()


ENCODINGS = {
    "html": lambda text: "".join(f"&#{ord(character)};" for character in text),
    "url": lambda text: "https://example.org/pay?q=" + "".join(f"%{byte:02x}" for byte in text.encode()),
    "quoted_printable": lambda text: f"{text[:9]}=\r\n{text[9:]}=20",
    "base64": lambda text: f"payload {encode_base64(f'to: {text}')}",
    "base64_in_path": lambda text: f"example.org/t/{encode_base64(text).rstrip('=')}",
    "wrapped_base64": lambda text: base64.encodebytes(f"{'x ' * 25}{text}".encode()).decode(),
    "nested": lambda text: quote(encode_base64(f"to={quote(text)}&a=?")),
    "json_escapes": lambda text: "".join(f"\\u{ord(character):04x}" for character in text),
    "hex": lambda text: text.encode().hex(),
    "fullwidth": lambda text: "".join(chr(ord(character) + 0xFEE0) for character in text),
    "zero_width": "\u200b".join,
    "inline_tags": lambda text: f"{text[:6]}<b>{text[6:9]}</b>{text[9:]}",
}
DIGIT_WORDS = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
LAYOUTS = {
    "bare": lambda card: f"paid with {card}.",
    "float": lambda card: f"{card}.0",
    "track_1": lambda card: f"%B{card}^HOLT/MIRA^2812101000000000?",
    "track_2": lambda card: f";{card}=28121010000012300000?",
    "emv": lambda card: f"{card}D28121010000012300F",
    "expiry": lambda card: f"{card}1228",
    "expiry_and_code": lambda card: f"{card}1228123",
    "zero_padded": lambda card: card.zfill(19),
    "labelled_run": lambda card: f"card record {card}000000012550",
    "spaces_and_expiry": lambda card: f"{split_card(card, ' ')} 12 28",
    "dots": lambda card: split_card(card, "."),
    "nbsp": lambda card: split_card(card, "&nbsp;"),
    "en_dash": lambda card: split_card(card, "\u2013"),
    "line_break": lambda card: f"{card[:7]}\n{card[7:]}",
    "each_digit": " ".join,
    "spoken": lambda card: " ".join(DIGIT_WORDS[int(digit)] for digit in card),
    "arabic_digits": lambda card: "".join(chr(0x660 + int(digit)) for digit in card),
}


def find_leaking_cells(cells, known=()):
    identifiers = SensitiveValueMatcher([pl.Series("", list(known), pl.String)])
    scanner = LeakScanner(identifiers, SensitiveValueMatcher([]), filter_cards(identifiers.values))
    return set(scanner.find_leaks(pl.Series(cells).unique())["cell"])


def append_luhn_digit(prefix):
    doubled = (sum(divmod(int(digit) * (2 - index % 2), 10)) for index, digit in enumerate(prefix[::-1]))
    return f"{prefix}{-sum(doubled) % 10}"


def generate_digits(rng, length):
    return "".join(rng.choices("0123456789", k=length))


@pytest.mark.parametrize("name", [*LAYOUTS, *ENCODINGS])
def test_single_unknown_card_is_found(name):
    ordinary = [f"order {index} shipped on 2026-03-01 12:00:00" for index in range(20)]
    for card in CARDS:
        cell = (LAYOUTS | ENCODINGS)[name](card)
        assert find_leaking_cells([*ordinary, cell]) == {cell}


@pytest.mark.parametrize("name", ENCODINGS)
def test_encoded_source_value_is_found(name):
    cell, other = map(ENCODINGS[name], (EMAIL, "support@example.org"))
    assert find_leaking_cells([cell, other], [EMAIL]) == {cell}


IDENTIFIERS = {
    "pseudonym": lambda rng: f"by {rng.randbytes(16).hex()}",
    "sha256": lambda rng: hashlib.sha256(rng.randbytes(8)).hexdigest(),
    "uuid": lambda rng: str(uuid.UUID(bytes=rng.randbytes(16))),
    "random_base64": lambda rng: base64.b64encode(rng.randbytes(30)).decode(),
    "int64": lambda rng: str(rng.getrandbits(63)),
    "visa_like_order": lambda rng: f"card payment for order 4{generate_digits(rng, 15)}",
    "voucher": lambda rng: split_card(generate_digits(rng, 16), "-"),
    "tracking_number": lambda rng: f"parcel {generate_digits(rng, 22)}",
    "epoch_microseconds": lambda rng: f"17{generate_digits(rng, 14)}",
    "compact_timestamp": lambda rng: f"2403011200{generate_digits(rng, 6)}",
    "iso_timestamp": lambda rng: f"2024-03-01 12:00:00.{generate_digits(rng, 9)}",
    "fraction": lambda rng: f"[{rng.random()}, {rng.random() * 100}]",
    "imei": lambda rng: append_luhn_digit(f"35{generate_digits(rng, 12)}"),
    "siret": lambda rng: append_luhn_digit(generate_digits(rng, 13)),
    "ean": lambda rng: f"4{generate_digits(rng, 12)}",
    "phone": lambda rng: f"+49 30 {generate_digits(rng, 8)} {generate_digits(rng, 4)}",
}


@pytest.mark.parametrize("name", IDENTIFIERS)
@pytest.mark.parametrize("row_count", [20, 5000])
def test_ordinary_identifiers_are_not_reported(name, row_count):
    rng = random.Random(row_count)
    assert find_leaking_cells([IDENTIFIERS[name](rng) for _ in range(row_count)]) == set()


def test_single_card_among_serial_ids_is_found():
    ids = [str(4012 * 10**12 + index) for index in range(500)]
    assert find_leaking_cells(ids) == set()
    assert find_leaking_cells([*ids, CARDS[0]]) == {CARDS[0]}


def test_cards_among_ids_are_found_by_share_or_as_known_values():
    rng = random.Random(0)
    ids = [generate_digits(rng, 16) for _ in range(1000)]
    cards = [append_luhn_digit(f"4{generate_digits(rng, 14)}") for _ in range(100)]
    assert find_leaking_cells(ids + cards) >= set(cards)
    assert find_leaking_cells(ids + cards[:1], cards[:1]) == {cards[0]}
    records = [f"77{card}{generate_digits(rng, 12)}" for card in cards]
    assert find_leaking_cells(records[:3]) == set(records[:3])
    assert find_leaking_cells(records[:1], cards) == {records[0]}


SETTINGS = """
[tables.orders]
source = "in"
[tables.orders.columns]
email = { type = "text", pii = "EMAIL", action = "pseudonym" }
note = { type = "text", action = "keep" }
reference = { type = "int", action = "keep" }
"""


def list_failures(project):
    return [(finding.subject, finding.detail.split(". ")[0]) for finding in project.verify().failures]


def test_finding_names_table_column_row_and_kind_without_value(tmp_path):
    rows = {
        "email": [EMAIL, None, None],
        "note": ["none", LAYOUTS["track_2"](CARDS[0]), encode_base64(EMAIL)],
        "reference": [int(CARDS[1]), 7, 8],
    }
    project = create_project(tmp_path, SETTINGS, {"a.csv": pl.DataFrame(rows)})
    project.run()
    first_row = project.open_table("orders").scan().collect()["_row"].min()
    assert list_failures(project) == [
        ("orders", f"Column 'note' holds card track data in 1 cell: row {first_row + 1} of a.csv"),
        ("orders", f"Column 'note' holds a sensitive source value in 1 cell: row {first_row + 2} of a.csv"),
        ("orders", f"Column 'reference' holds a card number in 1 cell: row {first_row} of a.csv"),
    ]


def test_declared_card_column_is_reported_without_failure(tmp_path):
    settings = SETTINGS.replace('"int", action', '"int", pii = "CARD", action')
    project = create_project(tmp_path, settings, {"a.csv": f"email,note,reference\n,none,{CARDS[1]}\n"})
    project.run()
    report = project.verify()
    assert report.ok and "'reference' holds card numbers, which its policy keeps" in str(report)


def test_card_in_column_name_is_reported_by_position(tmp_path):
    project = create_project(tmp_path, SETTINGS, {"a.csv": "email,note,reference\n,none,1\n"})
    project.run()
    table = project.open_table("orders")
    files = [table.stage(table.scan().collect().with_columns(pl.lit(1).alias(f"x{CARDS[0]}")))]
    table.commit(table.state, files, table.files, schema=table.get_merged_schema(files))
    assert ("orders", f"The name of column {len(table.schema)} holds a card number.") in list_failures(
        project
    )
    assert CARDS[0] not in str(project.verify())


@pytest.mark.slow
def test_side_tables_and_group_histories_are_searched(tmp_path):
    events, track = generate_payments(1200), LAYOUTS["track_2"](CARDS[4])
    extra_settings = (
        '[groups.tiers]\nid = "card"\ntime = "at"\ncolumns = { tier = { type = "text", action = "keep" } }\n'
    )
    project = create_trained_project(tmp_path, events[:1100], extra_settings=extra_settings)
    write_source_file(tmp_path, "later.csv", events[1100:].write_csv() + "p,1,never,1,0\n")
    project.run()
    assert project.verify().ok
    with project.groups() as groups:
        groups.put("tiers", {"card": "c", "at": "2026-01-01T00:00:00Z", "tier": track})
    rewrite_columns(project, "_rejected/payments", pl.lit(track).alias("reason"))
    rewrite_columns(project, "_decisions/fraud", pl.lit(float(CARDS[0])).alias("amount"))
    subjects = {finding.subject for finding in project.verify().failures if finding.check == "leaks"}
    assert subjects == {"tiers", "_rejected/payments", "_decisions/fraud"}
