"""Select a database's driver, which may be in an extra."""

import os
from dataclasses import replace
from pathlib import Path

from hushlake.config.database import DatabaseUrl
from hushlake.errors import HushlakeError, require_extra
from hushlake.sources.database.connection import Connection
from hushlake.sources.database.sqlite import SqliteConnection


def open_connection(url: DatabaseUrl, directory: Path, password_env: str | None = None) -> Connection:
    """Connect to `url`. A relative SQLite path starts at `directory`."""
    if password_env:
        if password_env not in os.environ:
            raise HushlakeError(f"Set the environment variable {password_env} to the password for {url}.")
        url = replace(url, password=os.environ[password_env])
    match url.dialect:
        case "postgresql":
            require_extra("psycopg", "postgresql")
            require_extra("adbc_driver_postgresql", "postgresql")
            from hushlake.sources.database.postgresql import PostgresConnection

            return PostgresConnection(url)
        case "mysql":
            require_extra("pymysql", "mysql")
            from hushlake.sources.database.mysql import MysqlConnection

            return MysqlConnection(url)
    return SqliteConnection(url, directory)
