"""Classify a column by the other columns of its table."""

from collections.abc import Iterator, Sequence

from hushlake.pii.classification.column import CHECKSUMMED, HINTED_REASON, Classification, ColumnEvidence
from hushlake.pii.headers import is_listed
from hushlake.pii.national import NATIONAL_TYPES

_PERSONAL_TYPES = {
    "PERSON",
    "EMAIL",
    "PHONE",
    "CARD",
    "IBAN",
    "DOB",
    "USERNAME",
    "NATIONAL_ID",
    *NATIONAL_TYPES,
}
_PEOPLE_TABLE_REASON = "{} of its values have the form, in a table of people"


def classify_in_context(
    columns: Sequence[ColumnEvidence], types: Sequence[str | None]
) -> list[Iterator[Classification]]:
    """Return each column's candidates that depend on other columns: five digits, a date, coordinates, a rare
    name.
    """
    has_people = any(item in _PERSONAL_TYPES for item in types)
    has_person_key = any(item.header.person and item.header.code for item in columns)  # such as customer_id
    return [
        _classify_column(index, columns, types, has_people, has_person_key) for index in range(len(columns))
    ]


def _classify_column(
    index: int,
    columns: Sequence[ColumnEvidence],
    types: Sequence[str | None],
    has_people: bool,
    has_person_key: bool,
) -> Iterator[Classification]:
    column = columns[index]
    share, header = column.get_share, column.header
    neighbours = [other for other in (index - 1, index + 1) if 0 <= other < len(columns)]
    if "COORDINATE" in header.hinted_types and (has_people or header.person or has_person_key):
        yield Classification(
            "COORDINATE", share("fits COORDINATE"), "{} of its values are coordinates of people"
        )
    if _can_be_security_code(index, columns, types):
        yield Classification(
            "SECRET", share("security code"), "{} of its values read as the security codes of cards"
        )
    if column.has_counterevidence:
        return
    # Three digits are a postcode in a few countries. House numbers and counts have shorter ones among them.
    short_codes = header.unnamed and share("postcode") >= 0.98 and column.distinct >= 12
    if _is_after_address(index, columns, types) and (share("short number") < 0.3 or short_codes):
        mixed = share("eight digits") if share("postcode") > 0.1 else 0  # Brazil's, without their hyphen
        if (
            header.unnamed
            and not share("same stem")
            and (mixed or share("postcode") or types[index - 1] == "ADDRESS")
        ):
            mixed += share("long postcode")
        yield Classification(
            "POSTCODE", share("postcode") + mixed, "{} of its values have the form, beside an address"
        )
    if "NATIONAL_ID" in header.hinted_types and has_people:
        yield Classification("NATIONAL_ID", share("document"), HINTED_REASON)
    if share("firm") < 0.15 and not column.is_category:
        if "PERSON" in header.hinted_types and has_people and share("no name") <= 0.2 and share("name") > 0:
            yield Classification("PERSON", share("name shape"), HINTED_REASON)
        halves = (
            has_people
            and header.unnamed
            and any(_is_partial_name(other, columns, types) for other in neighbours)
        )
        varied = column.distinct >= 0.9 * min(column.counts.get("filled", 0), 10)
        if halves and varied and share("name") >= 0.6 and not share("no name"):
            yield Classification(
                "PERSON", share("name"), "{} of its values are known names, beside other names"
            )
    if not (has_people and header.unnamed):
        return
    if column.distinct < 12 and share("prose") <= 0.3:  # too few values to expect a street word
        yield Classification(
            "ADDRESS", share("numbered"), "{} of its values read as addresses, in a table of people"
        )
    for entity in NATIONAL_TYPES:
        if entity in CHECKSUMMED and share(f"valid {entity}") == 1 and column.distinct >= 3:
            yield Classification(entity, 1, "{} of its values pass its checksum, in a table of people")
    paired = any(columns[other].get_share("degrees") > 0.9 for other in neighbours)
    degrees = max(share("point"), share("degrees") if paired else 0)
    yield Classification("COORDINATE", degrees, "{} of its values are coordinates of people")
    if share("before 1970") >= 0.05 or (column.distinct >= 20 and not share("recent") and share("adult")):
        yield Classification(
            "DOB", share("date"), "{} of its values are dates spread like births, in a table of people"
        )
    phones = share("bare phone") >= 0.95 or (share("phone") >= 0.95 and share("dialled") >= 0.05)
    if phones and column.distinct >= 8 and "PHONE" not in types:
        yield Classification("PHONE", share("phone"), _PEOPLE_TABLE_REASON)
    if not column.is_category:
        yield from _classify_unnamed_column(column, types)


def _classify_unnamed_column(column: ColumnEvidence, types: Sequence[str | None]) -> Iterator[Classification]:
    share, distinct = column.get_share, column.distinct
    yield Classification("SECRET", max(share("scramble"), share("random key")), _PEOPLE_TABLE_REASON)
    # Random digits break these rules one time in nine or more often, so it takes many to be sure.
    if share("ssn") == 1 and distinct >= 35 and share("same stem") < 0.5:
        yield Classification("US_SSN", 1, _PEOPLE_TABLE_REASON)
    if share("born in it") >= 0.95 and distinct >= 5:
        yield Classification("NATIONAL_ID", share("born in it"), "{} of its values hold a date of birth")
    if "POSTCODE" not in types:
        yield Classification("POSTCODE", share("split postcode"), _PEOPLE_TABLE_REASON)
        if share("five digits") >= 0.95 and 0 < share("leading zero") < 0.3:
            yield Classification("POSTCODE", share("five digits"), _PEOPLE_TABLE_REASON)
    varied = distinct >= 0.8 * min(column.counts.get("filled", 0), 100) and share("same stem") < 0.5
    has_login_evidence = share("numbered login") >= 0.1 or share("named handle") >= 0.25
    if varied and has_login_evidence and distinct >= 3 and "USERNAME" not in types and share("login") >= 0.8:
        yield Classification("USERNAME", share("login"), _PEOPLE_TABLE_REASON)
    # Digits alone are as likely to be the table's own key.
    if varied and distinct >= 8 and share("document") >= 0.9 and share("lettered code") >= 0.1:
        yield Classification(
            "NATIONAL_ID", share("document"), "{} of its values are written like passports or licences"
        )


def _can_be_security_code(index: int, columns: Sequence[ColumnEvidence], types: Sequence[str | None]) -> bool:
    """Whether the column's name, or its position beside a card and its expiry, suggests a security code."""
    column, window = columns[index], slice(max(index - 2, 0), index + 3)
    if "CODE" in column.header.inline:
        return True
    if (
        column.get_share("security code") < 0.85
        or column.get_share("short number") < 0.5
        or column.is_category
    ):
        return False
    if column.header.unnamed:
        return "CARD" in types[window] and any(other.get_share("expiry") > 0.5 for other in columns[window])
    return "CARD" in types and is_listed(column.name, "security_codes")


def _is_partial_name(other: int, columns: Sequence[ColumnEvidence], types: Sequence[str | None]) -> bool:
    """Whether that column holds single names and lacks its other half, such as Brown, Hill and York."""
    share = columns[other].get_share
    single = share("name") >= 0.6 and share("only a name") > 0 and share("full name") < 0.5
    return single and "PERSON" not in (*types[max(other - 1, 0) : other], *types[other + 1 : other + 2])


def _is_after_address(index: int, columns: Sequence[ColumnEvidence], types: Sequence[str | None]) -> bool:
    """Whether an address comes before it with only words between, such as a city and a state."""
    for before in range(index - 1, max(index - 6, -1), -1):
        if types[before] == "ADDRESS":
            return True
        if types[before] not in (None, "PERSON") or columns[before].get_share("postcode") > 0.5:
            return False
    return False
