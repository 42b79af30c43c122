import subprocess
from importlib.util import find_spec

import pytest

from tests.engines.environments import ROOT, install_beam_environment


@pytest.mark.slow
@pytest.mark.server
@pytest.mark.skipif(bool(find_spec("apache_beam")), reason="Beam is here, so its tests run by themselves")
def test_transforms_pass_in_isolated_environment():
    """Beam pins an older pyarrow, so it is not installed in the main environment."""
    command = [
        install_beam_environment(),
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "tests/engines",
        "-k",
        "beam",
    ]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert " passed" in process.stdout and "skipped" not in process.stdout.splitlines()[-1]
