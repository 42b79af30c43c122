"""Install PyFlink and its Kafka connector in a separate environment, and run jobs on it."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.servers.base import MissingInstaller, find_program, install_once, install_python, run_command

VERSION, CONNECTOR = "2.4.0", "5.0.0-2.2"


def install_flink_python():
    return install_python("3.13")


def _install(directory):
    uv = [sys.executable, "-m", "uv"]
    mvn = find_program("mvn", "install Flink's Kafka connector")
    run_command(*uv, "venv", "-q", "--python", install_flink_python(), directory)
    run_command(
        *uv,
        "pip",
        "install",
        "-q",
        "--python",
        directory / "bin" / "python",
        f"apache-flink=={VERSION}",
        "setuptools",
    )
    artifact = f"-Dartifact=org.apache.flink:flink-sql-connector-kafka:{CONNECTOR}"
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy"
    run_command(mvn, "-q", "-B", goal, artifact, f"-DoutputDirectory={directory}")


def install_flink():
    """Install Flink if needed, and return the paths of its interpreter and of the connector's jar."""
    directory = install_once(f"flink-{VERSION}", _install)
    return directory / "bin" / "python", directory / f"flink-sql-connector-kafka-{CONNECTOR}.jar"


@contextmanager
def run_flink_job(script):
    """Run the SQL file `script`. Yield a function that fails with Flink's output if the job has exited."""
    try:
        python, jar = install_flink()
    except MissingInstaller as missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(missing))
    log, jvm_env = script.with_suffix(".log"), {"JVM_ARGS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
    with log.open("w") as output:
        process = subprocess.Popen(
            [python, Path(__file__).with_name("run_flink.py"), jar, script],
            env=os.environ | jvm_env,
            stdout=output,
            stderr=output,
        )

    def assert_running():
        assert process.poll() is None, log.read_text()

    try:
        yield assert_running
    finally:
        process.kill()  # Its JVM ends when its standard input closes.
        process.wait()
