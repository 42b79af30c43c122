"""The audit log, and the owner's key."""

import json
import shutil
from threading import Event, Timer

import polars as pl
import pytest

from hushlake import Project, dp
from hushlake.errors import HushlakeError
from hushlake.governance import tokens
from hushlake.lake.hash_chain import HashChain
from hushlake.project.run import watch
from hushlake.workspace import audit
from hushlake.workspace import keys as wrapping
from tests.governance.support import (
    ANN,
    HEADER,
    ROWS,
    SHOP_CONFIG,
    create_shop_project,
    hash_files,
    invoke_cli,
    start_python,
)
from tests.project.projects import create_project, dump_directory, edit_config

RELEASE = '[releases.all]\ntable = "payments"\nepsilon = 1\nmax_contributions = 1\n'
KEY = b"k" * 32


def write_audit_log(directory, entry_count=5):
    chain = HashChain(directory, KEY)
    for number in range(entry_count):
        chain.append({"who": f"user{number}"})
    return chain, chain.log.read_bytes().splitlines(keepends=True)


@pytest.mark.parametrize(
    "tamper",
    [
        lambda lines: [*lines[:2], lines[2].replace(b"user2", b"user9"), *lines[3:]],
        lambda lines: [*lines[:4], lines[4].replace(b"user4", b"user9")],
        lambda lines: lines[1:],
        lambda lines: lines[:2] + lines[3:],
        lambda lines: lines[:3],
        lambda lines: [*lines[:4], lines[4][:-9]],
        lambda lines: [],
        lambda lines: [lines[0], lines[2], lines[1], *lines[3:]],
        lambda lines: [*lines, lines[-1]],
        lambda lines: [*lines[:2], b"hello\n", *lines[2:]],
    ],
)
def test_tampering_is_detected_after_later_appends(tmp_path, tamper):
    chain, lines = write_audit_log(tmp_path)
    assert not chain.verify().problems
    chain.log.write_bytes(b"".join(tamper(lines)))
    assert chain.verify().problems
    chain.append({"who": "next"})
    assert chain.verify().problems


@pytest.mark.parametrize("key", [None, b"x" * 32])
def test_log_forged_without_key_fails_check(tmp_path, key):
    chain, _ = write_audit_log(tmp_path / "real")
    forged = HashChain(tmp_path / "forged", key)
    for _ in range(6):
        forged.append({"who": "nobody"})
    shutil.copy(forged.log, chain.log)
    chain.append({"who": "next"})
    assert chain.verify().problems


def test_truncated_audit_log_fails_anchor_check(tmp_path):
    chain, lines = write_audit_log(tmp_path, 3)
    head = (tmp_path / "head").read_bytes()
    chain.append({})
    anchor = chain.verify().anchor
    chain.log.write_bytes(b"".join(lines))
    (tmp_path / "head").write_bytes(head)
    assert not chain.verify().problems
    assert chain.verify(anchor).problems
    (tmp_path / "head").unlink()
    assert chain.verify().problems
    chain.append({})
    assert chain.verify().problems


def test_partial_line_stale_head_and_unsealed_entries_pass_check(tmp_path):
    chain, _ = write_audit_log(tmp_path, 2)
    head = (tmp_path / "head").read_bytes()
    chain.append({})
    (tmp_path / "head").write_bytes(head)
    HashChain(tmp_path, None).append({})
    with chain.log.open("ab") as file:
        file.write(b'{"entry":{"v":1,"n"')
    assert (chain.verify().problems, chain.verify().unsealed) == ([], 1)
    chain.append({})
    assert (chain.verify().problems, chain.verify().unsealed, chain.verify().entries) == ([], 0, 5)


@pytest.mark.slow
def test_concurrent_processes_append_valid_log(tmp_path):
    code = "import sys, pathlib; from hushlake.lake.hash_chain import HashChain\n"
    code += "for n in range(150): HashChain(pathlib.Path(sys.argv[1]), b'k' * 32).append({'n2': n})"
    assert [process.wait() for process in [start_python(code, tmp_path) for _ in range(2)]] == [0, 0]
    result = HashChain(tmp_path, KEY).verify()
    assert (result.entries, result.problems) == (300, [])


@pytest.mark.slow
def test_jobs_and_denials_are_logged_without_values(tmp_path):
    project = create_shop_project(tmp_path, sections=RELEASE)
    with audit.set_actor("kim"):
        project.search(f"card:{ANN}")
    project.release("all")
    project.private().aggregate(metrics=[dp.count()], max_contributions=1, epsilon=0.5)
    assert project.decrypt(columns=["name"])["name"][0] == "Ann Lee"
    for failing_call in (
        lambda: project.search(f"ann@example.com:{ANN} AND ("),
        lambda: project.search("x", "ann@example.com"),
        lambda: project.private().aggregate(metrics=[dp.count()], max_contributions=1, epsilon=2),
        lambda: project.forget(ANN, column="ann@example.com"),
        lambda: edit_config(
            tmp_path, 'id = { type = "text", action = "keep"', 'id = { type = "text", action = "redact"'
        ).run(),
    ):
        with pytest.raises(HushlakeError):
            failing_call()
    Project.open(tmp_path).rebuild()
    log = project.audit()
    assert log.filter(outcome="ok")["action"].to_list() == [
        "run",
        "search",
        "charge",
        "release",
        "charge",
        "release",
        "decrypt",
        "rebuild",
    ]
    assert log.filter(outcome="refused")["action"].to_list() == [
        "search",
        "search",
        "release",
        "forget",
        "run",
    ]
    assert project.audit(who="kim")["action"].to_list() == ["search"]
    run, rebuilt = (
        json.loads(project.audit(action=action, outcome="ok")["details"][0]) for action in ("run", "rebuild")
    )
    assert (run["key_id"], run["policy"]["card"], run["rows"]) == (
        wrapping.get_key_id(project.key),
        "pseudonym",
        4,
    )
    assert run["policy_id"] != rebuilt["policy_id"]
    assert not any(raw in dump_directory(tmp_path / "lake") for raw in (ANN, "ann@example.com", "Ann Lee"))
    assert (
        len(json.loads(invoke_cli(tmp_path, "audit", "--refused", "--json", "--since", "2020-01-01").stdout))
        == 5
    )
    assert invoke_cli(tmp_path, "audit", "--check").exit_code == 0


def test_wrong_key_is_logged_and_edited_log_fails_command(tmp_path):
    project = create_shop_project(tmp_path)
    correct_key = (tmp_path / "key").read_text()
    (tmp_path / "key").write_text("another key that is long enough")
    with pytest.raises(HushlakeError, match="key"):
        Project.open(tmp_path).run()
    (tmp_path / "key").write_text(correct_key)
    assert project.audit()["outcome"].to_list() == ["ok", "refused"]
    assert invoke_cli(tmp_path, "audit").exit_code == 0
    log = project.local_directory / "audit" / "log.jsonl"
    log.write_text(log.read_text().replace('"rows":4', '"rows":5'))
    assert invoke_cli(tmp_path, "audit").exit_code == 1


def test_dry_runs_and_idle_polls_write_nothing(tmp_path):
    project = create_shop_project(tmp_path, 'retention = "9999d"')
    before = hash_files(tmp_path)
    project.preview()
    project.forget(ANN, dry_run=True)
    assert hash_files(tmp_path) == before
    Timer(0.3, (stop := Event()).set).start()
    assert not list(watch(project, every=0.02, stop=stop))
    assert project.audit().height == 1


def test_decrypt_command_reads_table_and_file(tmp_path):
    project, output_path = create_shop_project(tmp_path), tmp_path / "out.csv"
    assert (
        invoke_cli(
            tmp_path, "decrypt", "--table", "payments", "--column", "name", "-o", str(output_path)
        ).exit_code
        == 0
    )
    assert pl.read_csv(output_path)["name"][1] == "Bob Ray"
    project.scan().collect().write_csv(tmp_path / "export.csv")
    output_path.unlink()
    assert (
        invoke_cli(tmp_path, "decrypt", str(tmp_path / "export.csv"), "-o", str(output_path)).exit_code == 0
    )
    assert pl.read_csv(output_path)["name"][1] == "Bob Ray"
    assert project.audit(action="decrypt").height == 2
    with pytest.raises(HushlakeError, match="cannot be reversed"):
        project.decrypt(columns=["card"])


def test_environment_key_rotates_to_supplied_key(tmp_path, monkeypatch):
    key = create_shop_project(tmp_path).key
    edit_config(tmp_path, "file:key", "env:LAKE_KEY")
    monkeypatch.setenv("LAKE_KEY", (tmp_path / "key").read_text())
    assert "HUSHLAKE_NEW_KEY" in str(invoke_cli(tmp_path, "key", "rotate").exception)
    monkeypatch.setenv("HUSHLAKE_NEW_KEY", "the new key, also only for tests")
    assert invoke_cli(tmp_path, "key", "rotate").exit_code == 0
    with pytest.raises(HushlakeError, match="not the one"):
        Project.open(tmp_path).run()
    monkeypatch.setenv("LAKE_KEY", "the new key, also only for tests")
    assert Project.open(tmp_path).key == key


def test_unsealed_forged_log_fails_check_after_later_jobs(tmp_path):
    project = create_shop_project(tmp_path)
    entries = list(HashChain(project.local_directory / "audit", None).read_entries())
    shutil.rmtree(project.local_directory / "audit")
    for entry in entries:
        HashChain(project.local_directory / "audit", None).append(entry | {"who": "someone else"})
    project.search()
    assert invoke_cli(tmp_path, "audit", "--check").exit_code == 1
    assert ["made_without_key" in details for details in project.audit()["details"]] == [True, False]


def test_token_issued_before_first_run_passes_check(tmp_path):
    project = create_project(tmp_path, SHOP_CONFIG.format(more=""), {"payments/a.csv": HEADER + ROWS})
    tokens.issue_token(project, "kim", "owner")
    project.run()
    assert audit.check(project).problems == []


def test_extreme_dates_and_limits_are_accepted(tmp_path):
    entry_count = create_shop_project(tmp_path).audit().height

    def count_entries(*flags):
        return len(json.loads(invoke_cli(tmp_path, "audit", "--json", *flags).stdout))

    first, last = "0001-01-01T00:00:00+05:00", "9999-12-31T23:59:59-05:00"
    assert (
        count_entries("--since", first, "--until", last)
        == count_entries("--limit", "9" * 30)
        == entry_count
        > 0
    )
    assert (
        count_entries("--since", last)
        == count_entries("--until", first)
        == count_entries("--limit", "0")
        == 0
    )
    for flags in ((), ("--count-by", "card")):
        result = invoke_cli(tmp_path, "search", "--json", "--limit", "9" * 30, *flags)
        assert json.loads(result.stdout)["rows"]
