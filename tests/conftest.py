import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.servers.fixtures"]

# Workers share the cores, so XGBoost's threads must not spin, nor Java optimise what runs once.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("SPARK_SUBMIT_OPTS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign xdist groups: one per server that is slow to start, and otherwise one per test file."""
    groups_by_path = {item.path: "opensearch" for item in items if "opensearch" in item.fixturenames}
    groups_by_path |= {item.path: "spark" for item in items if item.path.stem in ("test_alike", "test_spark")}
    for item in items:
        item.add_marker(pytest.mark.xdist_group(groups_by_path.get(item.path, item.path.stem)))


@pytest.fixture(autouse=True)
def isolated_state_directory(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.delenv("HUSHLAKE_KEY", raising=False)


@pytest.fixture(scope="session")
def public_data():
    """Public data sets that the repository does not ship."""
    directory = Path(os.environ.get("HUSHLAKE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("set HUSHLAKE_DATA to the directory of public data sets")
    return directory


@pytest.fixture
def cli(tmp_path):
    """Run the command as a subprocess in `tmp_path`. `code` is the expected exit code."""

    def run_command(*args, code=0, cwd=tmp_path, env=None):
        process = subprocess.run(
            [sys.executable, "-m", "hushlake", *map(str, args)],
            cwd=cwd,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
        )
        assert process.returncode == code, process.stdout + process.stderr
        assert "Traceback" not in process.stderr, process.stderr
        return process

    return run_command
