"""Generates street addresses in the formats of many countries."""

import re
from random import choice, choices
from random import random as chance

from training import sources
from training.values import (
    fake,
    fill_pattern,
    load_value_pool,
    make_full_name,
    make_name_part,
    sample_word,
    split_choices,
)


def make_house_number():
    return fill_pattern(
        choice(("%", "%#", "%#", "%##", "%##", "%###", "%###", "%####", "%#?", "%#-%#", "%/%#"))
    )


def make_unit():
    kind = choice("Apt Apt. Apartment Suite Ste Ste. Unit Flat Floor Room Bldg Level".split())  # noqa: SIM905
    number = fill_pattern(choice(("%", "%#", "%##", "%?", "%#?", "?", "%###")))
    return choices(
        (f"{kind} {number}", f"#{number}", fill_pattern("%th Floor"), f"{kind} #{number}"), (16, 2, 1, 1)
    )[0]


_STREET_SUFFIXES = split_choices(
    "Street|St|St.|Avenue|Ave|Ave.|Road|Rd|Rd.|Lane|Ln|Drive|Dr|Dr.|Boulevard|Blvd|Way|Court|Ct|"
    "Place|Pl|Terrace|Circle|Crescent|Close|Highway|Parkway|Pkwy|Square|Trail|Row|Mews|Gardens|"
    "Grove|Walk|Plaza|Loop|Hill|Street|Road|Street|Avenue|Road|Parade|Quay|Rise|Green|View|Park|"
    "Ridge|Heights"
)


_COMMON_STREET_NAMES = split_choices(
    "Main|High|Church|Park|Oak|Elm|Maple|Pine|Cedar|Market|Mill|Station|School|Lake|Hill|River|"
    "Spring|Water|Bridge|King|Queen|Victoria|Washington|North|South|First|Second|Third|Fifth|"
    "Broad|Union|Center|College|Sunset|Green"
)


def make_street_name():
    stems = (
        *(
            sample_word().title(),
            sample_word().title(),
            make_name_part("last"),
            choice(sources.list_cities("GB") + sources.list_cities("US")),
        ),
        *(
            f"{sample_word()} {sample_word()}".title(),
            sample_word().title() + choice(("wood", "field", "view", "brook", "dale")),
        ),
        *(
            choice(sources.load_mimesis("en", "address", "street", "name")),
            choice(("1st", "2nd", "3rd", "42nd")),
        ),
        *(fill_pattern(choice(("%th", "%#th"))), f"{make_name_part('first')} {make_name_part('last')}"),
        *choices(_COMMON_STREET_NAMES, k=3),
    )
    side = choice(("N ", "S ", "E ", "W ", "N. ", "West ", "North ", "East ", "South ", "NE ", "Old ", "St "))
    quarter = choice((" NW", " SE", " E")) * (chance() < 0.04)
    return f"{side * (chance() < 0.15)}{choice(stems)} {choice(_STREET_SUFFIXES)}{quarter}"


# Street, then town. S is a street's name, N a number, U a unit, C a city and R a region.
_ENGLISH_TOWN_FORMATS = {
    "US": ("C, R #####", "C, R #####", "C R #####", "C, R #####-####", "C, R", "C"),
    "GB": ("C ??% %??", "C, ?%# %??", "C, R, ??%# %??", "C\n??% %??", "C", "??% %??"),
    "CA": ("C, R ?#? #?#", "C R ?#?#?#"),
    "AU": ("C R %###", "C, R %###"),
    "IN": ("C %#####", "C - %#####", "C, R %#####"),
    "IE": ("C, ?## ??##", "C %"),
    "NZ": ("C %###",),
    "ZA": ("C, %###",),
    "NG": ("C",),
    "SG": ("Singapore %#####",),
}
_LOCAL_FORMATS = {
    "de": ("DE", "S N", "##### C"),
    "de-at": ("AT", "S N/%", "%### C"),
    "de-ch": ("CH", "S N", "CH-%### C"),
    "fr": ("FR", "N K S", "##### C"),
    "es": ("ES", "K S N, %º ?", "##### C"),
    "it": ("IT", "K S N", "##### C ??"),
    "es-mx": ("MX", "K S N, Col. C", "##### C"),
    "pt": ("PT", "K S N", "%###-### C"),
    "nl": ("NL", "S N", "%### ?? C"),
    "pt-br": ("BR", "K S, N", "C - ??, #####-###"),
    "pl": ("PL", "ul. S N", "##-### C"),
    "sv": ("SE", "S N", "### ## C"),
    "da": ("DK", "S N, %. tv", "%### C"),
    "no": ("NO", "S N", "#### C"),
    "fi": ("FI", "S N ? %", "##### C"),
    "cs": ("CZ", "S N", "### ## C"),
    "tr": ("TR", "S Sok. No:N", "##### C"),
    "ru": ("RU", "ул. S, д. N, кв. %#", "C"),
}
_DISTRICTS = (
    ("IN", "House No. N, Sector %#/ C, R %#####"),
    ("IN", "Flat N, K Apartments, S, R/ C %#####"),
    ("IN", "N, %th Cross, K Nagar/ C - %#####"),
    ("PK", "House N, Street %#, Block ?, R/ C"),
    ("NG", "Plot N, S, R Phase %/ C"),
    ("NG", "No. N S, off K Road/ R, C"),
    ("AE", "Villa N, Street %#, Al K/ C"),
    ("SG", "Block N S/ Singapore %#####"),
    ("JP", "%-%#-% R, K-ku/ C %##-####"),
    ("CN", "Room %##, No. N K Road, R District/ C %#####"),
    ("ID", "Jl. K No. N, RT %#/ C #####"),
    ("PH", "Lot N Block %, S, Brgy. R/ C %###"),
    ("CO", "Carrera N No. %#-%#/ C"),
)
_PREFIXES = {
    "fr": "rue|rue de la|avenue|Rue du|boulevard|rue des|allée des|place|chemin de|Avenue de|bis rue|quai de",
    "es": "Calle|Calle de|Avenida|Av.|C/|Paseo de la|Plaza|Carrer de|Avda. de|Carrera",
    "it": "Via|Via|Viale|Piazza|Corso|Via della|Via dei",
    "pt": "Rua|Rua da|Avenida|Av.|Travessa do|Praça|R.|Rua das",
}


def _fill_template(form, **parts):
    return "".join(
        parts[piece] if piece in parts else fill_pattern(piece) for piece in re.split(r"\b([SNCRK])\b", form)
    )


def _make_district_address():
    """Return a street and a town in a format that uses plot, block and district."""
    country, form = choice(_DISTRICTS)
    parts = {
        "S": make_street_name(),
        "N": fill_pattern(choice(("%", "%#", "%##"))),
        "K": make_name_part("last"),
    }
    return tuple(
        _fill_template(
            part, C=choice(sources.list_cities(country)), R=choice(sources.list_cities(country)), **parts
        )
        for part in form.split("/ ")
    )


def make_local_address(locale):
    """Return a street and a town in the format of the Mimesis `locale`."""
    country, street, town = _LOCAL_FORMATS[locale]
    stem = choice(sources.load_mimesis(locale, "address", "street", "name") or [make_name_part("last")])
    if locale[:2] in _PREFIXES and chance() < 0.5:
        stem = choice(
            (choice(sources.list_cities(country)), make_name_part("last", locale), make_full_name())
        )
    kind = choice(_PREFIXES.get(locale[:2], "").split("|"))
    parts = {"S": stem, "N": make_house_number(), "K": kind, "C": choice(sources.list_cities(country))}
    return _fill_template(street if chance() < 0.8 else street.split(",")[0], **parts), _fill_template(
        town, **parts
    )


def make_street_and_town():
    if chance() < 0.07:
        return _make_district_address()
    roll = chance()
    if roll < 0.58:
        country = choice(("US",) * 8 + ("GB",) * 4 + tuple(_ENGLISH_TOWN_FORMATS))
        street = f"{make_house_number()}{',' * (chance() < 0.04)} {make_street_name()}"
        weighted_streets = {
            street: 60,
            f"{street}{choice((' ', ', ', ', ', chr(10)))}{make_unit()}": 24,
            f"{make_unit()}{choice((', ', ', ', ' ', chr(10)))}{street}": 9,
            f"{choice(('PO Box', 'P.O. Box', 'Box', 'Private Bag'))} {make_house_number()}": 3,
            f"{sample_word().title()} "
            f"{choice(('House', 'Cottage', 'Farm', 'Towers', 'Apartments'))}, {street}": 2,
            f"The {choice(('Old ', ''))}{sample_word().title()}{choice((', ', chr(10)))}{street}": 1.5,
            f"{make_house_number()} {sample_word().title()} "
            f"{choice(split_choices('Run|Chase|Bend|Cove|Point|Pass|Meadow'))}": 2,
            f"{street}, {make_name_part('last', 'en_IN')} {choice(('Nagar', 'Colony', 'Layout', 'East'))}": 2,
            f"{make_house_number()} "
            f"{choice(split_choices('Broadway|Highway 9|County Road 12|Route 66|The Green'))}": 1,
        }
        region = fake().state_abbr() if chance() < 0.8 else fake().state()
        region = {"AU": choice(("NSW", "VIC", "QLD", "WA")), "CA": choice(("ON", "BC", "QC", "Ontario"))}.get(
            country, region
        )
        town = _fill_template(
            choice(_ENGLISH_TOWN_FORMATS[country]), C=choice(sources.list_cities(country)), R=region
        )
        return choices(list(weighted_streets), list(weighted_streets.values()))[0], town
    if roll < 0.8:
        return make_local_address(choice(list(_LOCAL_FORMATS)))
    faker = fake(choice(sources.ADDRESS_LOCALES) if roll < 0.95 else choice(("en_US", "en_GB")))
    if chance() < 0.2:
        street = choice((f"{make_house_number()} {faker.street_name()}", faker.street_address()))
        return f"{street} {make_unit()}" if chance() < 0.5 else street, f"{faker.city()}, {faker.postcode()}"
    street, _, town = faker.address().partition("\n")
    return street, town


def make_address(separator=None):
    street, town = make_street_and_town()
    separator = separator or choice((", ", ", ", ", ", ", ", " "))
    country = choice(load_value_pool("country")) if chance() < 0.12 else ""
    return separator.join(filter(None, (street, town, country))).replace("\n", separator)
