import pytest

from tests.servers import Valkey, base
from tests.servers.fixtures import run_server


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_missing_installer_skips_except_in_ci(ci, outcome, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "CACHE", tmp_path / "servers")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CI", ci)
    outcomes = (pytest.skip.Exception, pytest.fail.Exception)
    with pytest.raises(outcomes, match="micromamba is not on PATH") as raised, run_server(Valkey()):
        pass
    assert raised.type is outcome
