"""Messages with a schema registry's header or Kafka Connect's envelope."""

import base64
import json
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import polars as pl
import pytest

from hushlake import HushlakeError, Project, read
from hushlake.catalog.table_plan import TablePlan
from hushlake.config.masking import PiiConfig
from hushlake.config.stream import RegistryConfig
from hushlake.config.tables import TableConfig
from hushlake.errors import UnavailableError
from hushlake.sources.kafka import worker
from hushlake.sources.streams.messages import Messages, to_source_batch
from hushlake.sources.streams.registry import SchemaRegistry
from hushlake.tables import as_text
from tests.project.projects import dump_directory
from tests.servers import registry as registry_server
from tests.servers.base import HOST
from tests.servers.moto import KinesisFeed
from tests.stream.topics import PaymentFeed, drain
from tests.tables.test_avro import annotate, create_schema, encode_file, encode_value

PLAN = TablePlan.from_config("events", TableConfig(), PiiConfig(), {}, {})
INSTANT = datetime(2024, 1, 31, 9, 30, tzinfo=UTC)
MILLISECONDS = 1_706_693_400_000


@pytest.fixture
def server():
    with registry_server.SchemaRegistry() as server:
        yield server


def decode(values, url=None, **options):
    registry = url and SchemaRegistry(RegistryConfig(url=url))
    messages = Messages.from_offsets(values, pl.Series(["t/0"] * len(values)), np.arange(len(values)))
    return to_source_batch(messages, PLAN, registry, **options)


def create_encoder(server, schema):
    header = server.register(schema)
    return lambda **record: header + encode_value(schema, record)


def test_batch_of_several_schemas_keeps_its_order(server):
    old = create_encoder(server, create_schema(id="int", amount="int", fax="string"))
    new = create_encoder(server, create_schema(id="long", amount="double", note=["null", "string"]))
    json_header = server.register({"type": "object"}, "JSON")
    values = [
        new(id=2**40, amount=1.5, note="a"),
        old(id=1, amount=2, fax="f"),
        old(id=1, amount=2, fax="f")[:-1],
        b'{"id": 3}',
        None,
        json_header + b'{"id": 4, "amount": 7}',
        json_header + b"{",
        '{"id": 5}'.encode("utf-16-be"),
        new(id=6, amount=0.5, note=None),
    ]
    batch = decode(values, server.url)
    assert batch.frame.select("id", "amount", "fax", "note").rows() == [
        (2**40, 1.5, None, "a"),
        (1, 2, "f", None),
        (3, None, None, None),
        (4, 7, None, None),
        (5, None, None, None),
        (6, 0.5, None, None),
    ]
    assert batch.position["_row"].to_list() == [0, 1, 3, 5, 7, 8]
    assert batch.rejected["_row"].to_list() == [2, 4, 6] and server.request_count == 3


def rename_first_field(schema, name):
    first, *others = schema["fields"]
    return schema | {"fields": [first | {"name": name, "aliases": ["unused", first["name"]]}, *others]}


def test_renamed_field_joins_its_former_column_in_a_sample(server):
    schema = create_schema(holder="string", n="int")
    old, new = create_encoder(server, schema), create_encoder(server, rename_first_field(schema, "ref"))
    frame = decode([new(ref="b", n=1), old(holder="a", n=2)], server.url).frame
    assert frame.to_dict(as_series=False) == {"holder": ["b", "a"], "n": [1, 2]}
    assert decode([new(ref="b", n=1)], server.url).frame.columns == ["ref", "n"]


@pytest.mark.server
@pytest.mark.parametrize("is_stream", [True, False])
def test_renamed_field_keeps_the_masking_of_its_former_column(server, tmp_path, aws, is_stream):
    feed, schema = KinesisFeed(), create_schema(Holder="string", n="int")
    source = f'"{feed.url}"\nregistry.url = "{server.url}"' if is_stream else '"*.avro"'
    (tmp_path / "key").write_text("a key that only tests use")
    (tmp_path / "hushlake.toml").write_text(
        f'version = 1\nkey = "file:key"\n[tables.events]\nsource = {source}\n'
        'columns.holder = { type = "text", action = "pseudonym" }\n'
    )
    project = Project.open(tmp_path)
    for name, version in (("Holder", schema), ("ref", rename_first_field(schema, "ref"))):
        record = {name: "member-417", "n": 1}
        feed.send([create_encoder(server, version)(**record)])
        (tmp_path / f"{name}.avro").write_bytes(encode_file(version, [record]))
        project.run()
    first, second = project.scan("events").collect()["holder"]
    assert first == second and "member-417" not in dump_directory(tmp_path / "lake")


def test_decimals_of_two_scales_in_one_batch_keep_their_digits(server):
    old, new = (
        create_encoder(server, create_schema(amount=annotate("bytes", "decimal", precision=28, scale=scale)))
        for scale in (2, 18)
    )
    amounts = [Decimal("0.25"), Decimal("1.234567890123456789"), Decimal("1e-7")]
    values = [old(amount=amounts[0]), *(new(amount=amount) for amount in amounts[1:])]
    assert list(map(Decimal, as_text(decode(values, server.url).frame["amount"]))) == amounts
    assert decode(values[::2], server.url).frame["amount"].to_list() == [0.25, 1e-7]


def test_promoted_types_give_the_same_values(server):
    old = create_encoder(server, create_schema(note="string", rate="float"))
    new = create_encoder(server, create_schema(note="bytes", rate="double"))
    values = [old(note="Zoë", rate=0.1), new(note="Zoë".encode(), rate=0.1), new(note=b"\xff\0", rate=0.1)]
    assert decode(values, server.url).frame.rows() == [("Zoë", 0.1), ("Zoë", 0.1), ("ff00", 0.1)]


@pytest.mark.server
@pytest.mark.parametrize("encoding", ["avro", "envelope"])
def test_debezium_changes_apply_to_an_upsert_table(server, tmp_path, aws, encoding):
    changes = [(None, (1, 1), "c"), (None, (2, 2), "c"), ((1, 1), (1, 3), "u"), ((2, 2), None, "d")]
    row = create_schema("Row", id="int", day={"type": "int", "connect.name": "io.debezium.time.Date"})
    encode = create_encoder(server, create_schema(before=["null", row], after=["null", "Row"], op="string"))
    day = {"field": "day", "type": "int32", "name": "io.debezium.time.Date"}
    fields = [{"field": name, "type": "struct", "fields": [day]} for name in ("before", "after")]
    feed = KinesisFeed()
    for before, after, operation in changes:
        before, after = (
            values and dict(zip(("id", "day"), values, strict=True)) for values in (before, after)
        )
        event = {"before": before, "after": after, "op": operation}
        envelope = {"schema": {"type": "struct", "fields": fields}, "payload": event}
        feed.send([encode(**event) if encoding == "avro" else json.dumps(envelope)])
    project = Project.init(feed.url, tmp_path, name="orders", id="id", registry=server.url)
    project.run()
    assert project.scan("orders").select("day").collect().rows() == [(date(1970, 1, 4),)]


def test_references_are_resolved_and_nested_values_are_json(server):
    city = create_schema("geo.City", label="string")
    server.register(city, subject="geo/city")
    server.register(create_schema("geo.Address", city="City"), subject="address", references=["geo/city"])
    header = server.register(create_schema(home="geo.Address"), references=["address", "geo/city"])
    assert (
        decode([header + encode_value(city, {"label": "Oslo"})], server.url).frame.item()
        == '{"city":{"label":"Oslo"}}'
    )


def test_debezium_types_in_avro(server):
    variable = create_schema("Variable", scale="int", value="bytes")
    row = create_schema(
        "Value",
        at={"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"},
        born={"type": "int", "connect.name": "io.debezium.time.Date"},
        price=annotate("bytes", "decimal", precision=64, scale=2),
        rate=variable | {"connect.name": "io.debezium.data.VariableScaleDecimal"},
        blob="bytes",
    )
    encode = create_encoder(server, create_schema(before=["null", row], after=["null", "Value"], op="string"))
    after = {"at": MILLISECONDS * 1000, "born": -1, "price": Decimal("-9.50"), "blob": b"kim@example.org"}
    frame = decode(
        [encode(before=None, after=after | {"rate": {"scale": 3, "value": b"\x04\xd2"}}, op="c")], server.url
    ).frame
    assert frame["before"].item() is None
    assert json.loads(frame["after"].item()) == {
        "at": "2024-01-31T09:30:00",
        "born": "1969-12-31",
        "price": -9.5,
        "rate": 1.234,
        "blob": "kim@example.org",
    }


CONNECT_FIELDS = [
    {"field": "at", "type": "int64", "name": "org.apache.kafka.connect.data.Timestamp"},
    {
        "field": "price",
        "type": "bytes",
        "name": "org.apache.kafka.connect.data.Decimal",
        "parameters": {"scale": "3"},
    },
    {"field": "days", "type": "array", "items": {"type": "int32", "name": "io.debezium.time.Date"}},
    {"field": "blob", "type": "bytes"},
]
PAYLOAD = {"at": MILLISECONDS, "price": "+y4=", "days": [1, None], "blob": base64.b64encode(b"kim").decode()}
ENVELOPE = json.dumps({"schema": {"type": "struct", "fields": CONNECT_FIELDS}, "payload": PAYLOAD}).encode()


@pytest.mark.parametrize("others", [[], [b'{"price": 2.5}']])
def test_connect_envelope_is_removed(others):
    batch = decode(
        [
            *others,
            ENVELOPE,
            b'{"schema": null, "payload": {"price": 1}}',
            b'{"schema": null, "payload": null}',
        ]
    )
    assert batch.frame.select("at", "price", "days", "blob").tail(2).rows() == [
        ("2024-01-31T09:30:00Z", -1.234, '["1970-01-02",null]', "kim"),
        (None, 1, None, None),
    ]
    assert batch.rejected["_row"].to_list() == [len(others) + 2]


def test_event_with_fields_named_schema_and_payload_is_unchanged():
    assert decode([b'{"schema": "v1", "payload": {"a": 1}}']).frame.rows() == [("v1", '{"a":1}')]


def test_connect_envelope_in_a_file(tmp_path):
    (tmp_path / "t.json").write_bytes(ENVELOPE + b"\n" + ENVELOPE)
    assert read(tmp_path / "t.json").select("at", "price").rows() == [(INSTANT, -1.234)] * 2


def test_connect_types_in_json_schema(server):
    day = {"type": "integer", "title": "org.apache.kafka.connect.data.Date"}
    price = {"title": "org.apache.kafka.connect.data.Decimal", "connect.parameters": {"scale": "3"}}
    header = server.register(
        {"properties": {"day": {"oneOf": [{"type": "null"}, day]}, "price": price}}, "JSON"
    )
    values = [header + b'{"day": 1, "price": "+y4="}', header + b'{"day": null, "price": 2.5}']
    assert decode(values, server.url).frame.rows() == [(str(date(1970, 1, 2)), -1.234), (None, 2.5)]


def test_unknown_schema_is_an_error_unless_rejection_is_requested(server):
    protobuf = server.register("message Event {}", "PROTOBUF") + b"\0\x08\x01"
    for value, expected in [
        (protobuf, "Protobuf"),
        (b"\0\0\0\0\7x", "not in the registry"),
        (b"\3\0" + bytes(17), "Glue"),
    ]:
        with pytest.raises(HushlakeError, match=expected):
            decode([value], server.url)
        batch = decode([value, b'{"id": 1}'], server.url, rejects_unknown_schemas=True)
        assert expected in batch.rejected["reason"].item() and batch.frame.rows() == [(1,)]
    assert "registry.url" in decode([protobuf]).rejected["reason"].item()


@pytest.mark.parametrize(
    ("status", "error_type"), [(503, UnavailableError), (429, UnavailableError), (403, HushlakeError)]
)
def test_registry_failure_rejects_no_message(server, status, error_type):
    value = create_encoder(server, create_schema(id="int"))(id=1)
    server.status = status
    with pytest.raises(error_type, match=f"HTTP {status}"):
        decode([value], server.url, rejects_unknown_schemas=True)


@pytest.mark.parametrize(
    "settings", ['url = "https://kim:hunter2@host"', 'password = "hunter2"', 'token = "hunter2"']
)
def test_secret_in_the_settings_is_refused_and_not_quoted(tmp_path, settings):
    (tmp_path / "hushlake.toml").write_text(f"version = 1\n[tables.events.registry]\n{settings}\n")
    with pytest.raises(HushlakeError, match=r"secret|login") as error:
        Project.open(tmp_path)
    assert "hunter2" not in str(error.value)


@pytest.mark.server
def test_glue_header_with_and_without_compression(aws):
    schema, glue = create_schema(id="long"), aws.create_client("glue")
    created = glue.create_schema(
        SchemaName="events", DataFormat="AVRO", Compatibility="NONE", SchemaDefinition=json.dumps(schema)
    )
    version_id, payload = UUID(created["SchemaVersionId"]).bytes, encode_value(schema, {"id": 7})
    values = [
        b"\3\0" + version_id + payload,
        b"\3\5" + version_id + payload,
        b"\3\5" + version_id + zlib.compress(payload),
    ]
    batch = decode(values, "glue")
    assert batch.frame["id"].to_list() == [7, 7] and batch.rejected["_row"].to_list() == [1]
    with pytest.raises(HushlakeError, match="not in the registry"):
        decode([b"\3\0" + bytes(16) + payload], "glue")


@pytest.mark.server
def test_avro_topic_from_init_through_outage_and_retry(kafka, server, tmp_path, monkeypatch):
    fields = {"user_id": "string", "at": annotate("long", "timestamp-millis"), "email": "string"}
    old = create_encoder(
        server, create_schema(**fields, amount=annotate("bytes", "decimal", precision=9, scale=2))
    )
    feed, common = PaymentFeed(kafka), {"user_id": "u1", "at": INSTANT, "email": "kim@example.org"}
    feed.send([old(**common, amount=Decimal(f"{n}.25")) for n in range(20)])
    with pytest.raises(HushlakeError, match="--registry"):
        Project.init(feed.url, tmp_path, name="payments", person="user_id")
    server.login = "reader:hunter2"
    monkeypatch.setenv("HUSHLAKE_REGISTRY_USERNAME", "reader")
    monkeypatch.setenv("HUSHLAKE_REGISTRY_PASSWORD", "hunter2")
    project = Project.init(feed.url, tmp_path, name="payments", person="user_id", registry=server.url)

    server.status = 503
    monkeypatch.setattr(worker, "_MAX_OUTAGE_SECONDS", 0)
    with pytest.raises(UnavailableError, match="HTTP 503"):
        drain(project)
    server.status = None
    assert drain(project).rows == 20

    new_schema = create_schema(**fields, amount="double", note="string")
    unregistered = (
        b"\0"
        + (100_002).to_bytes(4)
        + encode_value(new_schema, common | {"amount": 20.25, "note": "by kim@example.org"})
    )
    feed.send([old(**common, amount=Decimal(1))[:-1], unregistered])
    with pytest.raises(HushlakeError, match="not in the registry"):
        drain(project)
    assert drain(project, accept_loss=True).rejected == 2
    server.register(new_schema)
    assert drain(project, retry=True).rows == 1
    assert project.rejected("payments").select("row", "reason").rows() == [
        (20, "it is not valid Avro for its schema")
    ]
    stored = project.scan("payments").collect()
    assert stored["amount"].to_list() == [n + 0.25 for n in range(21)] and set(stored["at"]) == {INSTANT}
    contents = dump_directory(tmp_path)
    assert "kim@example.org" not in contents and "hunter2" not in contents


@pytest.mark.server
def test_msk_login_gives_every_client_a_signed_token(tmp_path, aws, monkeypatch):
    from hushlake.sources.kafka import client

    (tmp_path / "hushlake.toml").write_text(
        f'version = 1\n[tables.events]\nsource = "kafka://{HOST}:1/events"\n'
        'kafka.client = { "sasl.mechanism" = "AWS_MSK_IAM" }\n'
    )
    created = []
    for name in ("AdminClient", "Consumer", "Producer"):
        monkeypatch.setattr(client, name, created.append)
    cluster = client.KafkaCluster(Project.open(tmp_path), "events")
    cluster.create_consumer()
    cluster.create_producer(print)
    assert len(created) == 3
    for settings in created:
        assert (settings["security.protocol"], settings["sasl.mechanism"]) == ("SASL_SSL", "OAUTHBEARER")
        token, expiry = settings["oauth_cb"](None)
        url = base64.urlsafe_b64decode(token + "==").decode()
        assert "Action=kafka-cluster%3AConnect" in url and "%2Feu-west-1%2Fkafka-cluster%2F" in url
        assert 800 < expiry - datetime.now(UTC).timestamp() <= 900
