import uuid

import pytest

from hushlake.features.records import open_store


@pytest.fixture(params=["sqlite", pytest.param("valkey", marks=pytest.mark.server)])
def address(request, tmp_path):
    """The location and namespace of an empty store."""
    embedded = request.param == "sqlite"
    location = tmp_path / "store" / "records.db" if embedded else request.getfixturevalue("valkey_url")
    return str(location), uuid.uuid4().hex


@pytest.fixture
def store(address):
    with open_store(*address) as opened:
        yield opened
