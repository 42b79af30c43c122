"""The value generator for each template slot."""

import random
import string
import uuid
from random import choice, choices, randint
from random import random as chance

from hushlake.pii.text.tagger import ADDRESS, PERSON, THING
from training import sources
from training.addresses import make_address, make_street_and_town, make_street_name, make_unit
from training.values import (
    fake,
    fill_pattern,
    load_value_pool,
    make_brand,
    make_full_name,
    make_name_part,
    mark_span,
    sample_word,
    split_choices,
)


def make_business_name():
    last, other = make_name_part("last"), make_name_part("last")
    trade = choice(
        split_choices(
            "Inc|Inc.|LLC|Ltd|GmbH|Group|Holdings|Bank|Logistics|Motors|Foods|Insurance|Consulting|"
            "Dental|Plumbing|Pharmacy|Bakery|Partners|Associates|Industries|Corp|Co.|PLC|Labs|Systems|"
            "Hardware|Realty|Energy|Media"
        )
    )
    forms = (
        f"{last} {trade}",
        f"{make_brand()} {trade}",
        f"{last} & {other}",
        f"{last} & Sons",
        f"{last}-{other} {trade}",
        f"{last}-{other}",
    )
    rare = (
        fake().company(),
        f"{last}-{other}",
        f"{make_name_part('first')}'s {choice(('Pizza', 'Diner', 'Cafe', 'Garage'))}",
    )
    return choice(
        (
            *forms,
            *rare,
            make_brand(),
            make_brand(),
            choice(load_value_pool("finance/company/name")),
            f"{sample_word().title()} {trade}",
        )
    )


def make_site_name():
    kind = choice(
        split_choices(
            "Airport|International Airport|Hospital|Memorial Hospital|University|High School|Library|"
            "Museum|Center|Hall|Stadium|Park|Bridge|Station|Hotel|County|Medical Center|Elementary|Tower|"
            "Arena|Clinic|Field|Regional|Foundation|Award|Building|Theatre|College|Mall|Lake|Institute|"
            "Municipal Airport"
        )
    )
    person = choice(
        (
            make_name_part("last"),
            f"{make_name_part('first')} {make_name_part('last')}",
            sample_city(),
            f"St. {make_name_part('first')}'s",
        )
    )
    return (
        f"{person} {kind}"
        if chance() < 0.88
        else f"{choice(('Lake', 'Fort', 'Port', 'Mount', 'San'))} {make_name_part('first')}"
    )


def sample_city():
    return choice(sources.list_cities(choice((None, None, "US", "US", "GB", "DE", "FR", "CA"))))


def make_locality():
    """Return a town and a postcode that cannot be a year."""
    postcode = fill_pattern(choice(("#####", "#####", "%###", "%###", "%###-###", "##-###", "%## ##")))
    return f"{sample_city()} {postcode}" if postcode[:2] not in ("19", "20") else make_locality()


def make_product_name():
    kind = choice(
        (
            "Pro",
            "Plus",
            "Max",
            "Mini",
            "Premium",
            "Edition",
            "Series",
            "Chair",
            "Sofa",
            "Lamp",
            "Jacket",
            "Kit",
        )
    )
    model = fill_pattern(choice(("%", "%#", "?%#", "%##", "%.#", "%###")))
    forms = (
        f"{make_brand()} {kind}",
        f"{make_brand()} {model}",
        f"{make_brand()} {sample_word().title()} {model}",
        make_brand(),
        f"{make_brand()} {make_brand()}",
    )
    return choice((*forms, f"{sample_word()} {sample_word()}".title() + f" {kind}"))


def make_date():
    forms = (
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%-d %B %Y",
        "%B %-d, %Y",
        "%b %-d",
        "%-d %b",
        "%A",
        "%B",
        "%A %-d %B",
    )
    return fake().date_time_between_dates(*_YEARS).strftime(choice(forms))


def make_timestamp():
    forms = (
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S,123",
        "%b %d %H:%M:%S",
        "[%d/%b/%Y:%H:%M:%S +0000]",
        "%a %b %d %H:%M:%S %Y",
    )
    return fake().date_time_between_dates(*_YEARS).strftime(choice(forms))


_YEARS = (fake().date_time().replace(1960, 1, 1), fake().date_time().replace(2030, 1, 1))


def make_identifier():
    parts = [sample_word() for _ in range(randint(1, 3))]
    camel = "".join(part.title() for part in parts)
    return choice(
        (
            camel,
            camel + choice(("Exception", "Service", "Handler")),
            "_".join(parts),
            "-".join(parts),
            ".".join(parts),
            "_".join(parts).upper(),
            parts[0] + camel,
        )
    )


def _with_label(label, make):
    return lambda: mark_span(label, make())


SLOTS = dict(  # noqa: C408
    name=_with_label(PERSON, make_full_name),
    first=_with_label(PERSON, lambda: make_name_part("first")),
    last=_with_label(PERSON, lambda: make_name_part("last")),
    initials=_with_label(PERSON, lambda: fill_pattern(choice(("?.?.", "?.?.", "?.?.?.", "?. ?.")))),
    eponym=_with_label(THING, lambda: make_name_part("last")),
    chinese=_with_label(PERSON, lambda: fake("zh_CN").name()),
    japanese=_with_label(PERSON, lambda: fake("ja_JP").name().replace(" ", choice(("", " ")))),
    who=lambda: SLOTS[choice(("name", "name", "name", "first", "first", "titled"))](),
    titled=lambda: (
        f"{choice(('Mr', 'Mr.', 'Mrs', 'Mrs.', 'Ms', 'Ms.', 'Dr', 'Dr.', 'Miss', 'Prof.'))}"
        f" {SLOTS[choice(('last', 'last', 'name'))]()}"
    ),
    listed=lambda: f"{SLOTS['last']()}{choice((', ', ', ', ', ', ',', '/'))}{SLOTS['first']()}",
    login=lambda: mark_span(
        PERSON, f"{make_name_part('first')}{choice('.._-')}{make_name_part('last')}".lower()
    ),
    address=_with_label(ADDRESS, make_address),
    block=_with_label(ADDRESS, lambda: make_address("\n")),
    street=_with_label(ADDRESS, lambda: make_street_and_town()[0].replace("\n", " ")),
    town=_with_label(ADDRESS, lambda: make_street_and_town()[1]),
    locality=_with_label(ADDRESS, make_locality),
    year=lambda: str(randint(1950, 2030)),
    road=_with_label(ADDRESS, make_street_name),
    unit=_with_label(ADDRESS, make_unit),
    city=_with_label(THING, sample_city),
    region=_with_label(THING, lambda: choice(load_value_pool("region"))),
    country=_with_label(THING, lambda: choice(load_value_pool("country"))),
    company=_with_label(THING, make_business_name),
    firm=_with_label(THING, lambda: f"{fake().last_name()}-{fake().last_name()}"),
    site=_with_label(THING, make_site_name),
    product=_with_label(THING, make_product_name),
    brand=_with_label(THING, make_brand),
    food=lambda: choice(load_value_pool(f"food/{choice(('dishes', 'drinks', 'fruits', 'spices'))}")),
    job=lambda: choice((fake().job(), choice(load_value_pool("person/occupation")))),
    currency=lambda: choice((fake().currency_name(), fake().currency_code())),
    provider=lambda: fake().credit_card_provider(),
    language=lambda: choice(load_value_pool(f"person/{choice(('language', 'nationality'))}")),
    colour=lambda: fake().color_name(),
    zone=lambda: fake().timezone(),
    browser=lambda: fake().user_agent(),
    domain=lambda: fake().domain_name(),
    url=lambda: fake().uri(),
    path=lambda: fake().file_path(depth=randint(1, 3)),
    email=lambda: fake().email(safe=False),
    phone=lambda: fake(choice(("en_US", "en_US", "en_GB", "de_DE", "fr_FR"))).phone_number(),
    card=lambda: fake().credit_card_number(),
    iban=lambda: fake("de_DE").iban(),
    ip=lambda: fake().ipv4(),
    zip=lambda: fill_pattern("#####"),
    n=lambda: fill_pattern(choice(("%", "%", "%#", "%#", "%##", "%###"))),
    id=lambda: fill_pattern(choice(("%#####", "??-%####", "%###", "???-####-###", "%########", "?%###"))),
    money=lambda: choice(("$", "€", "£", "USD ", "")) + fill_pattern(choice(("%#.##", "%##", "%,###.##"))),
    version=lambda: fill_pattern(choice(("%.#.#", "v%.%#", "%.#"))),
    uuid=lambda: str(uuid.UUID(int=random.getrandbits(128))),
    hash=lambda: "".join(
        choices(choice(("0123456789abcdef", string.ascii_letters + string.digits)), k=choice((7, 12, 32)))
    ),
    time=lambda: fill_pattern(choice(("1#:3#", "%:15 pm", "%am"))),
    word=sample_word,
    Word=lambda: sample_word().title(),
    Words=lambda: " ".join(sample_word() for _ in range(randint(2, 4))).title(),
    code=make_identifier,
    date=make_date,
    stamp=make_timestamp,
    slogan=lambda: fake().catch_phrase(),
)
