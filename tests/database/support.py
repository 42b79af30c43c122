"""A test database of any dialect, and helpers that compare it with a lake."""

import sqlite3
import time

from hushlake import Project


class SourceDatabase:
    def __init__(self, dialect, directory, server=None):
        self.dialect, self.directory, self.server = dialect, directory / "project", server
        if server:
            self.name = server.create_database()
            self.url, self.connection = server.get_url(self.name), server.connect(self.name)
        else:
            self.url = f"sqlite:///{directory}/shop.db"
            self.connection = sqlite3.connect(directory / "shop.db", autocommit=True, check_same_thread=False)
            self.connection.execute("PRAGMA journal_mode = WAL")
        if dialect == "mysql":
            self.execute("SET sql_mode = 'ANSI_QUOTES', time_zone = '+00:00'")

    def execute(self, script):
        cursor = self.connection.cursor()
        cursor.executescript(script) if self.dialect == "sqlite" else cursor.execute(script)
        cursor.close()

    def query(self, sql):
        cursor = self.connection.cursor()
        cursor.execute(sql)
        return list(cursor.fetchall())

    def insert_rows(self, table, rows):
        placeholders = ", ".join(["?" if self.dialect == "sqlite" else "%s"] * len(rows[0]))
        self.connection.cursor().executemany(f'INSERT INTO "{table}" VALUES ({placeholders})', rows)

    def init_project(self, **options):
        return Project.init(self.url, self.directory, **options)

    def close(self):
        self.connection.close()


def read_rows(project, table, *columns):
    return sorted(project.scan(table).select(columns).collect().rows(), key=repr)


def assert_mirrored(database, project, table, *columns):
    expected = database.query(f"SELECT {', '.join(columns)} FROM {table}")
    assert read_rows(project, table, *columns) == sorted(expected, key=repr)


def run_table(project, table, **options):
    """Return the counts of the inserted, updated, deleted and rejected rows."""
    (report,) = project.run(table, **options)
    return report.rows, report.updated, report.deleted, report.rejected


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
