"""PostgreSQL's logical replication."""

import psycopg
import pytest

from hushlake import HushlakeError
from hushlake.lake import Table
from hushlake.sources.database.replication import ReplicationSlot
from tests.database.support import assert_mirrored, read_rows, run_table

pytestmark = pytest.mark.server
ITEMS = """
CREATE TABLE items (id int PRIMARY KEY, amount int);
INSERT INTO items SELECT n, n FROM generate_series(1, 50) n;
"""


def create_replicated_project(postgres, script=ITEMS):
    postgres.execute(script)
    project = postgres.init_project(replicate=True)
    project.run()
    return project


def get_slot(project):
    (slot,) = project.status()["slots"]
    return slot


def test_one_slot_follows_key_changes_toast_partitions_and_truncates(postgres, read_row_counts):
    project = create_replicated_project(
        postgres,
        ITEMS
        + """
        CREATE TABLE texts (tag text, day date, amount int, body text, PRIMARY KEY (tag, day))
          PARTITION BY RANGE (day);
        CREATE TABLE texts_old PARTITION OF texts FOR VALUES FROM (MINVALUE) TO ('2024-01-01');
        CREATE TABLE texts_new PARTITION OF texts DEFAULT;
        ALTER TABLE texts ALTER body SET STORAGE EXTERNAL;
        INSERT INTO texts VALUES ('it''s \\ é', '2023-01-01', 1, repeat('ab ', 5000)),
          ('b', '2024-05-01', 2, repeat('ab ', 5000));
        """,
    )
    read_row_counts.clear()
    postgres.execute("""
        UPDATE items SET amount = -1 WHERE id = 1; UPDATE items SET id = 99 WHERE id = 2;
        DELETE FROM items WHERE id = 3;
        INSERT INTO items VALUES (77, 0); DELETE FROM items WHERE id = 77;
        UPDATE texts SET day = '2024-02-01' WHERE amount = 1; UPDATE texts SET amount = 3 WHERE tag = 'b';
    """)
    assert [(r.rows, r.updated, r.deleted) for r in project.run()] == [(1, 1, 2), (1, 1, 1)]
    assert sum(read_row_counts) == 4
    assert_mirrored(postgres, project, "items", "id", "amount")
    assert_mirrored(postgres, project, "texts", "tag", "day", "amount", "body")
    slot = get_slot(project)
    assert (slot["tables"], slot["problems"]) == (["items", "texts"], [])
    peek = f"pg_logical_slot_peek_binary_changes('{slot['slot']}', NULL, NULL, 'proto_version', '1', "
    assert postgres.query(f"SELECT 1 FROM {peek} 'publication_names', '{slot['slot']}')") == []

    postgres.execute("TRUNCATE items; INSERT INTO items VALUES (5, 55); DROP TABLE texts_new")
    project.run()
    assert (read_rows(project, "items", "id", "amount"), read_rows(project, "texts", "tag")) == (
        [(5, 55)],
        [],
    )


def test_slot_keeps_the_changes_of_a_table_that_a_run_omits(postgres, read_row_counts):
    project = create_replicated_project(postgres, ITEMS + ITEMS.replace("items", "others"))
    postgres.execute("UPDATE items SET amount = 0 WHERE id = 1; UPDATE others SET amount = 0 WHERE id = 1")
    read_row_counts.clear()
    assert run_table(project, "items") == run_table(project, "others") == (0, 1, 0, 0)
    assert read_row_counts == [1, 1]


def test_crash_before_the_commit_or_the_advance_loses_and_repeats_nothing(postgres, monkeypatch):
    def crash(*_, **__):
        raise KeyboardInterrupt

    project = create_replicated_project(postgres)
    for target, expected_updates in (((Table, "commit"), 1), ((ReplicationSlot, "acknowledge"), 0)):
        postgres.execute("UPDATE items SET amount = amount + 1 WHERE id = 1")
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(*target, crash)
            project.run()
        assert run_table(project, "items") == (0, expected_updates, 0, 0)
        assert_mirrored(postgres, project, "items", "id", "amount")


def test_commit_between_the_snapshot_and_the_log_read_is_loaded_by_the_next_run(postgres, monkeypatch):
    project, read_changes = create_replicated_project(postgres), ReplicationSlot.read_changes

    def commit_and_read(slot):
        postgres.execute("UPDATE items SET amount = 0 WHERE id = 1")
        read_changes(slot)

    with monkeypatch.context() as patch:
        patch.setattr(ReplicationSlot, "read_changes", commit_and_read)
        assert run_table(project, "items") == (0, 0, 0, 0)
    assert run_table(project, "items") == (0, 1, 0, 0)


def test_write_from_before_its_table_was_published_is_not_lost(postgres, monkeypatch):
    monkeypatch.setattr("hushlake.sources.database.replication._WRITER_TIMEOUT_SECONDS", 0)
    postgres.execute(ITEMS + ITEMS.replace("items", "others"))
    (project := postgres.init_project(replicate=True)).run("items")
    with postgres.server.connect(postgres.name) as slow, slow.transaction():
        slow.execute("UPDATE others SET amount = 0 WHERE id = 1")
        assert run_table(project, "others") == (50, 0, 0, 0)
    assert run_table(project, "others") == (0, 1, 0, 0)


def test_large_transaction_is_compared_instead_of_held_in_memory(postgres, monkeypatch, read_row_counts):
    monkeypatch.setattr("hushlake.sources.database.pgoutput.MAX_KEYS", 10)
    project = create_replicated_project(postgres)
    postgres.execute("UPDATE items SET amount = 0 WHERE id <= 20; DELETE FROM items WHERE id = 50")
    assert run_table(project, "items") == (0, 20, 1, 0)
    assert read_row_counts == [50, 49]


def test_lagging_and_lost_slots_show_in_status_and_run_recovers(postgres, monkeypatch):
    project = create_replicated_project(postgres)
    name = get_slot(project)["slot"]
    monkeypatch.setattr("hushlake.sources.database.status.MAX_LAG_BYTES", 1000)
    postgres.execute("UPDATE items SET amount = 0")
    assert "behind" in get_slot(project)["problems"][0]
    for number, statement in enumerate(
        [
            f"SELECT pg_drop_replication_slot('{name}')",
            f"SELECT pg_replication_slot_advance('{name}', pg_current_wal_flush_lsn())",
            f"ALTER PUBLICATION {name} DROP TABLE items",
            f"DROP PUBLICATION {name}",
        ]
    ):
        postgres.execute(f"DELETE FROM items WHERE id = {number + 1}")
        postgres.execute(statement)
        postgres.execute(f"DELETE FROM items WHERE id = {number + 11}")
        assert "PUBLICATION" in statement or "lost" in get_slot(project)["problems"][0]
        project.run()
        assert_mirrored(postgres, project, "items", "id", "amount")


def test_publication_never_blocks_updates(postgres):
    columns = "(id int PRIMARY KEY, amount int NOT NULL"
    names = ["keyless", "no_identity", "deferred", "generated", "unlogged", "other_index", "full_identity"]
    project = create_replicated_project(
        postgres,
        f"""
        CREATE TABLE keyless (id int, amount int);
        CREATE TABLE no_identity {columns}); ALTER TABLE no_identity REPLICA IDENTITY NOTHING;
        CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, amount int);
        CREATE TABLE generated {columns}, twice int GENERATED ALWAYS AS (id * 2) STORED);
        ALTER TABLE generated REPLICA IDENTITY FULL;
        CREATE UNLOGGED TABLE unlogged {columns});
        CREATE TABLE other_index {columns} UNIQUE);
        ALTER TABLE other_index REPLICA IDENTITY USING INDEX other_index_amount_key;
        CREATE TABLE full_identity {columns}); ALTER TABLE full_identity REPLICA IDENTITY FULL;
        {"".join(f"INSERT INTO {name} VALUES (1, 1);" for name in names)}
        """,
    )
    assert postgres.query("SELECT tablename FROM pg_publication_tables") == [("full_identity",)]
    assert len(get_slot(project)["problems"]) == 5
    postgres.execute("".join(f"UPDATE {name} SET id = 2;" for name in names))
    project.run()
    assert [read_rows(project, name, "id") for name in names] == [[(2,)]] * len(names)

    postgres.execute("ALTER TABLE full_identity REPLICA IDENTITY NOTHING")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        postgres.execute("UPDATE full_identity SET id = 3")
    project.run("full_identity")
    postgres.execute("UPDATE full_identity SET id = 3")


def test_user_without_replication_gets_an_error_and_leaves_no_publication(postgres, monkeypatch):
    user = f"owner_{postgres.name}"
    postgres.execute(
        f"{ITEMS} CREATE USER {user} PASSWORD 'pw'; ALTER DATABASE {postgres.name} OWNER TO {user}"
    )
    postgres.execute(f"ALTER TABLE items OWNER TO {user}")
    monkeypatch.setenv("PGPASSWORD", "pw")
    postgres.url = postgres.server.get_url(postgres.name, user)
    with pytest.raises(HushlakeError, match=r"permission denied.*REPLICATION"):
        postgres.init_project(replicate=True).run()
    assert postgres.query("SELECT pubname FROM pg_publication") == []
