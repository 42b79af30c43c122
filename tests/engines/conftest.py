import secrets
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from hushlake.dp import noise
from tests.engines import cluster as daemons
from tests.servers.fixtures import run_server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Every Spark test runs on this one cluster, since Java is slow to start."""
    pytest.importorskip("pyspark")
    with ExitStack() as stack:
        master = stack.enter_context(run_server(daemons.Master()))
        workers = [stack.enter_context(run_server(daemons.Worker(master))) for _ in range(2)]
        directory = tmp_path_factory.mktemp("spark")
        session = daemons.create_session(master, directory)
        stack.callback(session.stop)
        yield SimpleNamespace(session=session, workers=workers, directory=directory)


@pytest.fixture
def spark(cluster):
    return cluster.session


@pytest.fixture
def sums_before_noise(monkeypatch):
    """Record the sums passed to the sampler and add no noise. A fixed salt makes all engines keep the same
    rows.
    """
    recorded_sums = []
    monkeypatch.setattr(
        noise, "_add_noise", lambda _, __, totals: recorded_sums.append(totals.tolist()) or totals
    )
    monkeypatch.setattr(secrets, "randbits", lambda _: 7)
    return recorded_sums
