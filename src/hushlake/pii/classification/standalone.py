"""Classify a column by its own name and values."""

from collections.abc import Iterator

from hushlake.pii.classification.column import (
    CHECKSUMMED,
    HINTED_REASON,
    STATED_REASON,
    Classification,
    ColumnEvidence,
)
from hushlake.pii.detector import Detector
from hushlake.pii.national import NATIONAL_TYPES

_VALID = {f"valid {entity}": entity for entity in NATIONAL_TYPES}


def classify_standalone(column: ColumnEvidence, detector: Detector) -> Iterator[Classification]:
    """Yield the candidate classifications of `column`, strongest evidence first."""
    share, header = column.get_share, column.header
    for recogniser in detector.custom:
        yield Classification(
            recogniser.type, share(f"is {recogniser.type}"), "{} of its values match your recogniser"
        )
    for entity in ("EMAIL", "IBAN", "MAC"):
        yield Classification(entity, share(f"is {entity}"), "{} of its values have the form")
    yield Classification("IBAN", share("mod 97"), "{} of its values pass its checksum")
    yield from _classify_named_identifier(column)
    for entity in header.stated_types:
        if entity not in NATIONAL_TYPES:
            yield Classification(entity, share(f"fits {entity}"), STATED_REASON)
    if not column.distinct and not column.counts.get("nested"):
        # The name is the only evidence, and later rows may fill the column.
        yield from (
            Classification(entity, 1.0, "its name says so; it has no values yet")
            for entity in header.stated_types
        )

    # One number in ten passes the Luhn check, so most long numbers must, and most with an issuer's digits.
    if share("luhn") >= 0.6 * share("long number") and share("card") >= 0.5 * share("luhn"):
        yield Classification("CARD", share("luhn"), "{} of its values pass the Luhn check")
    if "CARD" in header.hinted_types and not header.code:
        yield Classification("CARD", share("fits CARD"), HINTED_REASON)
    if share("version") < 0.8 * share("ip") and not (header.code and share("version") > 0.3):
        yield Classification("IP", share("ip"), "{} of its values have the form")
    yield Classification(
        "SECRET",
        max(share("is SECRET"), share("password hash")),
        "{} of its values are keys or password hashes",
    )
    if "SECRET" in header.hinted_types and not column.has_counterevidence:
        yield Classification("SECRET", share("token"), HINTED_REASON)
    yield from _classify_unnamed_identifier(column)
    if not column.has_counterevidence:
        if not column.is_category:
            yield Classification("SECRET", share("password"), "{} of its values look like passwords")
        if share("dialled") >= 0.25 * share("phone") or "PHONE" in header.hinted_types:
            yield Classification("PHONE", share("phone"), "{} of its values have the form")
        if "BANK_ACCOUNT" in header.hinted_types:
            yield Classification("BANK_ACCOUNT", share("account"), HINTED_REASON)
        if share("sure postcode") >= 0.4 * share("postcode"):
            yield Classification("POSTCODE", share("postcode"), "{} of its values have the form")
    if "POSTCODE" in header.hinted_types and share("short number") < 0.5 and not column.has_counterevidence:
        yield Classification("POSTCODE", share("postcode"), HINTED_REASON)
    yield from _classify_address(column)
    yield from _classify_person(column)


def _classify_named_identifier(column: ColumnEvidence) -> Iterator[Classification]:
    header = column.header
    named = {
        national_type: size
        for national_type, size in zip(header.stated_types, header.term_lengths, strict=True)
        if national_type in NATIONAL_TYPES
    }
    general = [
        national_type
        for national_type in header.stated_types
        if national_type in ("NATIONAL_ID", "PASSPORT", "DRIVING_LICENCE")
    ]
    if "NATIONAL_ID" in general:
        named = (
            dict.fromkeys(
                (national_type for national_type in NATIONAL_TYPES if national_type in CHECKSUMMED), 0
            )
            | named
        )
    ranks = {
        national_type: (
            round(column.get_share(f"valid {national_type}"), 1),
            national_type in CHECKSUMMED,
            size,
        )
        for national_type, size in named.items()
    }
    if not ranks:
        return
    leaders = [national_type for national_type, rank in ranks.items() if rank == max(ranks.values())]
    valid = column.get_share(f"valid {leaders[0]}")
    if valid >= 0.5:
        if len(leaders) > 1 and general:  # Many countries' passports look alike.
            yield Classification(general[0], valid, STATED_REASON)
        yield from (Classification(national_type, valid, STATED_REASON) for national_type in leaders)
    elif not general and not column.has_counterevidence and "CARD" not in header.hinted_types:
        # Mistyped numbers, or ones that lost their leading zeros, are no less personal.
        closest = max(named, key=lambda national_type: named[national_type])
        yield Classification(closest, column.get_share(f"fits {closest}"), STATED_REASON)


def _classify_unnamed_identifier(column: ColumnEvidence) -> Iterator[Classification]:
    share = column.get_share
    counted = (national_type for test, national_type in _VALID.items() if test in column.counts)
    for entity in sorted(counted, key=lambda national_type: -share(f"valid {national_type}")):
        valid = share(f"valid {entity}")
        if not valid:
            return
        checksummed = entity in CHECKSUMMED
        if share(f"distinctive {entity}") >= 0.5 * valid and (checksummed or not column.has_counterevidence):
            yield Classification(entity, valid, "{} of its values have the form")
        # A checksum passes 10% of random numbers and dozens are tried, so require several distinct values.
        elif checksummed and valid >= 0.85 and column.distinct >= (12 if column.has_counterevidence else 5):
            yield Classification(entity, valid, "{} of its values pass its checksum")


def _classify_address(column: ColumnEvidence) -> Iterator[Classification]:
    share, hinted = column.get_share, "ADDRESS" in column.header.hinted_types
    streets = max(share("street"), share("is ADDRESS"))
    if (
        share("prose") <= 0.3
        and (hinted or not column.has_counterevidence)
        and streets >= 0.3 * share("numbered")
    ):
        yield Classification(
            "ADDRESS", max(streets, share("numbered")), "{} of its values read as street addresses"
        )


def _classify_person(column: ColumnEvidence) -> Iterator[Classification]:
    share, header = column.get_share, column.header
    name, only, hinted = share("name"), share("only a name"), "PERSON" in header.hinted_types
    if share("full name") >= 0.85 * share("name shape") and column.distinct >= 10:
        credible = True
    elif header.thing and not hinted:
        credible = False
    elif column.is_category or (column.distinct < 6 and not hinted):
        # Months, colours and tiers hold a few names among their words.
        credible = name >= 0.95 * share("name shape") and only >= 0.6 * name
    else:
        # Towns and words are often names as well. In a column of names, many are nothing else.
        known = name >= (0.5 if hinted else 0.65) * share("name shape")
        credible = known and only >= 0.3 * name and only >= 2 * share("no name")
    if credible and share("firm") < 0.15:
        yield Classification("PERSON", name, "{} of its values are known names")
    if not column.is_category and not header.thing:
        if "USERNAME" in header.hinted_types and not header.code:
            yield Classification("USERNAME", share("handle"), HINTED_REASON)
        decorated = share("name shape") < 1 or column.distinct >= 12  # Any few words may split into names.
        if share("named handle") >= 0.6 * share("handle") and column.distinct >= 3 and decorated:
            yield Classification(
                "USERNAME", share("named handle"), "{} of its values are logins made of names"
            )
        if not header.holds:
            yield Classification(
                "USERNAME", share("name with id"), "{} of its values join a surname to a number"
            )
