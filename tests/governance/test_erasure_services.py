"""Erasure under a real server, on S3 and in Valkey."""

import io

import polars as pl
import pytest

from hushlake import Project
from tests.governance.support import (
    ANN,
    BOB,
    HEADER,
    ROWS,
    SHOP_CONFIG,
    format_time_ago,
    get_pseudonym,
    get_stored_ids,
)
from tests.governance.test_stores import GROUPS, SQL
from tests.project.projects import create_project, dump_directory
from tests.server.server_process import NEW_EVENTS, Server, create_server_project, to_json_events

pytestmark = [pytest.mark.slow, pytest.mark.server]


def test_forget_during_scoring_leaves_ledger_unchanged(tmp_path):
    project, card = create_server_project(tmp_path / "shop"), NEW_EVENTS["card"][199]
    released, card_events = project.release("spend").table, NEW_EVENTS[:200].filter(card=card)
    ledger_state = project.open_table("_ledger").state, project.status()["budget"]
    with Server(project) as server:

        def post_events(events):
            return server.client().post("/v1/tables/payments/events", json=to_json_events(events))

        post_events(NEW_EVENTS[:200]).raise_for_status()
        assert (
            Project.open(project.directory).forget(card, timeout_seconds=60).tables[0].decisions
            == card_events.height
        )
        post_events(card_events)
        assert get_pseudonym(project, card) not in dump_directory(project.lake)
        now = pl.lit(format_time_ago(seconds=0)).str.to_datetime(time_zone="UTC").dt.offset_by("1s")
        post_events(card_events.tail(1).with_columns(paid_at=now, amount=7.0)).raise_for_status()
        assert server.stop() == 0, server.log
    decisions = project.decisions("fraud").collect()
    assert decisions.height == 200 - card_events.height + 1
    assert decisions.filter(card=get_pseudonym(project, card)).select("n_10m", "avg_1w").rows() == [(1, 7)]
    assert (project.open_table("_ledger").state, project.status()["budget"]) == ledger_state
    assert project.release("spend").table.equals(released)
    assert project.verify().failures == []


def test_forget_purges_s3_and_valkey(tmp_path, s3, valkey_url):
    import redis

    (tmp_path / "day.sql").write_text(SQL)
    storage_settings = f'lake = "{s3.url}/lake"\nonline_store = "{valkey_url}"\n'
    project = create_project(
        tmp_path, storage_settings + SHOP_CONFIG.format(more="") + GROUPS, {"payments/a.csv": HEADER + ROWS}
    )
    project.run()
    with project.groups() as groups:
        groups.put(
            "limits", [{"number": card, "at": format_time_ago(days=1), "note": "gold"} for card in (ANN, BOB)]
        )

    def find_stores_containing(card):
        listing = s3.client.list_objects_v2(Bucket=s3.name)["Contents"]
        objects = [s3.client.get_object(Bucket=s3.name, Key=item["Key"])["Body"].read() for item in listing]
        rows = [pl.read_parquet(io.BytesIO(item)).rows() for item in objects if item.startswith(b"PAR1")]
        with redis.Redis.from_url(valkey_url) as store:
            store_values = [
                store.hgetall(k) if store.type(k) == b"hash" else store.dump(k) for k in store.scan_iter()
            ]
            contents_by_store = {
                "s3": (objects, rows),
                "valkey": (store.keys(), store_values),
                "disk": dump_directory(tmp_path),
            }
        return {
            location
            for location, content in contents_by_store.items()
            if get_pseudonym(project, card) in str(content)
        }

    assert find_stores_containing(ANN) >= {"s3", "valkey"}
    receipt = project.forget(ANN)
    assert (find_stores_containing(ANN), find_stores_containing(BOB) >= {"s3", "valkey"}) == (set(), True)
    assert any("online store" in location for location in receipt.not_reached)
    assert get_stored_ids(project) == ["e2", "e3", "e4"]
    assert project.verify().failures == []
