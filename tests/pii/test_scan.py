import json
import pickle
import random
from collections import Counter

import polars as pl
import pytest

from benchmarks.pii_columns import ARTICLE, generate_article_table, generate_labelled_tables, remove_headers
from hushlake import HushlakeError, pii
from hushlake.pii import Detector, Recogniser, names, scanning
from hushlake.pii.evidence import EvidenceCounter

MASK = "*" * 10
PEOPLE = {"email": ["kim@example.com", "jo@example.org", "al@example.net"]}


def scan_types(frame, **settings):
    return dict(pii.scan(pl.DataFrame(frame), **settings).drop_nulls("type").select("column", "type").rows())


@pytest.fixture(scope="module")
def payments():
    return generate_article_table(600)


@pytest.mark.parametrize("rows", [3, 20, 600])
def test_payments_table_has_nine_pii_columns(payments, rows):
    assert scan_types(payments[:rows]) == ARTICLE


def test_payments_table_with_numeric_codes(payments):
    typed = payments.with_columns(pl.col("c4", "c7").cast(pl.Int64), pl.col("c11").str.to_date())
    assert scan_types(typed) == ARTICLE
    assert pii.mask(typed)["c7"].null_count() == typed.height


def test_mask_changes_only_pii_columns(payments):
    masked = pii.mask(payments)
    assert masked.drop(*ARTICLE).equals(payments.drop(*ARTICLE))
    assert set(masked.select(*ARTICLE).unpivot()["value"]) == {MASK}


def test_report_contains_no_values(payments):
    report = pii.scan(payments)
    assert report.columns == ["column", "type", "share", "action", "reason"]
    assert [pii.Rule(action).name for action in report["action"]] == [
        "redact" if name in ARTICLE else "spans" for name in payments.columns
    ]
    reasons = " ".join(report["reason"])
    assert not [cell for name in ARTICLE for cell in payments[name] if cell in reasons]


@pytest.mark.parametrize("outlier", [[], ["ask for Maria Gonzalez"]])
def test_a_report_counts_the_cells_that_its_action_masks(outlier):
    towns = ["Charlotte", "Leeds", "York", "Victoria", "Florence", "Madison", "Bristol"] * 5 + outlier
    ids = [4000_1234_0000_0000 + 7919 * n * n for n in range(len(towns))]
    frame = pl.DataFrame({"town": towns, "order_id": ids})
    report, masked = pii.scan(frame), pii.mask(frame)
    assert [action.split(":")[1] for action in report["action"]] == ["things", "ids"]
    assert report["share"].to_list() == [masked[cells.name].ne_missing(cells).mean() for cells in frame]
    assert ["PERSON" in reason or "CARD" in reason for reason in report["reason"]] == [bool(outlier), False]


def test_batched_counts_give_same_classification(payments):
    evidence, totals = pickle.loads(pickle.dumps(EvidenceCounter(Detector(), 0.5, search_spans=True))), {}
    for batch in (payments.clear(), *payments.iter_slices(70)):
        scanning.add_counts(totals, evidence(batch))
    assert scanning.build_report(payments.columns, totals, evidence)["type"].equals(
        pii.scan(payments)["type"]
    )


@pytest.mark.parametrize("headers", [True, False])
@pytest.mark.parametrize("typed", [True, False])
def test_public_tables_agree_with_their_labels(public_data, headers, typed):
    for table, labels in json.loads((public_data / "tables" / "labels.json").read_text()).items():
        frame = pl.read_csv(public_data / "tables" / f"{table}.csv", infer_schema_length=None if typed else 0)
        types = pii.scan(frame if headers else remove_headers(frame))["type"].fill_null("")
        wrong = {
            name: type
            for name, type in zip(frame.columns, types, strict=True)
            if labels[name] not in (type, "?")
        }
        assert not wrong, table


@pytest.mark.slow
@pytest.mark.parametrize(("headers", "max_missed"), [(True, 0), (False, 0.02)])
def test_generated_tables_of_many_locales(headers, max_missed):
    counts = Counter()
    for _, frame, kinds in generate_labelled_tables(unseen=False, rows=40):
        types = pii.scan(frame if headers else remove_headers(frame))["type"]
        counts.update((bool(kind), bool(type)) for kind, type in zip(kinds, types, strict=True))
    assert counts[True, False] <= max_missed * counts[True, True]
    assert counts[False, True] < 0.02 * counts[False, False]


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("CUSTNAME", ["Oyelaran Tiwa", "Qiao Xu"], "PERSON"),
        ("Kundenadresse", ["Am Markt", "Hinter der Kirche 2"], "ADDRESS"),
        ("фамилия", ["Щукшина", "Тё"], "PERSON"),
        ("お客様電話番号", ["0312345678"], "PHONE"),
        ("createdBy", ["Maria Lopez", "John Baker", "Wei Zhang"], "PERSON"),
        ("e-mail address", ["kim at example.com"], "EMAIL"),
        ("homePhone2", ["declined", "none given", "5551234567"], "PHONE"),
        ("Geb.-Datum", ["01.02.1980"], "DOB"),
        ("user name", ["xX_z_Xx"], "USERNAME"),
        ("CVV", [123, 456], "SECRET"),
        ("ssn", [36228741, 536228741], "US_SSN"),
        ("passport_no", ["AB1234567"], "PASSPORT"),
        ("card", ["4111-1111-1111-1112"], "CARD"),
        ("surname", [None, None], "PERSON"),
        ("pickup_latitude", [40.7128, 40.7306], "COORDINATE"),
        ("c3", ["$2b$12$abcdefghijklmnopqrstuvABCDEFGHIJKLMNOPQRSTUVWXYZ01234"], "SECRET"),
        ("email_verified", [True, False], None),
        ("phone_type", ["Mobile", "Home"], None),
        ("address_id", [1001, 1002], None),
        ("web_address", ["www.example.com"], None),
        ("product_name", ["Harper", "Olivia", "Mason"], None),
        ("customer_city", ["Austin", "Charlotte", "Madison"], None),
        ("password_changed_at", ["2024-01-02"], None),
        ("zip_size", [12345, 23456], None),
        ("sin", [0.841471, 0.909297], None),
        ("version", ["1.2.3.4", "1.2.4.0", "2.0.0.12"], None),
        ("c3", ["Gutmann-Upton", "Smith LLC", "Baker and Sons"], None),
        ("c3", [45402, 90210, 10001], None),
        ("latitude", [40.7128, 40.7306], None),
    ],
)
def test_classification_uses_header_and_values(name, values, expected):
    assert scan_types({name: values}).get(name) == expected


def test_coordinates_are_pii_only_for_people():
    degrees = [40.7128, 40.7306, 40.6782]
    assert scan_types(PEOPLE | {"lat": degrees, "store_lat": degrees}) == {
        "email": "EMAIL",
        "lat": "COORDINATE",
    }


@pytest.mark.parametrize("rows", [1, 2, 500])
def test_single_email_does_not_classify_notes_column(rows):
    frame = pl.DataFrame({"notes": ["kim@example.com"] + ["left at the door"] * rows})
    assert pii.mask(frame)["notes"].to_list() == [MASK] + ["left at the door"] * rows
    assert pii.scan(frame).row(0)[1:4] == (None, pytest.approx(1 / (rows + 1)), "spans")


def test_sparse_column_is_classified():
    names = pl.Series(["", "n/a"] * 5000).scatter(
        [77, 4321, 9001], ["Maria Lopez", "John Baker", "Anna Meyer"]
    )
    assert scan_types({"c0": names}) == {"c0": "PERSON"}


def test_sample_and_threshold():
    rng = random.Random(0)
    frame = {"x": [f"u{n}@example.com" if rng.random() < 0.25 else "none given" for n in range(3000)]}
    assert scan_types(frame) == {}
    assert scan_types(frame, sample=0.1, threshold=0.1) == {"x": "EMAIL"}
    ids = {"x": [rng.randrange(4 * 10**15, 5 * 10**15) for _ in range(3000)]}
    assert scan_types(ids, sample=0.1, threshold=0.05) == {}
    for settings in ({"sample": 0}, {"sample": 10}, {"threshold": float("nan")}):
        with pytest.raises(HushlakeError, match=r"For 10%, write 0\.1"):
            scan_types(frame, **settings)


def test_detector_filters_types_and_adds_custom_types():
    frame = PEOPLE | {"badge_no": ["E123456"] * 3, "other": ["E123456"] * 3, "surname": ["Long"] * 3}
    badge = Recogniser("BADGE", r"E\d{6}", context=["badge"])
    assert scan_types(frame, detector=Detector(types=["EMAIL"], custom=[badge])) == {
        "email": "EMAIL",
        "badge_no": "BADGE",
    }
    assert scan_types(PEOPLE, detector=Detector(allow=PEOPLE["email"])) == {}


def test_column_action_overrides_type_action():
    frame = pl.DataFrame(
        {"a": PEOPLE["email"], "b": PEOPLE["email"], "note": ["to kim@example.com", "ok", "fine"]}
    )
    masked = pii.mask(frame.to_pandas(), {"EMAIL": "label", "b": "redact:-"})
    assert masked.row(0) == ("<EMAIL>", "-", "to <EMAIL>")


def test_tables_without_rows_or_columns():
    empty = pl.DataFrame(schema={"note": pl.String, "n": pl.Int64})
    assert pii.mask(empty).equals(empty)
    assert pii.scan(pl.DataFrame()).is_empty() and pii.mask(pl.DataFrame()).is_empty()


def test_numeric_values_give_no_name_evidence(monkeypatch):
    rng = random.Random(0)
    pieces = [*names._NUMERIC_CHARACTERS, "&", "’", "Kim", "long", "AG", "李"]
    values = Counter("".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(3000))
    counts = dict(names.count_name_evidence(values))
    monkeypatch.setattr(names, "_NUMERIC_CHARACTERS", "")
    assert counts == dict(names.count_name_evidence(values))
    assert counts["firm"] and counts["name"]
