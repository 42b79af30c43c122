"""Values are found through encodings, line breaks and dictation. The standard library does the encoding."""

import base64
import gzip
import json
import quopri
import random
import re
import textwrap
import urllib.parse
import uuid
from email.header import Header
from html.entities import codepoint2name

import polars as pl
import pytest

from hushlake import pii
from tests.pii.text.masking import assert_hidden, assert_masked, assert_unchanged, create_faker, mask_texts

FAKE = create_faker()
CARDS = [FAKE.credit_card_number("visa16") for _ in range(6)]
GROUPED_CARDS = [" ".join(textwrap.wrap(card, 4)) for card in CARDS]
VALUES = [
    *GROUPED_CARDS,
    *(FAKE.safe_email() for _ in range(6)),
    "+44 20 7946 0123",
    "612-48-7730",
    "José García",
]


def encode_base64(raw):
    return base64.b64encode(raw if isinstance(raw, bytes) else raw.encode()).decode()


def escape_marks(text, escape):
    return re.sub(r"[^A-Za-z0-9]", lambda match: escape(match[0]), text)


def escape_bytes(text, template):
    return "".join(template.format(byte) for byte in text.encode())


def escape_html(text):
    return escape_marks(text.replace(" ", "\xa0"), lambda c: f"&{codepoint2name.get(ord(c), f'#{ord(c)}')};")


def quote_url(text):
    return urllib.parse.quote(text, safe="")


ENCODERS = {
    "named entities": escape_html,
    "entities twice": lambda text: escape_html(text).replace("&", "&amp;"),
    "decimal entities": lambda text: "".join(f"&#{ord(c)};" for c in text),
    "hexadecimal entities": lambda text: "".join(f"&#x{ord(c):X};" for c in text),
    "quoted-printable": lambda text: escape_marks(text, lambda c: escape_bytes(c, "={:02X}")),
    "soft break": lambda text: f"{text[:7]}=\r\n{text[7:]}",
    "MIME word": lambda text: Header(text, "utf-8").encode(),
    "Latin-1 MIME word": lambda text: Header(text, "iso-8859-1").encode(),
    "form": urllib.parse.quote_plus,
    "URL twice": lambda text: quote_url(quote_url(text)),
    "URL three times": lambda text: quote_url(quote_url(quote_url(text))),
    "URL, every byte": lambda text: escape_bytes(text, "%{:02x}"),
    "byte escapes": lambda text: escape_bytes(text, "\\x{:02x}"),
    "octal escapes": lambda text: escape_bytes(text, "\\{:03o}"),
    "Unicode escapes": lambda text: "".join(f"\\u{ord(c):04x}" for c in text),
    "Unicode escapes twice": lambda text: escape_marks(text, lambda c: f"\\\\u{ord(c):04x}"),
    "base64": encode_base64,
    "base64 twice": lambda text: encode_base64(encode_base64(text)),
    "base64 in a URL": lambda text: quote_url(encode_base64(text)),
    "URL-safe base64": lambda text: (
        base64.urlsafe_b64encode(f"ok??? >>> {text} ~~~".encode()).decode().strip("=")
    ),
    "wrapped base64": lambda text: (
        base64.encodebytes(f"{'so far so good, ' * 9}{text}".encode()).decode().strip()
    ),
    "base64 of JSON": lambda text: encode_base64(json.dumps({"n": 1, "detail": text})),
    "base64 of entities": lambda text: encode_base64(escape_html(text)),
    "base64 of gzip": lambda text: encode_base64(gzip.compress(f"sent to {text}".encode(), mtime=0)),
    "base64 of UTF-16": lambda text: encode_base64(text.encode("utf-16-le")),
    "hexadecimal": lambda text: text.encode().hex(),
    "spaced hexadecimal": lambda text: text.encode().hex(" ").upper(),
}


@pytest.mark.parametrize("encoding", ENCODERS)
def test_encoded_value_is_masked_and_surrounding_text_is_kept(encoding):
    encoded = [ENCODERS[encoding](value) for value in VALUES]
    assert_masked(("naïve copy: ", value, " was received") for value in encoded)
    assert_masked(('{"seq": 4, "body": "', json.dumps(value)[1:-1], '"}') for value in encoded)


def test_label_is_read_through_encodings():
    documents = ["<pin>7391</pin>", '{"name": "cvc", "value": "739"}', "birth date: 1971-03-09"]
    assert_hidden(
        (ENCODERS[name](text), "739", "1971") for name in ("named entities", "form") for text in documents
    )
    assert_masked(("/v1/events/", encode_base64(text), "?retry") for text in documents)


def test_quoted_printable_message_is_masked_at_every_wrap_position():
    cases = []
    for padding in range(40, 76):
        body = quopri.encodestring(f"{'-' * padding} Grüße, {GROUPED_CARDS[0]} ok".encode()).decode()
        cases.append(re.sub(r"=[\dA-F]{2}", "", mask_texts([body])[0]))
    assert not any(re.search(r"\d", masked) for masked in cases)


def test_value_is_masked_across_line_breaks_and_inline_tags():
    values = [
        *GROUPED_CARDS[:2],
        "DE89 3704 0044 0532 0130 00",
        "612-48-7730",
        "(202) 555-0187",
        "202-555-0187",
    ]
    assert_masked(
        (
            "please note ",
            value[: gap.start()] + gap[0].strip() + line_break + value[gap.end() :],
            " for later",
        )
        for value in values
        for gap in re.finditer("[ -]", value)
        for line_break in ("\n", "\r\n", "\n> ")
    )
    assert_masked(("use ", f"{CARDS[0][:cut]}\n{CARDS[0][cut:]}", " now") for cut in range(1, 16))
    assert_masked(
        ("<p>", tag.join(GROUPED_CARDS[1].split()), "</p>") for tag in ("<wbr>", "</span> <span>", "<br/>")
    )
    assert_hidden(
        [("<b>lt4471</b><span>@</span>example.net", "lt4471"), ("to lt4471@\nexample.net", "lt4471")]
    )


DIGIT_NAMES = {
    "my phone number is ": "zero one two three four five six seven eight nine",
    "My social security number is ": "oh one two three four five six seven eight nine",
    "meine Telefonnummer ist ": "null eins zwo drei vier fünf sechs sieben acht neun",
    "mi teléfono es ": "cero uno dos tres cuatro cinco seis siete ocho nueve",
    "mon téléphone est ": "zéro un deux trois quatre cinq six sept huit neuf",
    "meu telefone é ": "zero um dois três quatro cinco meia sete oito nove",
    "the account number is ": "0 1 2 3 4 5 6 7 8 9",
}


@pytest.mark.parametrize("separator", [" ", ", ", "-"])
def test_dictated_digits_are_masked(separator):
    assert_masked(
        (label, separator.join(names.split()[int(digit)] for digit in digits), " ...")
        for label, names in DIGIT_NAMES.items()
        for digits in (FAKE.numerify("%########") for _ in range(5))
    )
    names = DIGIT_NAMES["my phone number is "].split()
    assert_masked(("it's ", separator.join(names[int(digit)] for digit in card), " okay") for card in CARDS)


def test_dictation_styles_are_masked():
    assert_masked(
        [
            ("call me on ", "oh seven seven double oh nine hundred one two three", " thanks"),
            ("my cell is ", "two oh two, triple five, zero one eighty-seven", "."),
            ("my ssn is ", "six one two dash four eight dash 7730", " yes"),
            ("the security code is ", "seven three nine", " I think"),
            ("my PIN is ", "Seven Three Nine One", "!"),
            ("I was born on ", "March ninth nineteen seventy one", " you know"),
            ("my member id is ", "K T 4 4 7 1 9 0 2", " thanks"),
        ]
    )


def test_impersonal_encoded_text_and_random_ids_are_kept():
    generator = random.Random(3)
    assert_unchanged(
        [
            *(encode(text) for encode in ENCODERS.values() for text in ("status is ok & queue is empty",)),
            "one two three, testing; pick 1 2 3 4 or 5",
            "order number is four eight two nine one three six five zero",
            "totals\n1200\n3400\n5600\n7800",
            "took 120\n2024-05-06 10:11:12 done in 340\n2024-05-06 10:11:13",
            "in 2001, 2002, 2003, 2004 and a+b=20",
            *(
                prefix + generator.randbytes(size).hex()
                for size in (8, 16, 20, 32)
                for prefix in ("", "bc1") * 500
            ),
            *(str(uuid.UUID(int=generator.getrandbits(128))) for _ in range(500)),
        ]
    )


def test_encrypted_span_restores_the_encoded_original():
    frame = pl.DataFrame({"note": [f"see {encode(VALUES[0])} above" for encode in ENCODERS.values()]})
    key = "a key that only tests use"
    masked = pii.Masker(pii.Policy(types={"CARD": "encrypt"}), key)(frame)
    assert masked["note"].str.contains("<enc1:").all()
    assert pii.decrypt(masked["note"], key).equals(frame["note"])


def test_kept_type_does_not_expose_another_in_the_same_base64_value():
    encoded = encode_base64(f"a.very.long.address@mail.example.com {CARDS[0]}")
    masker = pii.Masker(pii.Policy(types={"EMAIL": "keep"}))
    assert masker(pl.DataFrame({"note": [encoded]})).item() == "*" * 10


def test_random_fragments_give_valid_spans_that_do_not_depend_on_other_rows():
    generator = random.Random(5)
    fragments = [encode(value) for encode in ENCODERS.values() for value in VALUES[::5]]
    fragments += [
        "<pin>",
        "</td>",
        "ssn",
        "dob?",
        '"name":"',
        '","value":',
        "\n",
        "|",
        "é",
        "电话",
        "%",
        "\\",
        "\0",
        "=?",
    ]
    texts = [
        "".join(fragment[: generator.randrange(1, 60)] for fragment in generator.choices(fragments, k=6))
        for _ in range(400)
    ]
    assert mask_texts(texts) == [mask_texts([text])[0] for text in texts]


def test_dictated_value_is_masked_from_its_first_word():
    assert_masked(
        [
            ("email is ", "r a v i at example dot com", " thanks"),
            ("it is ", "ravi underscore k eighty two at yahoo dot com", ""),
            ("sure, ", "two oh two, five five five, oh one six three", " thanks"),
            ("ssn ", "6 1 2 - 4 8 - 7 7 3 0", " ok"),
            ("Dear ", "Ren=c3=a9 Kr=c3=bcger", ", welcome"),
        ]
    )


def test_random_base64_ids_are_rarely_changed():
    generator = random.Random(11)
    ids = [base64.b64encode(generator.randbytes(24)).decode() for _ in range(4000)]
    assert len(set(ids) - set(mask_texts(ids))) <= 30


def test_name_beside_a_random_string_is_masked():
    assert_hidden(
        [("MariaLopez_aB3xK9qZw7Lm2Pq8.pdf", "Lopez"), ("/files/aB3xK9qZw7Lm2Pq8/Maria_Lopez", "Lopez")]
    )


def test_hexadecimal_id_with_a_valid_iban_checksum_is_kept():
    ids = [f"be{check:02}d62eafb87531" for check in range(100)]
    assert_unchanged(ids)
