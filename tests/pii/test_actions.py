import hmac
import pickle
from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushlake import HushlakeError, pii
from hushlake.pii import Masker, Policy, Rule
from hushlake.pii.cells import SMALL_BATCH_SIZE
from hushlake.pii.keys import derive_key

KEY = pii.key_from_text("a secret for the tests")
MASK = "*" * 10


def mask_values(action, values, entity=None, dtype=None):
    frame = pl.DataFrame([pl.Series("x", values, dtype)])
    return Masker(Policy({"x": Rule(action, entity)}), KEY)(frame)["x"]


def compute_pseudonym(value, entity=None):
    return pii.pseudonym(pl.Series([value]), KEY, entity)[0]


@pytest.mark.parametrize("copies", [1, SMALL_BATCH_SIZE])
@pytest.mark.parametrize(
    ("action", "entity", "value", "expected"),
    [
        ("redact", None, "Kim", MASK),
        ("redact", None, 7, None),
        ("redact", None, date(1980, 1, 2), None),
        ("redact:[gone: $1]", None, 7, "[gone: $1]"),
        ("redact:", None, "Kim", ""),
        ("label", "EMAIL", "kim@example.com", "<EMAIL>"),
        ("label", None, "x", "<PII>"),
        ("partial", "CARD", 4111111111111111.0, "************1111"),
        ("partial:2", None, "Zoë Ærø", "*****rø"),
        ("partial", None, "1234", "****"),
        ("keep", None, "kim@example.com", "kim@example.com"),
        ("detect", None, "kim@example.com", "kim@example.com"),
        ("generalise", "DOB", date(1980, 3, 4), "1980-03"),
        ("generalise", None, datetime(1980, 3, 4, 5, 6), "1980-03"),
        ("generalize:year", None, "4th March 1980", "1980"),
        ("generalise:month", None, "25/03/1980", "1980-03"),
        ("generalise:month", None, "03/04/1980", "1980"),
        ("generalise", "IP", "203.0.113.77", "203.0.113.0/24"),
        ("generalise:network:16", None, "2001:db8:1234::1", "2001:db8::/32"),
        ("generalise", None, 37, "[30, 40)"),
        ("generalise:band:0.1", None, -0.35, "[-0.4, -0.3)"),
        ("generalise", "POSTCODE", "sw1a 1aa", "SW1*"),
        ("generalise:month", None, "ask kim@example.com", MASK),
        ("generalise:month", None, "1980-13-45", MASK),
        ("generalise:network", None, "10.0.0.300", MASK),
        ("generalise:band", None, 4111111111111111, MASK),
        ("generalise:band", None, float("nan"), MASK),
        ("generalise:prefix", None, "Kimberly", MASK),
        ("generalise:prefix:5", None, "45402", MASK),
    ],
)
def test_action(action, entity, value, expected, copies):
    assert mask_values(action, [value, None] * copies, entity).to_list() == [expected, None] * copies


def test_a_pseudonym_is_128_bits_of_a_keyed_hmac():
    secret = derive_key(KEY, "pseudonym")[:32].hex().encode()
    assert compute_pseudonym("7") == hmac.new(secret, b"7", "sha256").hexdigest()[:32]
    assert compute_pseudonym("7") != pii.pseudonym(pl.Series(["7"]), "another secret, just as long")[0]
    assert derive_key(KEY, "pseudonym")[:32] not in derive_key(KEY, "encryption")


@pytest.mark.parametrize(
    ("entity", "spellings"),
    [
        ("CARD", [4111111111111111, 4111111111111111.0, "4111 1111 1111 1111", "4111111111111111.0"]),
        ("CARD", ["4111-1111-1111-1111", "４111\u00a01111 1111 1111", Decimal("4111111111111111.00")]),
        ("EMAIL", ["Kim@Example.com ", "kim@example.com"]),
        ("PHONE", ["+44 20 7946 0958", "0044 (20) 7946-0958", 442079460958]),
        ("US_SSN", ["036-22-8741", 36228741]),
        ("IP", ["2001:DB8:0:0::1", "2001:db8::1"]),
        ("PERSON", ["JOSÉ  Díaz", "Jose\u0301 Díaz"]),
        (None, [7, "7", 7.0]),
    ],
)
def test_spellings_share_a_pseudonym(entity, spellings):
    assert len({compute_pseudonym(value, entity) for value in spellings}) == 1


def test_different_values_keep_different_pseudonyms():
    assert (
        len({compute_pseudonym(value) for value in ["7", "007", "7 ", "a", "A", 7.5, 2**53, 2**53 + 1]}) == 8
    )
    assert len({compute_pseudonym(value, "CARD") for value in ["unknown", "n/a", "-", "0", ""]}) == 5


@pytest.mark.parametrize("entity", [None, "CARD", "EMAIL", "IP"])
@given(st.lists(st.none() | st.text("0019aZ -.+():İßΣ４\u00a0\n\x1c", max_size=9), min_size=1, max_size=30))
def test_large_and_small_batches_agree(entity, values):
    texts = pl.Series(values + [str(n) for n in range(SMALL_BATCH_SIZE)], dtype=pl.String)
    one_by_one = [pii.pseudonym(texts[at : at + 1], KEY, entity)[0] for at in range(len(texts))]
    assert pii.pseudonym(texts, KEY, entity).to_list() == one_by_one
    assert pii.pseudonym(pl.concat([texts] * 5), KEY, entity).to_list() == one_by_one * 5


@given(st.lists(st.none() | st.text()))
def test_encryption_round_trip(values):
    sealed = mask_values("encrypt", values, dtype=pl.String)
    assert not set(sealed.drop_nulls()) & set(values)
    assert pii.decrypt(sealed, KEY).to_list() == values


def test_encrypted_spans_are_restored_in_place():
    frame = pl.DataFrame({"x": [["mail kim@example.com-now", None]]})
    sealed = Masker(Policy(types={"EMAIL": "encrypt"}), KEY)(frame)["x"]
    assert sealed[0][0].startswith("mail <enc1:") and "kim" not in sealed[0][0]
    assert pii.decrypt(sealed, KEY).to_list() == frame["x"].to_list()


def test_decrypt_rejects_wrong_key_tampering_and_newer_format():
    token = mask_values("encrypt", ["Kim"])[0]
    for text, key, message in [
        (token, "another secret, just as long", "key is another one"),
        (token[:-5] + ">", KEY, "altered"),
        (token.replace("enc1", "enc2"), KEY, "newer"),
    ]:
        with pytest.raises(HushlakeError, match=message):
            pii.decrypt(pl.Series([text]), key)


def test_keys():
    assert pii.key_from_text("  a secret for the tests\n") == KEY
    with pytest.raises(HushlakeError, match="shorter than 16"):
        pii.key_from_text("  short" + " " * 20)
    for policy in (Policy({"x": Rule("pseudonym")}), Policy(types={"CARD": "encrypt"})):
        with pytest.raises(HushlakeError, match="HUSHLAKE_KEY"):
            Masker(policy, None)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Rule("pseudonim"), "Did you mean 'pseudonym'"),
        (lambda: Rule("partial:0"), "partial:4"),
        (lambda: Rule("keep:all"), "no setting"),
        (lambda: Rule("generalise:band:0"), "band"),
        (lambda: Rule("generalise:network:32"), "network"),
        (lambda: Rule("generalise", "CARD"), "no coarser form"),
        (lambda: Policy(types={"EMAILS": "label"}), "Did you mean 'EMAIL'"),
        (lambda: Policy(types={"EMAIL": "spans"}), "for a column"),
        (lambda: Policy({"x": Rule("label", "CRAD")}), "CRAD"),
    ],
)
def test_invalid_policy_is_rejected(make, message):
    with pytest.raises(HushlakeError, match=message):
        make()


def test_narrowing_rule_gives_same_output_from_stored_values():
    values = ["1980-03-04", "203.0.113.77", "SW1A 1AA", "write to kim@example.com", "12345678", None]
    levels = ["month", "year", "network", "network:16", "prefix", "prefix:2", "band", "band:5"]
    actions = ["spans", "keep", "redact", "label", "partial", "partial:2", "pseudonym", "encrypt"]
    actions += [f"generalise:{level}" for level in levels]
    stored = {action: mask_values(action, values).to_list() for action in actions}
    narrowing = [
        (new, old) for new in actions for old in actions if new != old and Rule(new).narrows(Rule(old))
    ]
    for new, old in narrowing:
        assert mask_values(new, stored[old]).to_list() == stored[new], (new, old)
    assert {("redact", "pseudonym"), ("partial:2", "partial"), ("generalise:year", "generalise:month")} < {
        *narrowing
    }
    assert Rule("drop").narrows(Rule("redact")) and not Rule("redact").narrows(Rule("drop"))
    assert not Rule("pseudonym", "CARD").narrows(Rule("pseudonym"))


def test_a_masker_is_picklable_and_equal_across_column_names():
    masker = Masker(Policy({"^a$": Rule("pseudonym"), "*": Rule("pseudonym"), "gone": Rule("drop")}), KEY)
    frame = pl.DataFrame(
        {"^a$": range(100), "*": map(str, range(100)), "gone": 1, "^b.*$": "kim@example.com"}
    )
    first, second, third = pickle.loads(pickle.dumps(masker))(frame)
    assert first.to_list() == second.to_list() == pii.pseudonym(frame["*"], KEY).to_list()
    assert (third.name, set(third)) == ("^b.*$", {MASK})
