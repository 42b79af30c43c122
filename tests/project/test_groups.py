"""Record groups in a project."""

import runpy
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
import redis
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from hushlake import synthetic
from hushlake.catalog.model_spec import ModelSpec
from hushlake.cli.main import app
from hushlake.errors import HushlakeError
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.tables import RawBatch
from hushlake.training.trainer import build_training_set
from tests.project.projects import PAYMENTS, create_project, dump_directory, edit_config, generate_payments
from tests.servers import Valkey

CARD = "4111111111111111"
CARDS = """
[groups.cards]
id = "card"
time = "at"
ttl = "10d"
columns = { limit = "float", note = "text" }
""" + PAYMENTS.format(id="")


def make_january_date(day_of_month):
    return datetime(2024, 1, day_of_month, tzinfo=UTC)


@pytest.fixture(params=["embedded", pytest.param("valkey", marks=pytest.mark.server)])
def project(request, tmp_path):
    store = (
        "" if request.param == "embedded" else f'online_store = "{request.getfixturevalue("valkey_url")}"\n'
    )
    return create_project(tmp_path, store + CARDS)


def test_records_are_ordered_by_event_time(project):
    with project.groups() as groups:
        assert groups.get("cards", CARD) is None
        groups.put(
            "cards",
            {"card": int(CARD), "at": make_january_date(5), "limit": 5, "note": "mail kim@example.com"},
        )
        groups.put("cards", pl.DataFrame({"card": [CARD], "at": ["2024-01-03T05:30:00+05:30"], "limit": [3]}))
        groups.delete("cards", CARD, make_january_date(4).timestamp())
        expected = {"card": CARD, "at": make_january_date(5), "limit": 5.0, "note": "mail **********"}
        assert groups.get("cards", CARD, at=make_january_date(6)) == expected
        assert groups.get("cards", "4111 1111 1111 1111", at=make_january_date(6))["limit"] == 5
        assert groups.get("cards", CARD, at=make_january_date(15)) is None
        labels = pl.DataFrame({"card": CARD, "at": [make_january_date(n) for n in (5, 2, 3, 3, 4, 15)]})
        assert groups.training_set(labels, ["cards:limit"])["limit"].to_list() == [5, None, 3, 3, None, None]
        groups.delete("cards", CARD, make_january_date(6))
        assert groups.get("cards", CARD, at=make_january_date(6)) is None
        assert groups.history("cards").collect()["_deleted"].to_list() == [False, False, True, True]
    assert CARD not in dump_directory(project.directory)
    assert "kim@" not in dump_directory(project.directory)


@pytest.mark.parametrize("invalid_fields", [{"limit": "much"}, {"card": None}, {"at": None}, {"limt": 1}])
def test_invalid_record_fails_entire_put(tmp_path, invalid_fields):
    valid_record = {"card": CARD, "at": make_january_date(1), "limit": 1}
    with create_project(tmp_path, CARDS).groups() as groups:
        with pytest.raises(HushlakeError, match=next(iter(invalid_fields))):
            groups.put("cards", [valid_record, valid_record | invalid_fields])
        assert groups.history("cards").collect().is_empty()


@pytest.mark.slow
def test_online_store_recovers_after_kill_before_write(project):
    script = f"""
import os, hushlake
from hushlake.project.record_writer import RecordWriter
RecordWriter._put_online = lambda *_: os._exit(9)
groups = hushlake.Project.open({str(project.directory)!r}).groups()
groups.put("cards", dict(card={CARD}, at="2024-01-01", limit=7))
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    with project.groups() as groups:
        assert groups.get("cards", CARD, at=make_january_date(2))["limit"] == 7


def test_group_ids_match_table_and_are_erased(tmp_path):
    events = generate_payments(300)
    project = create_project(tmp_path, CARDS, {"a.csv": events})
    with project.groups() as groups:
        groups.put(
            "cards",
            [{"card": card, "at": make_january_date(1), "limit": 1} for card in (events["card"][0], CARD)],
        )
        stored = groups.history("cards").collect()["card"]
    project.run()
    assert stored[0] == project.scan("payments").collect()["card"][0]
    assert stored[1] in dump_directory(tmp_path)
    project.forget(CARD)
    assert stored[1] not in dump_directory(tmp_path)
    with project.groups() as groups:
        records = groups.batch_get({"cards": [events["card"][0], CARD]}, at=make_january_date(2))["cards"]
    assert [record is None for record in records] == [False, True]


def test_group_commands(tmp_path):
    create_project(tmp_path, CARDS)
    (tmp_path / "r.csv").write_text(f"card,at,limit\n{CARD},2024-01-01,7\n")

    def run_command(*arguments):
        return (
            CliRunner()
            .invoke(app, ["groups", *arguments, "-C", str(tmp_path)], catch_exceptions=False)
            .stdout
        )

    assert "1 record" in run_command("put", "cards", str(tmp_path / "r.csv"))
    assert '"limit": 7.0' in run_command("get", "cards", CARD, "--at", "2024-01-02T00:00:00Z", "--json")
    assert "cards" in run_command("list")
    assert "note" not in run_command("search", "float") and "limit" in run_command("search", "float")
    run_command(
        "training-set", str(tmp_path / "r.csv"), "cards", "--full-names", "-o", str(tmp_path / "t.csv")
    )
    assert pl.read_csv(tmp_path / "t.csv")["cards__limit"].to_list() == [7]
    run_command("delete", "cards", CARD, "2024-01-02")
    assert "True" in run_command("history", "cards", "--id", CARD)


@pytest.mark.slow
def test_snapshot_and_streaming_groups_have_no_skew(tmp_path):
    project = runpy.run_path(str(Path(__file__).parents[2] / "examples/fraud/groups.py"))["main"](tmp_path)
    raw = synthetic.payments(6000, cards=60, days=30, seed=0, fraud_share=0.05).sort("paid_at")
    card, last = raw.select("card", "paid_at").row(-1)
    midnight = last.replace(hour=0, minute=0, second=0)
    with StreamingIngestor(project, "payments", "test") as live:
        live.open("http")
        for row, time in enumerate((last + timedelta(microseconds=1), midnight - timedelta(microseconds=7))):
            # The second event is late and falls in the previous day's snapshot, when its card is idle.
            event = {
                "payment_id": f"x{row}",
                "card": str(card),
                "paid_at": time,
                "amount": 5.0,
                "fraud_label": 0,
            }
            live.ingest("http", RawBatch(pl.DataFrame([event]), pl.Series([row])), row + 1)
    inputs = build_training_set(project, ModelSpec.from_config(project, "fraud"))[0].tail(1002)
    assert inputs["count_ratio"].null_count() == 0
    assert_frame_equal(project.decisions("fraud").collect().select(inputs.columns), inputs)
    week = raw.filter(
        pl.col("card") == card, pl.col("paid_at").is_between(midnight - timedelta(7), midnight, "left")
    )
    with project.groups() as groups:
        assert groups.get("card_week", card)["num_trans_last_1w"] == week.height
        assert groups.get("card_recent", card, at=last)["paid_at"] > last
        assert groups.history("card_recent").collect().height == 6002
        assert groups.materialize("card_week") == 0


@pytest.mark.slow
def test_rebuild_leaves_no_old_ids_in_groups(tmp_path):
    example, events = Path(__file__).parents[2] / "examples/fraud", generate_payments(300)
    settings = (example / "hushlake.toml").read_text().partition("\n")[2].partition("[models")[0]
    for name in ("week.sql", "recent.sql"):
        (tmp_path / name).write_text((example / name).read_text())
    create_project(
        tmp_path, settings.replace("incoming/", "in").replace("pseudonym", "keep"), {"a.csv": events}
    ).run()
    card = str(events["card"][0])
    assert card in dump_directory(tmp_path / "lake" / "_groups")
    project = edit_config(tmp_path, '"keep"', '"pseudonym"')
    project.rebuild("payments")
    assert card not in dump_directory(tmp_path / "lake")
    with project.groups() as groups:
        assert groups.get("card_week", card)["card"] == card


def test_equivalent_id_and_time_formats_match(tmp_path):
    noon = datetime(2024, 1, 1, 6, 30, tzinfo=UTC)
    time_forms = [
        noon,
        datetime(2024, 1, 1, 12),
        "2024-01-01 12:00",
        "2024-01-01T06:30:00Z",
        noon.timestamp(),
    ]
    settings = CARDS.replace('ttl = "10d"', 'ttl = "1h"\ntimezone = "Asia/Kolkata"')
    with create_project(tmp_path, settings).groups() as groups:
        groups.put(
            "cards",
            [{"card": id, "at": at, "limit": 1} for id, at in zip((7, 7.0), time_forms, strict=False)],
        )
        groups.put("cards", [{"card": "7", "at": at, "limit": 1} for at in time_forms])
        for at in time_forms:
            groups.put("cards", {"card": 7, "at": at, "limit": 1})
            assert groups.get("cards", 7, at=at)["at"] == noon
            assert groups.training_set(pl.DataFrame({"card": 7, "at": [at]}), "cards")["limit"].item() == 1
        assert groups.history("cards").select("card", "at").unique().collect().height == 1


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["local", pytest.param("spark", marks=pytest.mark.server)])
def test_group_loads_source_files(tmp_path, cli, engine):
    settings = f'engine = "{engine}"\n' + CARDS.replace('ttl = "10d"', 'source = "in"')
    text = f"card,at,limit\n{CARD},2024-01-02,2\n{CARD},2024-01-01,1\n,2024-01-01,1\n5,,1\n"
    project = create_project(tmp_path, settings, {"a.csv": text})
    cli("run", "cards")  # Use a subprocess: this process's only Spark session belongs to the cluster tests.
    with project.groups() as groups:
        assert groups.get("cards", CARD)["limit"] == 2
        groups.put("cards", {"card": CARD, "at": make_january_date(3), "limit": 3})
        assert groups.history("cards").collect()["_written_at"].count() == 3
    assert project.status()["groups"]["cards"]["rejected"] == 2
    (tmp_path / "in" / "b.csv").write_text(f"card,at,limt\n{CARD},2024-01-05,5\n")
    assert "limt" in cli("run", "cards", code=1).stderr


@pytest.mark.parametrize("action", ["spans", "keep", "pseudonym"])
def test_single_put_equals_batch_put(tmp_path, action):
    kinds = {"text": "mail kim@example.com", "int": int(CARD), "float": float(CARD), "bool": True}
    columns = ", ".join(f'{kind} = {{ type = "{kind}", action = "{action}" }}' for kind in kinds)
    base_record = {
        "card": int(CARD),
        "at": make_january_date(1),
        "text": " a ",
        "int": 3,
        "float": 4,
        "bool": False,
    }
    changes = [
        kinds,
        dict.fromkeys(kinds),
        {"text": "", "float": float("nan")},
        {"text": 5, "float": 0.1},
        {},
    ]
    records = [base_record | change for change in changes]
    with create_project(
        tmp_path, CARDS.replace('limit = "float", note = "text"', columns)
    ).groups() as groups:
        groups.put("cards", records)
        for number, record in enumerate(records, 2):
            groups.put("cards", record | {"at": make_january_date(number)})
            expected = groups.history("cards").collect().row(number - 2, named=True)
            assert [groups.get("cards", CARD, at=make_january_date(9))[kind] for kind in kinds] == [
                expected[k] for k in kinds
            ]
        stored = groups.history("cards").collect().drop("at", "_written_at")
    assert_frame_equal(stored.head(5), stored.tail(5))


def test_online_only_group_keeps_no_history(tmp_path):
    project = create_project(tmp_path, CARDS.replace('ttl = "10d"', "offline = false"))
    for number in range(1, 4):
        with project.groups() as groups:
            groups.put("cards", {"card": CARD, "at": make_january_date(number), "limit": number})
    (project.local_directory / "online.sqlite").unlink()
    with project.groups() as groups:
        assert groups.get("cards", CARD)["limit"] == 3
        assert groups.describe("cards")["rows"] == 1
        with pytest.raises(HushlakeError, match="no history"):
            groups.history("cards")


@pytest.mark.server
def test_online_store_password_is_read_from_environment(tmp_path, monkeypatch):
    with Valkey() as server:
        redis.Redis.from_url(server.url).config_set("requirepass", "p@ss &/+%41")
        project = create_project(tmp_path, f'online_store = "{server.url}"\n' + CARDS)
        with project.groups() as groups, pytest.raises(HushlakeError, match="password"):
            groups.get("cards", CARD)
        monkeypatch.setenv("HUSHLAKE_ONLINE_PASSWORD", "p@ss &/+%41")
        with project.groups() as groups:
            groups.put("cards", {"card": CARD, "at": make_january_date(1), "limit": 1})
            assert groups.get("cards", CARD, at=make_january_date(1))["limit"] == 1


@pytest.mark.parametrize("id", ['"int"', '"text"', '{ type = "text", action = "encrypt" }'])
def test_ids_of_unjoined_group_are_normalized(tmp_path, id):
    settings = f'[groups.shops]\nid = "shop"\ntime = "at"\ncolumns = {{ shop = {id}, size = "int" }}'
    with create_project(tmp_path, settings).groups() as groups:
        for shop in (7, "8", 9):
            groups.put("shops", {"shop": shop, "at": make_january_date(1), "size": int(shop)})
        records = groups.batch_get({"shops": ["7", 8, 9.0, "x", None]})["shops"]
    assert [record and record["size"] for record in records] == [7, 8, 9, None, None]
