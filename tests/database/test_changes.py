"""Later runs load only what changed, by comparison or by a cursor."""

import random
from contextlib import closing
from threading import Event

import pytest

from hushlake import HushlakeError
from hushlake.project.run import watch
from tests.database.support import assert_mirrored, read_rows, run_table
from tests.project.projects import dump_directory, edit_config

ITEMS = """
CREATE TABLE items (id INTEGER PRIMARY KEY, amount INTEGER, email VARCHAR(40), changed_at TIMESTAMP NULL);
INSERT INTO items VALUES (1, 10, 'ann@example.org', '2024-01-01 00:00:00'),
  (2, 20, 'bob@example.org', '2024-02-01 00:00:00'),
  (3, 30, 'eve@example.org', '2024-03-01 12:00:00');
"""


def create_loaded_project(database, cursor=None):
    database.execute(ITEMS)
    project = database.init_project()
    if cursor:
        project = edit_config(project.directory, 'table = "items"', f'table = "items", {cursor}')
    assert run_table(project, "items") == (3, 0, 0, 0)
    return project


def test_comparison_mirrors_random_changes(database):
    rng = random.Random(1)
    database.execute(
        "CREATE TABLE pairs (a INT, b INT, amount INT, PRIMARY KEY (a, b)); CREATE TABLE log (a INT, b INT)"
    )
    project = database.init_project()
    for _ in range(3):
        for _ in range(15):
            a, b, amount = rng.randrange(3), rng.randrange(3), rng.choice([0, 1, "NULL"])
            database.execute(f"DELETE FROM pairs WHERE a = {a} AND b = {b}")
            if rng.random() < 0.6:
                database.execute(
                    f"INSERT INTO pairs VALUES ({a}, {b}, {amount}); INSERT INTO log VALUES ({a}, {amount})"
                )
        database.execute(f"UPDATE log SET a = {a} WHERE a = {b}; DELETE FROM log WHERE a = {b} AND b = 1")
        project.run()
        assert_mirrored(database, project, "pairs", "a", "b", "amount")
        assert_mirrored(database, project, "log", "a", "b")
    assert not any(
        report.rows or report.updated or report.deleted or report.repeats for report in project.run()
    )
    database.execute("DELETE FROM pairs; DELETE FROM log")
    project.run()
    assert read_rows(project, "pairs", "a") == read_rows(project, "log", "a") == []


def test_cursor_reads_its_lookback_and_finds_deletes_by_count(database, read_row_counts):
    project = create_loaded_project(database, 'cursor = "changed_at", lookback = "10m"')
    read_row_counts.clear()
    database.execute("""
        UPDATE items SET amount = 21, changed_at = '2024-03-01 11:55:00' WHERE id = 2;
        INSERT INTO items VALUES (4, 40, NULL, NULL), (5, 50, NULL, '2037-01-01 00:00:00');
    """)
    assert run_table(project, "items") == (2, 1, 0, 0)
    assert sum(read_row_counts) == (3 if database.dialect == "postgresql" else 4)
    # The future time has not moved the watermark, and the insert does not hide the delete.
    database.execute("""
        UPDATE items SET amount = 31, changed_at = '2024-03-02 00:00:00' WHERE id = 3;
    """)
    assert run_table(project, "items") == (0, 1, 0, 0)
    database.execute(
        "DELETE FROM items WHERE id = 1; INSERT INTO items VALUES (6, 60, NULL, '2024-03-03 00:00:00')"
    )
    assert run_table(project, "items") == (1, 0, 1, 0)
    assert_mirrored(database, project, "items", "id", "amount")
    assert "2024-03" not in str(project.open_table("items").state)


def test_update_that_bypasses_the_cursor_is_found_by_retry_and_within_a_day(sqlite, monkeypatch):
    project = create_loaded_project(sqlite, 'cursor = "changed_at"')
    sqlite.execute("UPDATE items SET amount = 11 WHERE id = 1")
    assert run_table(project, "items") == (0, 0, 0, 0)
    assert run_table(project, "items", retry=True) == (0, 1, 0, 0)
    sqlite.execute("UPDATE items SET amount = 12 WHERE id = 1")
    monkeypatch.setattr("hushlake.sources.database.source._COMPARISON_INTERVAL_SECONDS", 0)
    assert run_table(project, "items") == (0, 1, 0, 0)


@pytest.mark.server
def test_postgresql_cursor_needs_an_unconditional_trigger_and_sees_a_late_commit(postgres):
    postgres.execute("""
        CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.updated_at := now();
        RETURN NEW; END';
        CREATE TABLE plain (id int PRIMARY KEY, amount int, updated_at timestamptz DEFAULT now());
        CREATE TABLE touched (LIKE plain INCLUDING ALL); CREATE TABLE partly (LIKE plain INCLUDING ALL);
        CREATE TRIGGER t BEFORE UPDATE ON touched FOR EACH ROW EXECUTE FUNCTION touch();
        CREATE TRIGGER t BEFORE UPDATE OF id ON partly FOR EACH ROW EXECUTE FUNCTION touch();
        INSERT INTO touched VALUES (1, 1), (2, 2);
    """)
    project = postgres.init_project()
    cursors = {name: config.database.cursor for name, config in project.config.tables.items()}
    assert cursors == {"plain": None, "partly": None, "touched": "updated_at"}
    with postgres.server.connect(postgres.name) as slow, slow.transaction():
        slow.execute("UPDATE touched SET amount = 10 WHERE id = 1")
        postgres.execute("UPDATE touched SET amount = 20 WHERE id = 2")
        project.run("touched")
    assert run_table(project, "touched") == (0, 1, 0, 0)
    assert read_rows(project, "touched", "id", "amount") == [(1, 10), (2, 20)]


@pytest.mark.server
def test_mysql_cursor_needs_on_update_and_no_cascade(mysql):
    timestamp = "at TIMESTAMP DEFAULT CURRENT_TIMESTAMP"
    mysql.execute(f"""
        CREATE TABLE plain (id INT PRIMARY KEY, {timestamp});
        CREATE TABLE touched (id INT PRIMARY KEY, {timestamp} ON UPDATE CURRENT_TIMESTAMP);
        CREATE TABLE cascaded (
          id INT PRIMARY KEY, parent INT, {timestamp} ON UPDATE CURRENT_TIMESTAMP,
          FOREIGN KEY (parent) REFERENCES plain (id) ON DELETE SET NULL
        );
    """)
    cursors = {name: config.database.cursor for name, config in mysql.init_project().config.tables.items()}
    assert cursors == {"plain": None, "cascaded": None, "touched": "at"}


def test_tables_are_read_from_one_snapshot(database):
    database.execute(
        "CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT PRIMARY KEY); INSERT INTO a VALUES (1)"
    )
    project = database.init_project()
    project.run(progress=lambda *_: database.execute("INSERT INTO a VALUES (2); INSERT INTO b VALUES (2)"))
    assert (read_rows(project, "a", "id"), project.open_table("b").rows) == ([(1,)], 0)
    assert [report.rows for report in project.run()] == [1, 1]


def test_rejected_update_keeps_the_stored_row_until_it_is_fixed(sqlite):
    project = create_loaded_project(sqlite)
    sqlite.execute("UPDATE items SET amount = 'kim@example.org' WHERE id = 1; DELETE FROM items WHERE id = 2")
    assert run_table(project, "items") == (0, 0, 1, 1)
    assert run_table(project, "items") == (0, 0, 0, 0)
    assert run_table(project, "items", retry=True) == (0, 0, 0, 1)
    assert read_rows(project, "items", "id", "amount") == [(1, 10), (3, 30)]
    assert project.rejected("items").height == 1
    assert "kim@example.org" not in dump_directory(project.directory)
    sqlite.execute("UPDATE items SET amount = 11 WHERE id = 1")
    assert run_table(project, "items") == (0, 1, 0, 0)
    assert project.rejected("items").is_empty()


def test_change_of_a_redacted_value_keeps_the_row(sqlite):
    sqlite.execute(
        "CREATE TABLE files (id INTEGER PRIMARY KEY, content BLOB); INSERT INTO files VALUES (1, x'01')"
    )
    (project := sqlite.init_project()).run()
    sqlite.execute("UPDATE files SET content = x'02'")
    assert run_table(project, "files") == (0, 1, 0, 0)
    assert run_table(project, "files") == (0, 0, 0, 0)


def test_added_dropped_and_retyped_columns_and_dropped_table(database):
    project = create_loaded_project(database, 'cursor = "changed_at"')
    database.execute("ALTER TABLE items ADD note VARCHAR(40) DEFAULT 'call kim@example.org'")
    assert run_table(project, "items") == (0, 3, 0, 0)
    assert "kim@example.org" not in dump_directory(project.directory)

    database.execute("ALTER TABLE items DROP COLUMN amount")
    with pytest.raises(HushlakeError, match=r"Column 'amount' of table .*items' no longer exists"):
        project.run()
    database.execute("ALTER TABLE items ADD amount VARCHAR(9) DEFAULT 'many'")
    with pytest.raises(HushlakeError, match=r"Column 'amount' .* now has type .* stored as int"):
        project.run()
    assert read_rows(project, "items", "amount") == [(10,), (20,), (30,)]
    project = edit_config(project.directory, 'amount = {type = "int"', 'amount = {type = "text"')
    project.rebuild("items")
    project.run()
    assert_mirrored(database, project, "items", "id", "amount")

    database.execute("DROP TABLE items")
    with pytest.raises(HushlakeError, match=r"has no table .*items'"):
        project.run()
    assert len(read_rows(project, "items", "id")) == 3


def test_preview_rebuild_and_verify(sqlite):
    sqlite.execute(
        ITEMS.replace("email VARCHAR(40)", "photo BLOB") + "CREATE TABLE log AS SELECT photo FROM items"
    )
    project = sqlite.init_project()
    assert project.preview("items")[0].rows["id"].to_list() == [1, 2, 3]
    assert not (project.directory / "lake" / "items").exists()
    project.run()
    sqlite.execute("UPDATE items SET amount = 11 WHERE id = 1")
    assert project.preview("items")[0].rows["amount"].to_list() == [11]
    assert not project.verify().failures
    project = edit_config(project.directory, '"redact"', '"pseudonym"')
    for table in ("items", "log"):
        project.rebuild(table)
        assert len({photo for (photo,) in read_rows(project, table, "photo")}) == 3
    assert [(report.rows, report.updated) for report in project.run()] == [(0, 1), (0, 0)]


@pytest.mark.server
@pytest.mark.parametrize("name", ["postgres", "mysql"])
def test_watch_reports_an_outage_and_then_continues(name, request):
    database = request.getfixturevalue(name)
    project = create_loaded_project(database)
    database.execute("UPDATE items SET amount = 11 WHERE id = 1")
    with closing(watch(project, every=0.01, stop=Event())) as outcomes:
        assert next(outcomes).updated == 1
        database.execute("DELETE FROM items WHERE id = 2")
        database.server.stop()
        try:
            assert database.url in str(next(outcomes))
        finally:
            database.server.start()
        assert next(outcomes).deleted == 1


@pytest.mark.server
@pytest.mark.parametrize("name", ["postgres", "mysql"])
def test_connection_lost_within_a_table_deletes_nothing(name, request, monkeypatch):
    database = request.getfixturevalue(name)
    numbers = "seq FROM seq_1_to_300" if name == "mysql" else "seq FROM generate_series(1, 300) seq"
    database.execute(
        f"CREATE TABLE files (id INT PRIMARY KEY, body {'LONGBLOB' if name == 'mysql' else 'bytea'})"
    )
    database.execute(f"INSERT INTO files (id) SELECT {numbers}")
    (project := database.init_project()).run()
    database.execute(f"UPDATE files SET body = repeat('x', 100000){'' if name == 'mysql' else '::bytea'}")

    def kill_readers(*_):
        if name == "mysql":
            sql = "SELECT id FROM information_schema.processlist WHERE db = DATABASE() "
            sql += "AND id <> connection_id()"
            for (connection_id,) in database.query(sql):
                database.execute(f"KILL {connection_id}")
        else:
            database.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'hushlake'"
            )

    monkeypatch.setattr("hushlake.tables.concatenation._TARGET_ROWS", 1)
    with pytest.raises(HushlakeError, match=r"[Rr]un again"):
        project.run(progress=kill_readers)
    assert read_rows(project, "files", "body") == [(None,)] * 300


def test_integer_cursor_appends_and_keeps_pruned_rows(sqlite, read_row_counts):
    sqlite.execute(ITEMS)
    directory = sqlite.init_project().directory
    edit_config(directory, 'mode = "upsert"', "")
    project = edit_config(directory, 'table = "items"', 'cursor = "amount", lookback = "5m"')
    with pytest.raises(HushlakeError, match="`lookback` must be an integer"):
        project.run()
    (project := edit_config(directory, '"5m"', "5")).run()
    sqlite.execute("DELETE FROM items WHERE id = 1; INSERT INTO items (id, amount) VALUES (4, 26), (5, 40)")
    assert run_table(project, "items") == (2, 0, 0, 0)
    assert read_row_counts == [3, 3]
    assert read_rows(project, "items", "id") == [(1,), (2,), (3,), (4,), (5,)]
