"""PostgreSQL as the campaign's source: the events, and two tables whose rows are updated and deleted."""

_SCHEMA = """
CREATE TABLE payments (
  payment_id text PRIMARY KEY, card text, paid_at timestamptz, amount float8, email text, fraud_label int
);
CREATE TABLE by_log (id int PRIMARY KEY, version int, changed_at timestamptz DEFAULT now());
CREATE TABLE by_cursor (LIKE by_log INCLUDING ALL);
"""
_TABLE_SETTINGS = """
[tables.{name}]
source = "{url}"
database = {{ {option} }}
id = "id"
mode = "upsert"
columns = {{ id = {{ type = "int" }}, version = {{ type = "int" }} }}
"""
MUTABLE_TABLES = ("by_log", "by_cursor")


class DatabaseEvents:
    def __init__(self, server, random):
        self._server, self._random, self._name = server, random, server.create_database()
        self.url = server.get_url(self._name)
        self.versions = {}
        """By id, the version that each mutable table holds."""
        with server.connect(self._name) as connection:
            connection.execute(_SCHEMA)

    def list_settings(self):
        """Return the last settings of the events' table, followed by the other tables."""
        options = slot, _ = f'slot = "{self._name}"', 'cursor = "changed_at"'
        return ['mode = "upsert"', f"database = {{ {slot} }}"] + [
            _TABLE_SETTINGS.format(name=name, url=self.url, option=option)
            for name, option in zip(MUTABLE_TABLES, options, strict=True)
        ]

    def insert_events(self, events):
        with self._server.connect(self._name) as connection, connection.transaction():
            rows = [tuple(event.values()) for event in events]
            connection.cursor().executemany("INSERT INTO payments VALUES (%s, %s, %s, %s, %s, %s)", rows)
            for row_id in self._random.sample(range(12), 4):
                version = self._random.randrange(1000)
                statement = f"DELETE FROM {{0}} WHERE id = {row_id};"
                self.versions.pop(row_id, None)
                if version % 4:
                    statement += f"INSERT INTO {{0}} VALUES ({row_id}, {version});"
                    self.versions[row_id] = version
                connection.execute("".join(map(statement.format, MUTABLE_TABLES)))
