"""The file contents and failure modes of the online store backends."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import redis

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.features.records import RecordGroup, open_store, sqlite
from tests.features.records.cards import CARDS, NOON, TICK, make_record
from tests.search.proxy import write_self_signed_certificate
from tests.servers import Valkey
from tests.servers.base import find_free_port
from tests.servers.fixtures import run_server

NOTES = RecordGroup("notes", "id", "at", {"note": "text"})


def check_erasure(store, directory, snapshot=lambda: None):
    def read_files():
        return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())

    rng = np.random.default_rng(0)
    ids = [f"{i:04}-{'gone' if i % 3 else 'kept'}-id" for i in range(2_000)]
    for step in range(8):
        chosen = [ids[i] for i in rng.permutation(2_000)[: 2_000 if step == 7 else 500]]
        notes = [f"{id[5:9]}-note" + "x" * rng.integers(200) for id in chosen]
        store.put(NOTES, pl.DataFrame({"id": chosen, "at": NOON + step * TICK, "note": notes}))
    store.delete(NOTES, ids[1], NOON + 9 * TICK)
    snapshot()
    assert b"gone-id" in read_files() and b"gone-note" in read_files()
    assert store.erase(NOTES, [id for id in ids if "gone" in id]) == 1_333
    assert b"gone-" not in read_files() and b"kept-" in read_files()
    assert store.get_frame(NOTES, ids)["note"].count() == 667
    assert store.clear(NOTES) == 667
    assert b"kept-" not in read_files()


def test_sqlite_erasure_removes_bytes_with_other_connections_open(tmp_path):
    with open_store(tmp_path / "r.db") as store, open_store(tmp_path / "r.db") as other:
        assert other.get(NOTES, "a") is None
        check_erasure(store, tmp_path)


def test_locked_sqlite_file_is_reported_and_erasure_is_retryable(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_TIMEOUT_SECONDS", 0.05)
    with open_store(tmp_path / "r.db") as store, closing(sqlite3.connect(tmp_path / "r.db")) as other:
        store.put_one(CARDS, make_record("secret"))
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(UnavailableError, match="holding"):
            store.put_one(CARDS, make_record())
        other.executescript("BEGIN; SELECT * FROM records")
        with pytest.raises(UnavailableError, match="Erase them again"):
            store.erase(CARDS, ["secret"])
        other.rollback()
        store.erase(CARDS, ["secret"])
        assert not any(b"secret" in path.read_bytes() for path in tmp_path.iterdir())


def test_open_retries_on_busy_but_not_on_full_disk(tmp_path, monkeypatch):
    def raise_busy(db):
        with closing(sqlite3.connect(tmp_path / "r.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            db.execute("BEGIN IMMEDIATE")

    def raise_disk_full(db):
        db.executescript("PRAGMA max_page_count = 1; CREATE TABLE more (a)")

    faults = [raise_disk_full, raise_busy]
    monkeypatch.setattr(
        sqlite, "_configure_connection", lambda db, _: faults.pop()(db.execute("PRAGMA busy_timeout = 0"))
    )
    with pytest.raises(UnavailableError, match="disk is full"):
        open_store(tmp_path / "r.db")


def test_foreign_files_are_rejected_unmodified(tmp_path):
    open_store(tmp_path / "newer.db").close()
    for name, change in {"newer.db": "PRAGMA user_version = 2", "other.db": "CREATE TABLE t (a)"}.items():
        with closing(sqlite3.connect(tmp_path / name)) as db:
            db.execute(change)
    (tmp_path / "text.csv").write_text("a,b\n" * 100)
    for name, message in {
        "newer.db": "Upgrade",
        "other.db": "another program",
        "text.csv": "not a data",
    }.items():
        before = (tmp_path / name).read_bytes()
        with pytest.raises(HushlakeError, match=message):
            open_store(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    for location in (tmp_path, tmp_path / "text.csv" / "r.db", "postgres://"):
        with pytest.raises(HushlakeError, match="online store"):
            open_store(location)


@pytest.fixture
def private_valkey():
    with run_server(Valkey()) as server, redis.Redis.from_url(server.url) as client:
        yield server, client


@pytest.mark.server
def test_valkey_erasure_removes_bytes_from_files(private_valkey):
    server, client = private_valkey
    client.config_set("rdbcompression", "no")
    with open_store(server.url) as store:
        check_erasure(store, Path(client.config_get("dir")["dir"]), client.save)


@pytest.mark.server
def test_denied_aof_rewrite_is_logged(private_valkey, caplog):
    server, client = private_valkey
    with open_store(server.url) as store:
        store.put_one(CARDS, make_record())
        client.execute_command("ACL SETUSER default -bgrewriteaof")
        assert store.erase(CARDS, ["a"]) == 1
    assert "may still hold" in caplog.text


@pytest.mark.server
def test_store_survives_server_restart(private_valkey):
    server, _ = private_valkey
    with open_store(server.url.replace("redis", "valkey")) as store:
        store.put_one(CARDS, make_record())
        server.stop()
        with pytest.raises(UnavailableError, match="does not answer"):
            store.get(CARDS, "a")
        server.start()
        assert not store.put_one(CARDS, make_record(spend=2))
        assert store.get(CARDS, "a") == make_record()


@pytest.mark.server
def test_bad_url_newer_format_and_wrong_password_are_reported(valkey_url):
    for url in (valkey_url + "?pasword=secret", valkey_url[:-1] + "features"):
        with pytest.raises(HushlakeError, match="malformed"):
            open_store(url)
    with redis.Redis.from_url(valkey_url) as client:
        client.set("newer:format", 2)
    with pytest.raises(HushlakeError, match="Upgrade"):
        open_store(valkey_url, "newer")
    with pytest.raises(HushlakeError, match="user or password") as caught:
        open_store(valkey_url.replace("//", "//nobody:secret@"))
    assert "secret" not in str(caught.value)


@pytest.mark.server
def test_evicting_server_is_rejected(private_valkey):
    server, client = private_valkey
    client.config_set("maxmemory", "100mb", "maxmemory-policy", "volatile-lru")
    open_store(server.url).close()
    client.config_set("maxmemory-policy", "allkeys-lru")
    with pytest.raises(HushlakeError, match="noeviction"):
        open_store(server.url)


@pytest.mark.server
@pytest.mark.parametrize(
    ("fault_command", "reset_command", "message"),
    [
        ("REPLICAOF 127.0.0.1 {primary}", "REPLICAOF NO ONE", "is a replica"),
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "is full"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "lacks replicas"),
    ],
)
def test_transient_error_is_unavailable_and_scripts_reload(
    private_valkey, valkey, fault_command, reset_command, message
):
    server, client = private_valkey
    with open_store(server.url + "?decode_responses=true") as store:
        client.execute_command(*fault_command.format(primary=valkey.port).split())
        with pytest.raises(UnavailableError, match=message):
            store.put_one(CARDS, make_record())
        client.execute_command(*reset_command.split())
        client.script_flush()
        assert store.put_one(CARDS, make_record())
        assert store.get(CARDS, "a") == make_record()


@pytest.mark.server
def test_unix_socket_and_verified_tls(tmp_path):
    pem, port = write_self_signed_certificate(tmp_path / "own.pem"), find_free_port()
    tls = ["--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"]
    with run_server(Valkey(*tls, "--unixsocket", "own.sock")) as server:
        with open_store(f"unix://{server.directory}/own.sock") as store:
            store.put_one(CARDS, make_record())
        with open_store(f"valkeys://127.0.0.1:{port}?ssl_ca_certs={pem}") as store:
            assert store.get(CARDS, "a") == make_record()
        with pytest.raises(HushlakeError, match="not trusted"):
            open_store(f"rediss://127.0.0.1:{port}")
