"""Generated documents: sentences, letters, forms, and records as JSON, SQL, CSV, XML, URLs and logs."""

import re
from pathlib import Path
from random import choice, choices, randint, sample
from random import random as chance
from urllib.parse import quote

from training.slots import SLOTS

_LINES = (Path(__file__).parent / "sentences.txt").read_text("utf-8").splitlines()
SENTENCES = [line.replace("\\n", "\n") for line in _LINES if not line.startswith("# ")]

# A field's names, and the values that it may hold.
FIELDS = {
    "name|full name|customer name|customer|contact|account holder|cardholder|payee|patient"
    "|patient name|recipient"
    "|sender|beneficiary|applicant|employee|manager|owner|assignee|author|display name"
    "|emergency contact|signed"
    "|signature|next of kin|guest|passenger|agent|reviewer|created by|requested by|bill to"
    "|ship to|from|to|user"
    "|name on card|tenant|insured|physician|spouse|witness|student|driver|nom|nombre|kunde"
    "|holder|caller|cn": (
        "[{name}|{name}|{name}|{name}|{name}|{listed}|{titled}|{first}]",
        14,
    ),
    "first name|firstname|given name|first|fname|forename|middle name|preferred name|vorname"
    "|prénom|nickname": (
        "{first}",
        4,
    ),
    "last name|lastname|surname|family name|last|lname|maiden name|nachname|apellido|sn": ("{last}", 4),
    "address|home address|billing address|shipping address|addr|mailing address|residence|deliver to|location"
    "|ship to|adresse|dirección|property|destination|pickup": ("[{address}|{address}|{street}]", 6),
    "street|street address|address line 1|line1|address1|addr1|strasse": ("{street}", 3),
    "city/state/zip|city, state, zip|town and postcode": ("{town}", 0.5),
    "address line 2|line2|address2": ("{unit}", 0.6),
    "user|username|login|owner|author|actor": (
        "[{login}|admin|root|system|svc-{word}|{word}{n}|{id}|anonymous]",
        2,
    ),
    "{word}|{word} {word}": ("[{name}|{address}|{Words}|{Word}|{word}|{code}|{n}|{brand}|{word} {word}]", 6),
    "city|town|place of birth|location|branch|origin|destination|office": ("{city}", 3),
    "state|region|province|county": ("{region}", 1),
    "country|nationality|market|language": ("[{country}|{country}|{language}]", 2),
    "company|company name|employer|merchant|vendor|organisation|bank|bank name|supplier|carrier|insurer|payee"
    "|store|business name|name|customer": ("[{company}|{company}|{site}]", 4),
    "product|product name|item|model|plan|brand|device|description|title|name|app|service": (
        "[{product}|{product}|{Words}|{food}|{brand}]",
        4,
    ),
    "name|file name|host name|class|logger|service name|event|event name|type|action|method"
    "|table|key|queue": (
        "{code}",
        4,
    ),
    "status|state|priority|result|gender|marital status|level|role|type|relationship"
    "|department|channel|name|owner": (
        "[Active|Pending|Closed|Open|High|Low|Female|Male|Married|Single|Approved|Failed|In"
        " Progress|Gold|Admin"
        "|Spouse|Mother|Sales|N/A|Unknown|None|null|true|Unassigned|Yes|No|Not Provided|{Word}|{word}]",
        6,
    ),
    "job title|occupation|position|role": ("{job}", 1.5),
    "currency|payment method|card type|colour|time zone": ("[{currency}|{provider}|{colour}|{zone}]", 2),
    "email|e-mail|contact|from|to": ("[{email}|{email}|{name} <{email}>]", 3),
    "phone|tel|mobile|contact number": ("{phone}", 3),
    "zip|postcode|postal code": ("{zip}", 1.5),
    "card|iban|ip|account": ("[{card}|{iban}|{ip}]", 2),
    "id|order id|customer id|ref|policy number|request id|version|hash": (
        "[{id}|{id}|{uuid}|{n}|{version}|{hash}]",
        5,
    ),
    "date|dob|date of birth|created at|timestamp": ("[{date}|{stamp}]", 3),
    "amount|total|price|quantity|age": ("[{money}|{n}]", 3),
    "url|site|path|host|user agent": ("[{url}|{domain}|{path}|{browser}]", 2),
    "note|message|msg|comment|description|text|body|reason": ("{sentence}", 3),
}
CELLS = (
    "[{name}|{name}|{name}|{listed}|{first}|{last}|{address}|{street}|{country}|{country}"
    "|{country}|{city}|{region}"
    "|{currency}|{provider}|{domain}|{domain}|{company}|{company}|{firm}|{site}|{product}"
    "|{job}|{Word}|{Words}|{word}"
    "|{colour}|{language}|{code}|{food}|{url}|{zone}|{slogan}|{date}|{id}|{browser}]"
)
LETTER = (
    "[{name}\n{block}\n\n|{company}\n{block}\n\n|{titled}\n{block}\n|From: {name}"
    " <{email}>\nTo: {name}\n||][{date}\n\n|]"
    "[Dear|Dear|Hi|Hello] [{titled}|{first}|{name}|Sir or Madam|team][,|,|:|]\n[\n|]{sentence}"
    " {sentence}\n[\n|]"
    "[Sincerely|Yours sincerely|Kind regards|Best regards|Best|Thanks|Regards|Cheers|Yours"
    " faithfully|Many thanks"
    "|Warmly|Love|Mit freundlichen Grüßen|Cordialement|Thank you|Respectfully][,|,|][\n|\n"
    "|\n\n| ][{name}|{name}|{first}]"
    "[||\n{job}|\n{job}, {company}|\n{job}\n{company}\n{block}|\n{phone}|\n{block}\nTel:"
    " {phone}|\nSent from my iPhone]"
)


def expand(template):
    count = 1
    while count:
        template, count = re.subn(r"\[([^][]*)\]", lambda match: choice(match[1].split("|")), template)
    return re.sub(r"\{(\w+)\}", lambda match: _fill_slot(match[1]), template)


def _fill_slot(name):
    return expand(choice(SENTENCES)) if name == "sentence" else SLOTS[name]()


def _sample_fields():
    picked = choices(list(FIELDS), [weight for _, weight in FIELDS.values()], k=randint(2, 7))
    return [(expand(f"[{names}]"), expand(FIELDS[names][0]).replace("\n", " ")) for names in picked]


def _choose_key_style():
    def to_camel_case(key):
        return key[0] + key.title().replace(" ", "")[1:]

    def to_snake_case(key):
        return key.replace(" ", "_")

    return choice(
        (
            to_snake_case,
            to_snake_case,
            to_camel_case,
            to_camel_case,
            lambda key: to_snake_case(key).upper(),
            lambda key: to_camel_case(key.title()),
        )
    )


def make_form():
    style = choice((str.title, str.capitalize, str.capitalize, str.upper, str.lower))
    key_separator = choice(
        (": ", ": ", ": ", ": ", ":", ":\t", ":   ", " - ", ":\n", " = ", "\t", " ", " ..... ", " | ")
    )
    field_separator = choice(("\n", "\n", "\n", "\n", "\n- ", ", ", "; ", " | ", "  ", ". ", " "))
    return field_separator.join(f"{style(key)}{key_separator}{value}" for key, value in _sample_fields())


def make_record():
    style = _choose_key_style()
    fields = [(style(key), value) for key, value in _sample_fields()]
    keys, values = zip(*fields, strict=True)

    def join_fields(template, separator):
        return separator.join(
            template.replace("K", "\0").replace("V", "\1").translate({0: k, 1: v}) for k, v in fields
        )

    log, table = expand("{stamp} [INFO|WARN|ERROR|DEBUG] {code} [{word} {word} |]"), expand("{word}")
    quoted = join_fields("'V'", choice((", ", ",")))
    escaped = (re.sub("[^\ue000-\ue005]+", lambda part: quote(part[0]), value) for value in values)
    query = "&".join(f"{key}={value}" for key, value in zip(keys, escaped, strict=True))
    generators = (
        lambda: "{" + join_fields('"K": "V"', ", ") + "}",
        lambda: "{" + join_fields('"K":"V"', ",") + "}",
        lambda: '{\n  "' + table + '": {\n    ' + join_fields('"K": "V"', ",\n    ") + "\n  }\n}",
        lambda: log + "{" + join_fields("'K': 'V'", ", ") + "}",
        lambda: log + join_fields(choice(("K=V", 'K="V"', "K='V'")), choice((" ", " ", ", "))),
        lambda: f"{table.title()}({join_fields(choice(('K=V', 'K: V')), ', ')})",
        lambda: f"INSERT INTO {table} ({', '.join(keys)}) VALUES ({randint(1, 9999)}, {quoted});",
        lambda: f"({randint(1, 9999)}, {quoted}, NULL),",
        lambda: f"UPDATE {table} SET " + join_fields("K = 'V'", ", ") + f" WHERE id = {randint(1, 999)};",
        lambda: (
            f"SELECT * FROM {table} WHERE "
            + join_fields(choice(("K = 'V'", "K='V'", "K LIKE 'V%'")), " AND ")
        ),
        lambda: join_fields("<K>V</K>", choice(("", "\n"))),
        lambda: join_fields("K: V", "\n  "),
        lambda: choice((",".join(keys) + "\n", "")) + join_fields(choice(("V", "V", '"V"')), ","),
        lambda: join_fields("V", choice((" | ", "\t", ";", "|"))),
        lambda: "[" + join_fields('"V"', ", ") + "]",
        lambda: expand("[GET /|https://{domain}/]{word}?") + query.replace("%20", choice(("%20", "+"))),
    )
    return choice(generators)()


def make_note():
    sentences = [expand(sentence) for sentence in sample(SENTENCES, choice((1, 1, 2, 3)))]
    return choice((" ", " ", "\n")).join(
        sentence.rstrip(".") if chance() < 0.2 else sentence for sentence in sentences
    )


def apply_random_case(text):
    """Randomly convert `text`, or only its labelled spans, to one case, as in typed text and legacy
    systems.
    """
    roll = chance()
    if roll < 0.15:
        return re.sub(",", "" if roll < 0.04 else ",", text.lower() if roll < 0.11 else text.upper())
    if roll < 0.24:
        change = str.upper if roll < 0.2 else str.lower
        return re.sub("[\ue001-\ue005][^\ue000]*", lambda match: change(match[0]), text)
    return text


def attach_entity(text):
    """Prepend or append a generated name or address to `text`."""
    value = apply_random_case(expand("[{address}|{street}|{street}|{name}|{name}, {street}]"))
    separator = choice((". ", ". ", ", ", "\n", " - ", " | ", " "))
    if chance() < 0.3:  # start in the middle of a sentence
        separator, text = " ", text[re.match("(?:[^ \ue001-\ue005]+ ){0,2}", text).end() :]
    return (
        value + separator + text
        if chance() < 0.6
        else text + choice((" at ", " to ", ": ", "\n", ". ")) + value
    )


def make_document():
    make = choices(
        (make_note, make_form, make_record, lambda: expand(LETTER), lambda: expand(CELLS)), (52, 9, 14, 5, 20)
    )[0]
    return apply_random_case(make())
