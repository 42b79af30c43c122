"""Real servers for tests and benchmarks. Each is a context manager that can also `stop()` and `start()`."""

from tests.servers.base import MissingInstaller
from tests.servers.kafka import Kafka
from tests.servers.mariadb import MariaDB
from tests.servers.minio import MinIO
from tests.servers.opensearch import OpenSearch
from tests.servers.postgresql import PostgreSQL
from tests.servers.valkey import Valkey

__all__ = ["Kafka", "MariaDB", "MinIO", "MissingInstaller", "OpenSearch", "PostgreSQL", "Valkey"]
