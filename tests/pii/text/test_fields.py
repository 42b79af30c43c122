"""A label gives its type to a value in any layout. Identifiers come from Faker and stdnum's examples."""

import importlib
import json
import re

import pytest

from hushlake import pii
from tests.pii.text.masking import assert_hidden, assert_masked, assert_unchanged, create_faker, mask_texts

FIELDS = [
    *((label, "739") for label in ("cvc", "CVV2", "SecurityCode", "card_code")),
    *((label, "7391") for label in ("pin", "CardPIN")),
    *((label, "marigold") for label in ("password", "DB_PASSWORD", "Kennwort", "pswd", "contraseña")),
    *(
        (label, "1971-03-09")
        for label in ("dob", "BirthDt", "fecha_nacimiento", "dt_nasc", "Kundengeburtsdatum")
    ),
    *((label, "612487730") for label in ("ssn", "taxId", "soc_sec_no", "passport_number", "паспорт")),
    *((label, "2025550187") for label in ("billing_phone", "phn_nbr", "Telefon", "电话")),
    *((label, "Young") for label in ("surname", "lst_nm")),
]
LAYOUTS = [
    "<{0}>|</{0}><qty>2</qty>",
    '<ns2:{0} xsi:type="string">\n  |\n</ns2:{0}>',
    "<{0}><![CDATA[|]]></{0}>",
    "<{0}><value>|</value></{0}>",
    '<row {0}="|" qty="2"/>',
    '<input name="{0}" class="wide" value="|">',
    "<input value='|' id='{0}'>",
    '<property name="{0}">|</property>',
    '<meta itemprop="{0}" content="|">',
    "<entry><key>{0}</key><value>|</value></entry>",
    "<key>{0}</key>\n<string>|</string>",
    '<tr><th scope="row">{0}</th><td class="wide"><i>|</i></td></tr>',
    "<dt>{0}:</dt><dd>|</dd>",
    "<p><strong>{0}:</strong> |</p>",
    '<label>{0}</label><input type="text" value="|">',
    "<table><tr><th>qty</th><th>{0}</th></tr><tr><td>2</td><td>|</td></tr></table>",
    '[{{"key": "tier", "value": "gold"}}, {{"key": "{0}", "value": "|"}}]',
    '{{"value": "|", "field": "{0}"}}',
    '{{"ParameterName": "{0}", "required": true, "ParameterValue": "|"}}',
    '{{"name": "{0}", "values": ["|"]}}',
    '{{"key": "{0}", "value": {{"stringValue": "|"}}}}',
    'put {{"{0}": {{"S": "|"}}, "tier": {{"S": "gold"}}}}',
    "got [{{'name': '{0}', 'value': '|'}}]",
    "args [('tier', 'gold'), ('{0}', '|')]",
    "env:\n  - name: {0}\n    value: |\n  - name: tier\n    value: gold",
    "Key={0},Value=| Key=tier,Value=gold",
    "qty\t{0}\n2\t|\n",
    "¦ qty ¦ {0} ¦\n¦---¦---¦\n¦ 2 ¦ | ¦",
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_labelled_value_is_masked_in_layout(layout):
    texts = [(layout.format(label).replace("|", value).replace("¦", "|"), value) for label, value in FIELDS]
    assert_hidden(texts)
    for (text, _), masked in zip(texts, mask_texts(text for text, _ in texts), strict=True):
        assert re.findall("gold\\b|qty", text.replace("marigold", "")) == re.findall("gold\\b|qty", masked)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_value_of_an_impersonal_label_is_kept(layout):
    fields = [("quantity", "739"), ("password_policy", "strict"), ("created", "2021-03-09")]
    assert_unchanged(layout.format(label).replace("|", value).replace("¦", "|") for label, value in fields)


def test_json_stays_valid_when_a_sibling_labels_a_number_or_an_escaped_string():
    document = [
        {"name": "cvv", "value": 739},
        {"name": "password", "value": 'é"x y'},
        {"name": "qty", "value": 739},
    ]
    masked = json.loads(mask_texts([json.dumps(document)])[0])
    assert [field["value"] for field in masked] == [None, "*" * 10, 739]


@pytest.mark.parametrize(
    ("template", "values"),
    [
        ("SSNs on file: {}, {} and {}.", ("612487730", "701339214", "455120987")),
        ("social security numbers are {} / {}", ("612487730", "701339214")),
        ("Dates of birth: {}; {}", ("09.03.1971", "1 May 1968")),
        ("birthdays:\n- {}\n- {}", ("09/03/1971", "01/05/1968")),
        ("DOBs: eldest {}, youngest {}", ("09/03/1971", "01/05/1978")),
        ("their passports {} & {}", ("K4471902", "561200348")),
        ("Passwords: {}, {}", ("marigold4", "bluebell7")),
        ("паспорт серия {} № {}", ("45 10", "447190")),
        ("PINs: {}, {}", ("7391", "0458")),
        ("CVVs {} and {}", ("739", "045")),
        ("teléfonos: {}, {}", ("612487730", "701339214")),
        ("Geburtsdaten: {} und {}", ("09.03.1971", "01.05.1968")),
        ("Passnummern {}, {}", ("C01X00T47", "C27L90K15")),
        ("с паспортом {}", ("4510 447190",)),
        ("the 3 digit code on the back of my card is {}", ("739",)),
        ("cvc no. {}", ("739",)),
        ("the three digits on the back are {}", ("739",)),
        ("el código de seguridad es {}", ("739",)),
        ("Prüfnummer lautet {}", ("739",)),
        ("fec_nac={} brth dt {}", ("19710309", "1968-05-01")),
        ("Subscriber ID # {}", ("XQK4471T02",)),
        ("membership no: {}", ("AB-4471-ZK",)),
    ],
)
def test_inflected_or_abbreviated_label_names_its_values(template, values):
    assert_hidden([(template.format(*values), *values)])


QUESTIONS = [
    ("What's your date of birth?", "9 March 1971"),
    ("Please confirm your DOB.", "03/09/71"),
    ("¿Cuál es su fecha de nacimiento?", "9 de marzo de 1971"),
    ("Could you read me the CVC, please?", "739"),
    ("And the three digits on the back?", "739"),
    ("What is your PIN?", "7391"),
    ("Can I get your social security number to verify the account?", "612487730"),
    ("Wie lautet Ihre Telefonnummer?", "15123447190"),
    ("I need your passport number.", "K4471902"),
    ("What is your password?", "marigold"),
    ("May I have your last name?", "young"),
]
TRANSCRIPTS = [
    "Rep: {}\nClient: {}\nRep: Thanks.",
    "[10:02:11] agent: {}\n[10:02:45] visitor: yes, it's {}.",
    "Q: {}\r\n\r\nA: {}",
    "AGENT (10:02): {}\nCUSTOMER (10:03): Okay, {}",
    "agent: {} customer: {}",
    "{}\n{}",
    '[{{"role": "assistant", "content": "{}"}}, {{"role": "user", "content": "{}"}}]',
    '{{"question": "{}", "answer": "{}"}}',
]


@pytest.mark.parametrize("transcript", TRANSCRIPTS)
def test_answer_in_the_next_turn_is_masked(transcript):
    assert_hidden((transcript.format(question, answer), answer) for question, answer in QUESTIONS)


def test_unrelated_numbers_and_replies_are_kept():
    assert_unchanged(
        [
            "agent: what is your pin?\ncustomer: no idea, but the order number is 4471902",
            "agent: did you forget your password?\ncustomer: maybe",
            "agent: what is your password?\ncustomer: why",
            "agent: your date of birth?\n[10:11] customer: one moment",
            "cvv check failed with status 402",
            "see RFC 3339, pin 13 and tin 250 g",
            "passport expires 2031-07-01",
            '<label for="password">Password</label><input type="password" id="password"><p>Welcome back</p>',
            '<a href="/reset">Password</a><a href="/help">Help</a>',
            '<add key="password" value="${DB_PASSWORD}"/><add key="timeout" value="3000"/>',
            "phone, tablet, laptop\nred, green, blue",
        ]
    )


@pytest.mark.parametrize(
    ("locale", "provider", "label"),
    [
        ("en_US", "passport_number", "passport"),
        ("el_GR", "police_id", "ID card"),
        ("en_PH", "umid", "UMID"),
        ("en_PH", "sss", "SSS no."),
        ("en_PH", "philhealth", "PhilHealth"),
        ("es_CO", "natural_person_nit_with_check_digit", "NIT"),
        ("es_CL", "person_rut", "rut"),
        ("es_MX", "curp", "curp"),
        ("es_MX", "rfc", "RFC"),
        ("fi_FI", "ssn", "hetu"),
        ("fr_CH", "ssn", "AVS"),
        ("it_IT", "ssn", "codice fiscale"),
        ("ko_KR", "ssn", "주민등록번호"),
        ("en_GB", "ssn", "NINO"),
        ("pl_PL", "identity_card_number", "dowód osobisty"),
        ("pt_BR", "rg", "RG"),
        ("ru_RU", "passport_number", "паспорт"),
        ("sv_SE", "ssn", "personnummer"),
        ("th_TH", "ssn", "national id"),
        ("zh_TW", "ssn", "身分證"),
    ],
)
def test_generated_identifier_is_masked_after_its_label(locale, provider, label):
    generate = getattr(create_faker(locale), provider)
    assert_masked((f"{label}{link}", generate(), ", received") for link in (" ", ": ") for _ in range(25))


STDNUM_MODULES = """
ad.nrt ar.dni at.vnr be.nn bg.egn br.cpf ca.sin ch.ssn cl.rut cn.ric co.nit cr.cpf cu.ni cz.rc de.idnr
dk.cpr do.cedula ec.ci ee.ik es.nie fi.hetu fr.nir gb.nhs gr.amka gt.nit id.nik ie.pps il.idnr in_.aadhaar
in_.pan is_.kennitala it.codicefiscale ke.pin kr.rrn lt.asmens mx.curp my.nric nl.bsn no.fodselsnummer
nz.ird pe.cui pk.cnic pl.pesel pt.cc ro.cnp se.personnummer si.emso th.pin tr.tckimlik ua.rntrc us.ssn
za.idnr
"""


@pytest.mark.parametrize("module", STDNUM_MODULES.split())
def test_stdnum_example_is_masked_after_a_general_label(module):
    examples = re.findall(
        r">>> (?:validate|format|compact)\('([^']{7,})'\)",
        importlib.import_module(f"stdnum.{module}").__doc__,
    )
    assert examples
    assert_masked(
        (label, example.strip(), ", received")
        for example in examples
        for label in ("national ID: ", "tax number ")
    )


@pytest.mark.parametrize("value", ["529.982.247=25", "529.982.247_25", "529.982.247/25", "529,982,247-25"])
def test_labelled_identifier_with_unusual_separators_is_masked_whole(value):
    assert_masked((label, value, ", received") for label in ("CPF ", "tax id: ", "national ID "))


def test_labelled_value_keeps_its_specific_type():
    detector = pii.Detector(types=["US_SSN"])
    assert pii.find(["SSNs: 612487730, 701339214"], detector)["type"].to_list() == ["US_SSN"] * 2


def test_label_in_other_spellings_and_positions_masks_its_value():
    assert_masked(
        [
            ("Member #: ", "77310K2QZ", " on file"),
            ("Patient# ", "7731094", ""),
            ('{"ParameterKey":"DBPassword","ParameterValue":"', "marigold", '"}'),
            ('{"op":"replace","path":"/password","value":"', "marigold", '"}'),
            ('{"field":"dob","old":null,"new":"', "1971-03-09", '"}'),
            ("Attribute(name=ssn, value=", "612487730", ")"),
            ("die Kartenprüfnummer ist ", "739", ""),
            ("ok, ", "739", " is the cvv"),
            ("the 3 digit code ", "739", " was given"),
            ("Agent: date of birth please\nCaller: ", "3/9/71", ""),
        ]
    )


@pytest.mark.parametrize("timestamp", ["[2025-06-02 14:31]", "2025-06-02 14:31:07", "06/02/2025 2:31 PM -"])
def test_turn_timestamp_is_kept_and_the_answer_is_masked(timestamp):
    question = f"{timestamp} Agent: Your date of birth?\n{timestamp} Caller: "
    assert_masked([(question, "03/09/1971", "")])
    assert_unchanged([question + "one moment"])


def test_amounts_roles_and_remarks_after_a_label_are_kept():
    assert_unchanged(
        [
            "passport fee 1250000",
            '{"type":"address","value":"billing"}',
            "put it in 912701234 boxes",
            "agent: May I have your full name?\ncustomer: I gave that already",
            "agent: Let us continue with your password\ncustomer: Excellent",
        ]
    )


def test_licence_labels_an_identifier_but_no_software_licence():
    assert_hidden(
        (f"{label}: K4820193, W5512087", "K4820193", "W5512087")
        for label in ("licences", "Licenses", "licence", "license no")
    )
    names = (
        "Apache-2.0",
        "BSD-3-Clause",
        "GPL-3.0-or-later",
        "CC-BY-4.0",
        "MIT",
        "Python-2.0.1",
        "GNU GPL v3",
    )
    assert_unchanged(layout % name for layout in ("license: %s", '{"license": "%s"}') for name in names)
    assert_unchanged(["licences: 250000", "we sold licences in 2019 and 2020"])
