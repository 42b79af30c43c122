"""Session-scoped server fixtures. Each server starts when a test first requests it."""

import os
from contextlib import ExitStack, contextmanager

import pytest

from tests.servers import Kafka, MariaDB, MinIO, MissingInstaller, OpenSearch, PostgreSQL, Valkey
from tests.servers.moto import Moto


@contextmanager
def run_server(server):
    """Run a server. Without its installer the test is skipped, or fails under CI."""
    with ExitStack() as stack:
        try:
            stack.enter_context(server)
        except MissingInstaller as missing:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(missing))
        yield server


@pytest.fixture(scope="session")
def valkey():
    with run_server(Valkey()) as server:
        yield server


@pytest.fixture(scope="session")
def valkey_url(valkey):
    return valkey.url


@pytest.fixture(scope="session")
def minio():
    with run_server(MinIO()) as server:
        yield server


@pytest.fixture
def s3(minio, monkeypatch):
    """A fresh bucket, with the environment set so that clients and child processes find it."""
    _set_aws_environment(monkeypatch, minio)
    return minio.bucket()


@pytest.fixture(scope="session")
def opensearch():
    with run_server(OpenSearch()) as server:
        yield server


@pytest.fixture(scope="session")
def kafka():
    with run_server(Kafka()) as server:
        yield server


@pytest.fixture(scope="session")
def postgresql():
    with run_server(PostgreSQL()) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with run_server(MariaDB()) as server:
        yield server


@pytest.fixture(scope="session")
def moto():
    with Moto() as server:
        yield server


@pytest.fixture
def aws(moto, monkeypatch):
    """moto, with the environment set so that clients and child processes find it."""
    _set_aws_environment(monkeypatch, moto)
    return moto


def _set_aws_environment(monkeypatch, server):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in server.client_env.items():
        monkeypatch.setenv(name, value)
