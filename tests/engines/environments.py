"""A separate environment with hushlake and Beam, whose version pins conflict with the main environment."""

import sys
import zlib
from pathlib import Path

from tests.servers.base import install_once, run_command

ROOT = Path(__file__).parents[2]


def install_beam_environment():
    def install(directory):
        uv, python = [sys.executable, "-m", "uv"], directory / "bin" / "python"
        requirements = ("-e", f"{ROOT}[beam]", "apache-beam==2.79.0", "pytest", "hypothesis")
        run_command(*uv, "venv", "--python", sys.executable, directory)
        run_command(*uv, "pip", "install", "--compile-bytecode", "--python", python, *requirements)

    checksum = zlib.crc32(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes())
    return install_once(f"beam-{checksum:x}", install) / "bin" / "python"
