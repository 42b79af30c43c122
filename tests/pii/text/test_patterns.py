import json
import random

import polars as pl
import pytest
from stdnum import iban, luhn

from hushlake.pii.text import find
from tests.pii.text.marked import assert_findings, mark_findings

FOUND = [
    "mail ⟦EMAIL o'neil+x@mail.example.co.uk⟧. or <⟦EMAIL josé@münchen.de⟧>, '⟦EMAIL a_b@c.io⟧'",
    "write to ⟦EMAIL kim [at] example [dot] com⟧ or ⟦EMAIL kim dot li at example dot org⟧",
    "/u?email=⟦EMAIL kim%40example.com⟧&to=⟦PHONE %2B14155552671⟧&page=2",
    r'{"body":"see\n⟦EMAIL kim@example.com⟧\nthanks"}',
    "⟦PHONE (415) 555-2671⟧ or ⟦PHONE 415.555.2671 x12⟧ or ⟦PHONE +44 (0)20 7946 0958⟧",
    "try ⟦PHONE 020 7946 0958⟧, ⟦PHONE 0151 23456789⟧, ⟦PHONE 06.39.98.41.27⟧",
    "mobile: ⟦PHONE 4155552671⟧ seq=4155552671",
    "⟦PHONE 4155552671⟧ (mobile)",
    '{"phone": {"home": "⟦PHONE 4155552671⟧"}, "n": 4155552671}',
    "电话⟦PHONE 13812345678⟧",
    "⟦CARD 3782 822463 10005⟧ exp 12/25 cvv ⟦SECRET 1234⟧",
    "⟦CARD ４１１１　１１１１　１１１１　１１１１⟧ and ⟦CARD 4111\u00a01111\u202f1111\u00a01111⟧",
    "⟦CARD 4111\u200b1111\u200b1111\u200b1111⟧ and ⟦CARD 4111–1111–1111–1111⟧",
    "⟦CARD 4111111111111111⟧.0",
    "WHERE note LIKE '%⟦CARD 4111111111111111⟧%'",
    "paid the order with ⟦CARD 4111111111111111⟧",
    "cardNumber=⟦CARD 411111111111112⟧",
    "⟦IBAN gb82west12345698765432⟧, iban ⟦IBAN DE89 3704 0044 0532 0130 01⟧",
    "sort code ⟦BANK_ACCOUNT 20-00-00⟧, account number ⟦BANK_ACCOUNT 55779911⟧",
    "from ⟦IP 10.0.0.1⟧:8080 to ⟦IP 10.0.0.2⟧-⟦IP 10.0.0.9⟧ and [⟦IP 2001:db8::ff00:42:8329⟧]:443",
    "link ⟦MAC 00:1A:2B:3C:4D:5E⟧ ⟦MAC 001a.2b3c.4d5e⟧",
    "DOB: ⟦DOB 01/02/1980⟧, seen 03/04/2024",
    "born on ⟦DOB 3rd of March 1975⟧",
    '{"dateOfBirth":"⟦DOB 1990-05-06⟧","opened":"2001-01-01"}',
    "lat=⟦COORDINATE 37.7749⟧ lon=⟦COORDINATE -122.4194⟧",
    "seen ⟦COORDINATE 48.858370, 2.294481⟧ and ⟦COORDINATE 40°26′46″N 79°58′56″W⟧",
    "zip ⟦POSTCODE 45402⟧, total 45402",
    "password=⟦SECRET hunter2⟧&page=1 pwd: ⟦SECRET p&ss,w0rd!⟧ ok",
    '{"dbPassword": "⟦SECRET correct horse⟧", "token": "⟦SECRET a8f7c6d5e4b3⟧", "max_tokens": 4096}',
    "my password is ⟦SECRET Tr0ub4dor&3⟧.",
    "card⟦CARD 4111111111111111⟧, ⟦CARD 4111_1111_1111_1111⟧, ?n=⟦CARD 4111+1111+1111+1111⟧",
    '{"system": "phone", "value": "⟦PHONE 4155552671⟧"}',
    "⟦EMAIL kim at gmail.com⟧ paid ⟦EMAIL 9876543210@ybl⟧ for ⟦IT_FISCAL_CODE rssmra85t10a562s⟧",
    "number plate ⟦VEHICLE AB12 CDE⟧; imei ⟦DEVICE 352099001761481⟧",
    "postgres://app:⟦SECRET s3c@r3t⟧@localhost:5432/x",
    "<password>⟦SECRET sun shine⟧</password> curl -u admin:⟦SECRET hunter2⟧ localhost",
    "order ref ⟦CARD 4111 1111 1111 1111⟧",
    "Authorization: Basic ⟦SECRET dXNlcjpwYXNz⟧",
    "leaked ⟦SECRET AKIAIOSFODNN7EXAMPLE⟧ and ⟦SECRET eyJhbGciOiJIUzI1.eyJzdWIiOiIx.abc-def⟧ today",
    "⟦SECRET -----BEGIN RSA PRIVATE KEY-----\n" + "MIIE+/x\n" * 99 + "-----END RSA PRIVATE KEY-----⟧ after",
    "SSN ⟦US_SSN ５３６ ２２ ８７４１⟧",
    "id,dob,qty\n" + "1,⟦DOB 1980-01-02⟧,7\n" * 40,
]

STAYS = [
    "order #4111111111111111, tracking number 415-555-2671, ORD-415-555-2671",
    "550e8400-e29b-41d4-a716-446655440000 2024-01-02 10:11:12.123 ts=1607000000123",
    "$1,234,567.89 0.4111111111111111 ISBN 978-0-306-40615-7 loss 0.1234, 0.5678",
    "v1.2.3.4 version 1.2.3.4 1.2.3.4.5 Chrome/120.0.0.0 libfoo 1.2.3.4-1 256.1.1.1",
    "called on 01-02-2024 10:15, and again 2024-02-03",
    "12:30:45 dead::beef lodash@4.17.21 git@github.com:org/repo logo@2x.png",
    'the password is incorrect; password: ******** "secret": null token: expired password=${PASS}',
    "da39a3ee5e6b4b0d3255bfef95601890afd80709 de89370400440532013000ab",
]


@pytest.mark.parametrize("marked", FOUND + STAYS, ids=lambda marked: marked[:40])
def test_findings_are_exactly_those_marked(marked):
    assert_findings(marked)


def test_shared_cases(public_data):
    cases = [json.loads(line) for line in (public_data.parent / "cases/pii.jsonl").read_text().splitlines()]
    assert cases
    for case in cases:
        hidden = {at for _, start, end, *_ in find([case["text"]]).rows() for at in range(start, end)}
        for expected, parts in ((True, case["hide"]), (False, case["keep"])):
            for part in parts:
                start = case["text"].index(part)
                assert {at in hidden for at in range(start, start + len(part))} == {expected}, case


def test_checksums_agree_with_stdnum():
    pick = random.Random(0)
    cards = [f"4{pick.randrange(10**15):015}" for _ in range(2000)]
    ibans = [f"NL{pick.randrange(2, 99):02}ABNA{pick.randrange(10**10):010}" for _ in range(2000)]
    for values, type, valid in ((cards, "CARD", luhn.is_valid), (ibans, "IBAN", iban.is_valid)):
        expected = [row for row, value in enumerate(values) if valid(value)]
        assert expected
        assert find(values).filter(pl.col("type") == type)["row"].to_list() == expected


def test_overlapping_matches_become_their_union():
    assert mark_findings("password=kim@example.com/x9") == "password=⟦SECRET kim@example.com/x9⟧"
    assert mark_findings("+1 415 555 4111 1111 1111 1111 ok").endswith(" +1 415 555 4111 1111 1111 1111⟧ ok")
