"""A model reads the attributes of a referenced table as of each event's time."""

import math
import random
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

from hushlake import HushlakeError
from hushlake.catalog.attribute_join import AttributeJoin
from hushlake.catalog.model_spec import ModelSpec
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.scoring.attribute_lookup import AttributeLookup
from hushlake.tables import RawBatch, parse_json
from hushlake.training.trainer import build_training_set
from tests.project.projects import create_project, dump_directory, write_source_file

SETTINGS = """
[tables.customers]
source = "in/customers*"
person = "id"
{customers}
[tables.customers.columns]
id = {{ type = "int" }}
born = {{ type = "date", pii = "DOB", action = "encrypt" }}
lat = {{ type = "float", pii = "COORDINATE", action = "encrypt" }}

[tables.payments]
source = "in/payments*"
person = "payer"
time = "paid_at"
columns.payer.references = "customers.id"
columns.lat = {{ type = "float", pii = "COORDINATE", action = "encrypt" }}

[models.fraud]
table = "payments"
features = ["customers"]
computed.km = "distance_km(lat, 10, customers_lat, 10)"
computed.age = "year(paid_at) - year(born)"
label = "is_fraud"
rounds = 3
"""
START = datetime(2024, 1, 1, tzinfo=UTC)
KM_PER_DEGREE = 6371.0088 * math.pi / 180
GENERATOR = random.Random(11)
VERSIONS = [
    {
        "id": number,
        "since": START + timedelta(days=day),
        "credit": GENERATOR.randrange(9000),
        "born": date(1950 + number, 5, 17),
        "lat": round(GENERATOR.uniform(40, 50), 6),
    }
    for number in range(12)
    for day in GENERATOR.sample(range(-5, 20), 3)
]


def generate_payments(count):
    payments = [
        {
            "payer": GENERATOR.randrange(14),
            "paid_at": START + timedelta(days=GENERATOR.randrange(30)),
            "lat": round(GENERATOR.uniform(40, 50), 6),
            "is_fraud": index % 3 // 2,
        }
        for index in range(count)
    ]
    return sorted(payments, key=lambda payment: payment["paid_at"])


def compute_expected_inputs(payments):
    values = []
    for payment in payments:
        known = [v for v in VERSIONS if v["id"] == payment["payer"] and v["since"] <= payment["paid_at"]]
        if version := max(known, key=lambda version: version["since"], default=None):
            km = abs(version["lat"] - payment["lat"]) * KM_PER_DEGREE
            values += [version["credit"], km, 2024 - version["born"].year]
        else:
            values += [None] * 3
    return [value and pytest.approx(value, rel=1e-5) for value in values]


def flatten_inputs(rows):
    return [value for row in rows.select("credit", "km", "age").rows() for value in row]


def test_training_files_and_live_events_see_the_version_of_their_time(tmp_path):
    history, later, live = generate_payments(400), generate_payments(40), generate_payments(20)
    files = {"customers.csv": pl.DataFrame(VERSIONS), "payments1.csv": pl.DataFrame(history)}
    project = create_project(tmp_path, SETTINGS.format(customers='time = "since"'), files)
    project.run()
    inputs = build_training_set(project, ModelSpec.from_config(project, "fraud"))[0]
    assert inputs.columns == ["credit", "km", "age"]
    assert flatten_inputs(inputs) == compute_expected_inputs(history)

    project.train("fraud")
    write_source_file(tmp_path, "payments2.csv", pl.DataFrame(later))
    project.run()
    with StreamingIngestor(project, "payments", "test") as ingestor:
        ingestor.open("feed")
        for offset, line in enumerate(pl.DataFrame(live).write_ndjson().encode().splitlines()):
            raw = parse_json([line])
            ingestor.ingest("feed", RawBatch(raw.frame, raw.rows + offset, raw.bad), offset + 1)
    assert flatten_inputs(project.decisions("fraud").collect()) == compute_expected_inputs(later + live)
    stored = dump_directory(tmp_path / "lake")
    assert "-05-17" not in stored and not any(str(version["lat"]) in stored for version in VERSIONS)
    assert project.verify().ok


def test_update_is_hidden_from_events_before_its_commit(tmp_path):
    settings = SETTINGS.format(customers='id = "id"\nmode = "upsert"')
    project = create_project(tmp_path, settings, {"customers1.csv": "id,credit\n1,100\n2,200\n"})
    project.run("customers")
    before = datetime.now(UTC)
    write_source_file(tmp_path, "customers2.csv", "id,credit\n1,150\n")
    project.run("customers")
    key = project.scan("customers").filter(credit=150).collect()["id"].item()
    events = pl.DataFrame(
        {"payer": [key, key, key, None], "paid_at": [START, before, datetime.now(UTC), START]}
    )
    lookup = AttributeLookup(
        project, "payments", AttributeJoin("customers", {"payer": "id"}, {"c": "credit"})
    )
    assert lookup(events)["credit"].to_list() == [100, 100, 150, None]


def test_table_without_a_reference_is_refused(tmp_path):
    settings = SETTINGS.format(customers="").replace('columns.payer.references = "customers.id"', "")
    with pytest.raises(HushlakeError, match=r'references = "customers\.COLUMN"'):
        create_project(tmp_path, settings).run()
