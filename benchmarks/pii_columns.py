"""Generated tables with a label for each column: the Glue article's, and a broad set of many locales."""

import random
import uuid
from datetime import date, datetime, timedelta

import mimesis
import polars as pl
from faker import Faker

ARTICLE = {
    "c0": "PERSON",
    "c1": "PERSON",
    "c2": "US_SSN",
    "c3": "ADDRESS",
    "c4": "POSTCODE",
    "c7": "CARD",
    "c12": "PHONE",
    "c13": "EMAIL",
    "c14": "IP",
}

# The rules were developed against the first group, and later fixed for their misses in the others.
DEVELOPMENT = "en_US en_GB de_DE fr_FR es_ES it_IT pt_BR nl_NL pl_PL sv_SE ru_RU ja_JP zh_CN en_IN tr_TR"
UNSEEN = (
    "en_CA en_AU de_AT fr_CA es_MX pt_PT nl_BE cs_CZ da_DK fi_FI no_NO hu_HU ro_RO uk_UA "
    "ko_KR zh_TW id_ID el_GR"
)
UNSEEN_MIMESIS = "en de fr es it pt nl pl ru sv et is"

# A column: its spellings in the development set, then in the unseen one.
HEADERS = {
    "first": (
        "first_name,FirstName,Vorname,prénom,fname",
        "givenName,FIRST NAME,cust_first,Etunimi,forename",
    ),
    "last": ("last_name,Surname,Nachname,apellidos", "familyName,LAST_NM,Sobrenome,příjmení,lastname"),
    "name": ("name,customer_name,fullName,Nom", "Contact Person,passenger,holderName,NAME,Kunde"),
    "street": ("address,street,Straße,addr1", "shipAddress,Address Line 1,domicilio,home_addr,osoite"),
    "postcode": ("zip,postal_code,PLZ,cp", "PostCode,zip5,ship_postal,CEP,postnr"),
    "phone": ("phone,mobile,Telefon,tel", "PhoneNo,cell #,work_phone,Téléphone,contact"),
    "email": ("email,E-Mail,mail", "EmailAddress,correo,contact_email,login"),
    "card": ("card,cc_num,CreditCardNumber", "PAN,card_no,payment_card,Kreditkarte"),
    "iban": ("iban,account", "IBAN,bankAccount,Konto"),
    "national": ("national_id,ssn", "NationalIdNumber,tax_id,personal id"),
    "ip": ("ip,ip_address", "clientIP,remote_addr,src"),
    "mac": ("mac,mac_address", "deviceMac,hw"),
    "dob": ("dob,date_of_birth,Geburtsdatum", "BirthDate,born,fecha_nacimiento"),
    "username": ("username,login", "userName,handle,screen_name"),
    "home_lat": ("lat,Latitude", "geoLat,gps_lat"),
    "home_lon": ("lon,Longitude", "geoLng,gps_long"),
    "secret": ("password,api_key", "pwd,Passwort,client_secret"),
}


def generate_article_table(rows, seed=0):
    fake = Faker()
    fake.seed_instance(seed)
    generators = (
        *(fake.first_name, fake.last_name, fake.ssn, fake.address, fake.postcode, fake.country, fake.url),
        *(fake.credit_card_number, fake.credit_card_provider, fake.currency_code),
        *(lambda: fake.random_int(100, 99_999) / 100, fake.date, fake.phone_number, fake.email, fake.ipv4),
    )
    return pl.DataFrame(
        {f"c{index}": [generate() for _ in range(rows)] for index, generate in enumerate(generators)}
    )


def _get_faker_generators(locale, seed):
    fake = Faker(locale)
    fake.seed_instance(seed)
    personal = {
        "first": fake.first_name,
        "last": fake.last_name,
        "name": fake.name,
        "street": fake.street_address,
        "postcode": fake.postcode,
        "phone": fake.phone_number,
        "email": fake.email,
        "card": fake.credit_card_number,
        "iban": fake.iban,
        "national": fake.ssn,
        "ip": fake.ipv4 if seed % 2 else fake.ipv6,
        "mac": fake.mac_address,
        "dob": lambda: fake.date_of_birth(minimum_age=18, maximum_age=90),
        "username": fake.user_name,
        "secret": fake.password,
    }
    clean = {
        "city": fake.city,
        "country": fake.country,
        "company": fake.company,
        "job": fake.job,
        "colour": fake.color_name,
        "website": fake.url,
        "domain": fake.domain_name,
        "slogan": fake.catch_phrase,
        "file": fake.file_name,
        "user_agent": fake.user_agent,
        "ean": fake.ean13,
        "isbn": fake.isbn13,
        "currency": fake.currency_name,
        "timezone": fake.timezone,
        "month": fake.month_name,
        "description": fake.sentence,
    }
    return personal, clean


def _get_mimesis_generators(locale, seed):
    provider = mimesis.Generic(locale, seed=seed)
    personal = {
        "first": provider.person.first_name,
        "last": provider.person.last_name,
        "name": provider.person.full_name,
        "street": provider.address.address,
        "postcode": provider.address.postal_code,
        "phone": provider.person.phone_number,
        "email": provider.person.email,
        "card": provider.payment.credit_card_number,
        "ip": provider.internet.ip_v4,
        "mac": provider.internet.mac_address,
        "dob": lambda: provider.person.birthdate(1940, 2005),
        "username": provider.person.username,
        "secret": provider.person.password,
    }
    clean = {
        "city": provider.address.city,
        "state": provider.address.state,
        "country": provider.address.country,
        "company": provider.finance.company,
        "stock": provider.finance.stock_name,
        "dish": provider.food.dish,
        "fruit": provider.food.fruit,
        "occupation": provider.person.occupation,
        "university": provider.person.university,
        "phone_model": provider.hardware.phone_model,
        "cpu": provider.hardware.cpu,
        "car": provider.transport.car,
        "release": provider.development.version,
        "issn": provider.code.issn,
        "hostname": provider.internet.hostname,
        "quote": provider.text.quote,
    }
    return personal, clean


def _get_lookalike_generators(rng):
    """Return generators of non-PII columns whose values resemble PII."""
    randrange, counter = rng.randrange, iter(range(rng.choice([1, 10_000, 4 * 10**15]), 10**17))

    def draw_timestamp():
        return datetime(2021, 1, 1) + timedelta(seconds=randrange(10**8))

    return {
        "id": lambda: next(counter),
        "customer_id": lambda: randrange(10**8, 10**9),
        "order_number": lambda: f"{randrange(100, 999)}-{randrange(10**6, 10**7)}-{randrange(10**6, 10**7)}",
        "invoice": lambda: f"{randrange(2019, 2026)}-{randrange(10**6):06}",
        "reference": lambda: str(randrange(10**15, 10**16)),
        "trace_id": lambda: randrange(10**18, 2**63),
        "ticket": lambda: randrange(10**9, 10**10),
        "part_no": lambda: f"{randrange(10**10):010}",
        "sku": lambda: f"{''.join(rng.choices('ABCDEFGHK', k=2))}{randrange(10**6, 10**7)}",
        "bin": lambda: f"{rng.choice('ABCD')}{randrange(1, 40)}-{randrange(100)}",
        "salary": lambda: randrange(20_000, 99_999),
        "amount": lambda: round(rng.lognormvariate(3, 2), 2),
        "ratio": rng.random,
        "version": lambda: f"{randrange(5)}.{randrange(20)}.{randrange(10)}.{randrange(200)}",
        "sha": lambda: f"{rng.getrandbits(160):040x}",
        "uuid": lambda: str(uuid.UUID(int=rng.getrandbits(128), version=4)),
        "created_at": lambda: draw_timestamp().isoformat(" "),
        "epoch": lambda: int(draw_timestamp().timestamp()),
        "epoch_us": lambda: int(draw_timestamp().timestamp()) * 10**6 + randrange(10**6),
        "order_date": lambda: (date(2015, 1, 1) + timedelta(randrange(4000))).strftime("%d.%m.%Y"),
        "email_verified": lambda: rng.choice(["yes", "no"]),
        "phone_type": lambda: rng.choice(["Mobile", "Home", "Work"]),
        "card_type": lambda: rng.choice(["Visa", "Mastercard", "Amex", "Discover"]),
        "tier": lambda: rng.choice(["Gold", "Silver", "Bronze", "Diamond"]),
        "product_name": lambda: (
            f"{rng.choice(['Classic', 'Rose', 'Hunter', 'Ruby', 'Oak'])} "
            f"{rng.choice(['Chair', 'Lamp', 'Boot', 'Jacket', 'Bell', 'Glass'])}"
        ),
    }


def generate_labelled_tables(unseen, rows, seed=0):
    """Tables with real headers, each with the kind of every column: a key of HEADERS, or None if clean."""
    sources = [(_get_faker_generators, locale) for locale in (UNSEEN if unseen else DEVELOPMENT).split()]
    sources += [(_get_mimesis_generators, locale) for locale in UNSEEN_MIMESIS.split() if unseen]
    for number, (source, locale) in enumerate(sources, 1000 * unseen + 100 * seed):
        rng = random.Random(number)
        personal, clean = source(locale, number)
        clean |= _get_lookalike_generators(rng)
        others = rng.sample([name for name in clean if name not in ("city", "customer_id")], len(clean) - 2)
        person_columns = list(personal.items())
        person_columns.insert(4, ("city", clean["city"]))
        for name in ["customer_id", *others[:16]]:
            person_columns.insert(
                rng.choice([0, *range(len(person_columns) - 6, len(person_columns))]), (name, clean[name])
            )
        coordinates = [
            ("lat", lambda rng=rng: rng.uniform(-60, 70)),
            ("lon", lambda rng=rng: rng.uniform(-180, 180)),
        ]
        person_columns += [(f"home_{name}", generate) for name, generate in coordinates]
        for columns in (person_columns, [(name, clean[name]) for name in others[16:]] + coordinates):
            frame, kinds = {}, []
            for kind, generate in columns:
                spellings = HEADERS[kind][unseen].split(",") if kind in HEADERS else [kind]
                frame[rng.choice([name for name in spellings if name not in frame])] = [
                    generate() for _ in range(rows)
                ]
                kinds.append(kind if kind in HEADERS else None)
            yield locale, pl.DataFrame(frame), kinds


def remove_headers(frame):
    return pl.DataFrame({f"c{index}": cells for index, cells in enumerate(frame)})
