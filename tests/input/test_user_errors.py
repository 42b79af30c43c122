"""A user error gives a one-line message that names the cause."""

import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from hushlake import HushlakeError, read
from hushlake.cli import main
from hushlake.errors import build_unknown_name_error, require_extra
from hushlake.features import FeatureSet
from hushlake.tables import check_output_path, read_text, to_frame

SQL = "SELECT COUNT(*) OVER (ORDER BY n) AS seen FROM t"
INVALID_SOURCES = [
    "missing",
    "empty",
    "binary",
    "folder",
    "loop",
    "t.csv/below",
    "~$t.xlsx",
    "\udce9.csv",
    "x" * 300,
]
COMMANDS = [
    "scan {}",
    "mask {} -o out.csv",
    "features {} --sql q.sql",
    "features t.csv --sql {}",
    "stats {} --person who --epsilon 1",
    "init {}",
    "status -C {}",
]


@pytest.fixture
def run_failing_command(tmp_path, monkeypatch):
    """Run a command in-process, assert that it fails, and return its error message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(main, "_pause_garbage_collection", lambda: None)
    monkeypatch.setattr(main.gc, "freeze", lambda: None)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    for name, text in {"t.csv": "who,n\na,1\n", "q.sql": SQL, "empty": ""}.items():
        Path(name).write_text(text)
    Path("binary").write_bytes(bytes(range(1, 256)) * 9)
    Path("folder").mkdir()
    Path("loop").symlink_to("loop")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["hushlake", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main.main()
        assert str(exit_info.value.code).startswith("Error: "), arguments
        return exit_info.value.code

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_invalid_source_is_rejected(run_failing_command, command):
    for name in INVALID_SOURCES:
        assert "Errno" not in run_failing_command(*command.format(name).split())


@pytest.mark.parametrize("output", ["t.csv", "folder", "t.csv/out.csv", "loop/out.csv", "out.doc"])
@pytest.mark.parametrize("command", ["mask t.csv", "features t.csv --sql q.sql"])
def test_invalid_output_is_rejected(run_failing_command, command, output):
    run_failing_command(*command.split(), "-o", output)
    assert Path("t.csv").read_text() == "who,n\na,1\n"


@pytest.mark.parametrize("command", ["scan {}", "features {} --sql q.sql", "init {}"])
def test_file_of_bad_rows_is_not_reported_empty(run_failing_command, command):
    Path("t.json").write_text('// exported\n[\n{\n"who": "a",\n"n": 1\n}\n]\n')
    assert "not valid JSON" in run_failing_command(*command.format("t.json").split())
    assert "no column" not in run_failing_command(*command.format("empty").split())


def test_name_suggestion_ignores_case():
    assert "Did you mean 'CARD'" in str(build_unknown_name_error("column", "card", ["ID", "CARD"]))
    assert "Did you mean 'Paid At'" in str(
        build_unknown_name_error("column", "paid_at", ["Txn Id", "Paid At"])
    )


@pytest.mark.parametrize(
    ("extra", "minor", "names_python"),
    [("ner", 15, True), ("beam", 15, True), ("ner", 14, False), ("kafka", 15, False)],
)
def test_missing_extra_names_required_python(monkeypatch, extra, minor, names_python):
    monkeypatch.setattr("hushlake.errors.sys", SimpleNamespace(version_info=(3, minor, 0)))
    with pytest.raises(HushlakeError, match="pip install '") as error:
        require_extra("absent", extra)
    assert ("Python 3.14" in str(error.value)) == names_python


def test_output_cannot_overwrite_source_file(tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n")
    check_output_path(tmp_path / "new.csv", tmp_path)
    with pytest.raises(HushlakeError, match="overwrite"):
        check_output_path(tmp_path / "a.csv", tmp_path)


def test_commands_report_invalid_toml(run_failing_command):
    Path("hushlake.toml").write_text("version = [")
    for command in (
        "run",
        "status",
        "search",
        "verify",
        "audit",
        "train m",
        "release r",
        "groups list",
        "serve",
    ):
        assert "not valid TOML" in run_failing_command(*command.split())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_text_accepts_windows_encodings(tmp_path, encoding):
    (tmp_path / "key").write_text("clé\nmore\n", encoding, newline="\r\n")
    assert read_text(tmp_path / "key") == "clé\nmore\n"


def test_non_utf8_parquet_is_rejected(tmp_path):
    names = pa.array(["Peña".encode("cp1252")]).view(pa.string())
    pyarrow.parquet.write_table(pa.table({"name": names}), tmp_path / "t.parquet")
    with pytest.raises(HushlakeError, match="not UTF-8"):
        read(tmp_path)


def test_wrong_python_argument_types(tmp_path):
    (tmp_path / "t.csv").write_text("who,n\na,1\n")
    assert read(tmp_path, columns="who").columns == ["who"]
    assert to_frame(pd.Series([1], name="n")).rows() == [(1,)]
    with pytest.raises(HushlakeError, match="as text"):
        FeatureSet.from_sql(tmp_path / "q.sql")
    with pytest.raises(HushlakeError, match="This dict cannot") as error:
        to_frame({"a": [1, "secret"]})
    assert "secret" not in str(error.value)


@pytest.mark.slow
@pytest.mark.parametrize("interrupted", [False, True], ids=["closed pipe", "Ctrl-C"])
def test_interrupted_command_prints_no_error(tmp_path, interrupted):
    names = [f"column_{number}_{'x' * 900}" for number in range(100)]  # More output than a pipe holds.
    (tmp_path / "t.csv").write_text(",".join(names) + "\n" + ",".join("1" * len(names)) + "\n")
    command = [sys.executable, "-m", "hushlake", "scan", "t.csv", "--header"]
    with subprocess.Popen(
        command, bufsize=0, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.read(1)
        if interrupted:
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert process.stderr.read().strip() == b""
    assert process.returncode
