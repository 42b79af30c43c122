"""Shared benchmark helpers: the cache directory, peers' virtual environments, timing and table output."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from platformdirs import user_cache_path

from tests.servers.base import install_python

CACHE = user_cache_path("hushlake") / "benchmarks"
PEER_ENVIRONMENT = {
    "TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "",
    "DATAFOG_NO_TELEMETRY": "1",
    "FEAST_USAGE": "False",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "SPARK_LOCAL_IP": "127.0.0.1",
    "PYTHONDONTWRITEBYTECODE": "",  # If set, each process would compile every module that it imports.
}
# A process inherits its parent's peak memory, so the command is started by a small intermediate process.
_MEASURE_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[1:])
print(time.perf_counter() - start)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""


def install_peer(name, *requirements, version=None):
    """Create the virtual environment `name` on first use, and return the path of its interpreter.

    `version` selects an older Python, which some peers require.
    """
    directory = CACHE / "peers" / name
    python, requirements_file = directory / "bin" / "python", directory / "requirements.json"
    if not requirements_file.exists() or json.loads(requirements_file.read_text()) != list(requirements):
        uv, base_python = [sys.executable, "-m", "uv"], install_python(version) if version else sys.executable
        subprocess.run([*uv, "venv", "-q", "--clear", "--python", base_python, directory], check=True)
        subprocess.run([*uv, "pip", "install", "-q", "--python", python, *requirements], check=True)
        requirements_file.write_text(json.dumps(requirements))
    return python


def get_cached_directory(name, populate):
    """Return the cache directory `name`, calling `populate(directory)` to fill it on first use."""
    if not (directory := CACHE / name).exists():
        shutil.rmtree(temporary_directory := CACHE / f"{name}.part", ignore_errors=True)
        temporary_directory.mkdir(parents=True)
        populate(temporary_directory)
        temporary_directory.rename(directory)
    return directory


def run_process(*arguments):
    """Run a command. Return its wall time in seconds, its peak memory in MB and its stdout lines."""
    command = [str(part) for part in (sys.executable, "-S", "-c", _MEASURE_SCRIPT, *arguments)]
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=os.environ | PEER_ENVIRONMENT)
    if process.returncode:
        raise RuntimeError(f"{Path(arguments[1]).name} failed:\n{process.stdout}")
    *lines, seconds, peak_kb = process.stdout.splitlines()
    return float(seconds), round(int(peak_kb) / 1024), lines


def run_script(python, script, *args):
    """Run a script that ends by printing a JSON object; return that, with its peak memory as `peak_mb`."""
    _, peak_mb, lines = run_process(python, script, *args)
    return json.loads(lines[-1]) | {"peak_mb": peak_mb}


def measure_best_seconds(function, runs=3):
    durations = []
    for _ in range(runs):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def print_table(title, header, rows):
    """Print a Markdown table in the format of the benchmarks page."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(str(cell) for cell in row) + " |", flush=True)
