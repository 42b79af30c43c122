import random
import re
from re import _parser

import polars as pl
import pytest
from faker import Faker

from hushlake import pii
from hushlake.pii.national import IDENTIFIERS


def _draw(items, rng):
    """A random text that a parsed pattern matches."""
    text = ""
    for operation, value in items:
        match operation.name:
            case "LITERAL":
                text += chr(value)
            case "RANGE":
                text += chr(rng.randint(*value))
            case "CATEGORY":
                text += rng.choice("0123456789")
            case "IN":
                text += _draw([rng.choice(value)], rng)
            case "BRANCH":
                text += _draw(rng.choice(value[1]), rng)
            case "MAX_REPEAT":
                text += "".join(_draw(value[2], rng) for _ in range(rng.choice(value[:2])))
            case other:
                raise AssertionError(f"{other} is not for an identifier's pattern")
    return text


def generate_examples(identifier, count):
    rng, parsed, values = random.Random(0), _parser.parse(identifier.pattern), []
    for _ in range(100_000):
        text = _draw(parsed, rng)
        if identifier.check is None or identifier.check(text):
            values.append(text)
            if len(values) == count:
                return values
    raise AssertionError(f"Nothing that matches {identifier.type} passes its check")


def test_at_least_sixty_countries_with_patterns_that_rust_accepts():
    assert len({identifier.country for identifier in IDENTIFIERS}) >= 60
    for identifier in IDENTIFIERS:
        assert re.fullmatch("[A-Z]{2}_[A-Z_]+", identifier.type)
        assert identifier.context and all(word == word.lower() for word in identifier.context)
        assert pl.Series(generate_examples(identifier, 1)).str.contains(f"^(?:{identifier.pattern})$").item()


@pytest.mark.parametrize("identifier", IDENTIFIERS, ids=lambda each: each.type + "-alone" * each.alone)
def test_identifier_is_detected_in_column(identifier):
    frame = pl.DataFrame(
        {"c0" if identifier.alone else identifier.context[0]: generate_examples(identifier, 4)}
    )
    assert pii.scan(frame)["action"].item() == "redact"
    assert pii.scan(frame, detector=pii.Detector(types=[identifier.type]))["type"].item() == identifier.type


def test_identifier_is_detected_after_each_context_word():
    cases = [
        (identifier.type, f"{lead} {value}, thanks", value)
        for identifier in IDENTIFIERS
        for value in generate_examples(identifier, 2)
        for lead in [*(f"{word}:" for word in identifier.context), *["we got"] * identifier.alone]
    ]
    masked = pii.Masker(pii.Policy())(pl.DataFrame({"note": [text for _, text, _ in cases]}))["note"]
    missed = [
        case[:2]
        for case, text in zip(cases, masked, strict=True)
        if not text.endswith("**, thanks") or re.search(r"\d", text)
    ]
    assert not missed


@pytest.mark.parametrize(
    ("locale", "expected"),
    [
        *[("en_US", "US_SSN"), ("en_CA", "CA_SIN"), ("pt_BR", "BR_CPF"), ("nl_NL", "NL_BSN")],
        *[
            ("pl_PL", "PL_PESEL"),
            ("sv_SE", "SE_PERSONNUMMER"),
            ("fi_FI", "FI_HETU"),
            ("it_IT", "IT_FISCAL_CODE"),
        ],
        *[("tr_TR", "TR_TCKN"), ("zh_TW", "TW_NATIONAL_ID"), ("fr_FR", "FR_NIR"), ("de_CH", "CH_AHV")],
    ],
)
def test_numbers_from_another_generator_are_typed_without_a_header(locale, expected):
    fake = Faker(locale)
    fake.seed_instance(0)
    assert pii.scan(pl.DataFrame({"c0": [fake.ssn() for _ in range(40)]}))["type"].item() == expected


@pytest.mark.parametrize(
    ("type", "valid", "mistyped"),
    [
        ("SG_NRIC", "S1234567D", "S1234567E"),
        ("HK_ID_CARD", "A123456(3)", "A123456(4)"),
        ("TW_NATIONAL_ID", "A123456789", "A123456788"),
        ("US_NPI", "1234567893", "1234567894"),
        ("US_DEA", "AB1234563", "AB1234564"),
        ("AU_MEDICARE", "2123 45670 1", "2123 45671 1"),
        ("MX_CLABE", "032180000118359719", "032180000118359718"),
        ("DE_HEALTH", "A123456780", "A123456781"),
        ("ES_SSN", "28/12345678/40", "28/12345678/41"),
        ("HU_TAJ", "123 456 788", "123 456 789"),
        ("HU_TIN", "8071592153", "8071592154"),
        ("LU_MATRICULE", "1893120105732", "1893120105742"),
    ],
)
def test_local_checksums(type, valid, mistyped):
    check = next(identifier.check for identifier in IDENTIFIERS if identifier.type == type)
    assert check(valid) and not check(mistyped)


@pytest.mark.parametrize("rows", [3, 200])
def test_ordinary_ids_are_not_detected(rows):
    rng = random.Random(0)
    shapes = [rf"[1-9]\d{{{digits}}}" for digits in range(5, 18)]
    shapes += [r"[A-Z]{2}\d{7}", r"[A-Z]\d{8}", r"[A-Z]{3}-\d{6}", r"2[0-4]0[1-9]1\d-\d{4}", r"[0-9a-f]{12}"]
    frame = pl.DataFrame(
        {f"c{at}": [_draw(_parser.parse(shape), rng) for _ in range(rows)] for at, shape in enumerate(shapes)}
    )
    assert pii.scan(frame)["type"].null_count() == frame.width
    notes = pl.concat(["order " + cells + " shipped" for cells in frame])
    assert not set(pii.find(notes)["type"]) - {"CARD"}
