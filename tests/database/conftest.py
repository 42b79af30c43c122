from contextlib import closing

import pytest

from tests.database.support import SourceDatabase


@pytest.fixture
def sqlite(tmp_path):
    with closing(SourceDatabase("sqlite", tmp_path)) as database:
        yield database


@pytest.fixture
def postgres(tmp_path, postgresql):
    with closing(SourceDatabase("postgresql", tmp_path, postgresql)) as database:
        yield database


@pytest.fixture
def mysql(tmp_path, mariadb):
    with closing(SourceDatabase("mysql", tmp_path, mariadb)) as database:
        yield database


@pytest.fixture(
    params=["sqlite", *(pytest.param(name, marks=pytest.mark.server) for name in ("postgres", "mysql"))]
)
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def read_row_counts(monkeypatch):
    """The number of rows that each query of a run has fetched from a database."""
    from hushlake.sources.database.fingerprints import Fingerprinter

    counts, compute_fingerprints = [], Fingerprinter.compute_fingerprints

    def count_rows(self, frame):
        counts.append(frame.height)
        return compute_fingerprints(self, frame)

    monkeypatch.setattr(Fingerprinter, "compute_fingerprints", count_rows)
    return counts
