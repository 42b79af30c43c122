import json

import polars as pl
import pytest

from hushlake import HushlakeError
from hushlake.pii import Detector
from hushlake.pii.files import Source, mask_file
from hushlake.tables import ReadOptions

KEY = {"HUSHLAKE_KEY": "a secret for the tests"}
MASK = "*" * 10
PAYMENTS = """\
id,email,amount,day,note
007,kim@example.com,1.50,03/04/2024,"late, card 4111 1111 1111 1111"
008,jo@example.org,1e3,05/04/2024,fine
009,al@example.net,-2.00,06/04/2024,
"""


@pytest.fixture(autouse=True)
def payments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text(PAYMENTS)


def run_mask_file(tmp_path, source, output="out.csv", actions=None, **settings):
    scan_report = mask_file(
        Source(source, ReadOptions(), **settings), output, actions or {}, None, 0.5, Detector()
    )
    return scan_report, (tmp_path / output)


@pytest.mark.slow
def test_scan_reports_types_and_no_values(cli):
    printed = cli("scan", "in.csv", "--json", "--pattern", "BADGE=00[0-9]").stdout
    assert [row["type"] for row in json.loads(printed)] == ["BADGE", "EMAIL", None, None, None]
    assert "CARD in 50%" in printed and "example" not in printed and "4111" not in printed


@pytest.mark.slow
def test_encrypt_then_decrypt(cli, tmp_path):
    (tmp_path / "key").write_text(KEY["HUSHLAKE_KEY"] + "\r\n")
    cli("mask", "in.csv", "-o", "out.csv", "--action", "email=encrypt", "--action", "CARD=encrypt", env=KEY)
    assert "example" not in (text := (tmp_path / "out.csv").read_text()) and "4111" not in text
    cli("decrypt", "out.csv", "-o", "back.csv", "--key-file", "key")
    assert (tmp_path / "back.csv").read_text() == PAYMENTS
    failed = cli(
        "decrypt", "out.csv", "-o", "bad.csv", env={"HUSHLAKE_KEY": "another secret, as long"}, code=1
    )
    assert "key is another one" in failed.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", "key", "out.csv", "back.csv"}


def test_keyed_action_requires_key(cli, tmp_path):
    assert (
        "HUSHLAKE_KEY" in cli("mask", "in.csv", "-o", "out.csv", "--action", "email=pseudonym", code=1).stderr
    )
    assert not (tmp_path / "out.csv").exists()


def test_unmasked_cells_are_unchanged(tmp_path):
    expected = PAYMENTS.replace("4111 1111 1111 1111", MASK)
    for email in ("kim@example.com", "jo@example.org", "al@example.net"):
        expected = expected.replace(email, MASK)
    assert run_mask_file(tmp_path, "in.csv")[1].read_text() == expected


def test_detect_reports_and_changes_nothing(tmp_path):
    scan_report, output = run_mask_file(tmp_path, "in.csv", actions={"note": "detect", "EMAIL": "keep"})
    assert output.read_text() == PAYMENTS
    assert scan_report.row(4)[3:] == ("detect", "some cells hold personal data: CARD in 50%")


def test_data_row_read_as_header_is_masked(tmp_path):
    (tmp_path / "in.csv").write_text("kim@example.com,a\njo@example.org,b\n")
    scan_report = mask_file(Source("in.csv", ReadOptions(header=True)), "out.csv", {}, None, 0.5, Detector())
    assert scan_report["column"].to_list() == ["c0", "a"]
    assert "example" not in (tmp_path / "out.csv").read_text()


def test_late_columns_and_partition_directories_are_masked(tmp_path):
    for owner, row in (
        ("al@example.net", {"n": 1}),
        ("kim@example.com", {"N": 1.5, "phone": "020 7946 0958"}),
    ):
        (tmp_path / "parts" / f"owner={owner}").mkdir(parents=True)
        (tmp_path / "parts" / f"owner={owner}" / "part.jsonl").write_text(json.dumps(row))
    assert pl.read_parquet(run_mask_file(tmp_path, "parts", "out.parquet")[1]).to_dicts() == [
        {"n": 1.0, "owner": MASK, "phone": None},
        {"n": 1.5, "owner": MASK, "phone": MASK},
    ]


def test_masking_reports_a_share_only_where_it_counted(tmp_path):
    assert run_mask_file(tmp_path, "in.csv")[0]["share"].to_list() == [None, 1, None, None, None]
    assert run_mask_file(tmp_path, "in.csv", actions={"id": "detect"})[0]["share"][-1] == 0.5


def test_tilde_path_cannot_overwrite_input(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(HushlakeError, match="overwrite the input"):
        run_mask_file(tmp_path, "in.csv", "~/in.csv")


def test_bad_row_fails_unless_skipped(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"a": 1}\n{"a": kim@example.com}\n{"a": 3}\n')
    with pytest.raises(HushlakeError, match=r"row 2 .*--skip-bad-rows") as refusal:
        run_mask_file(tmp_path, "in.jsonl")
    assert "kim" not in str(refusal.value) and not (tmp_path / "out.csv").exists()
    assert run_mask_file(tmp_path, "in.jsonl", skip_bad_rows=True)[1].read_text() == "a\n1\n3\n"


@pytest.mark.parametrize(
    ("output", "actions", "message"),
    [
        ("in.csv", {}, "overwrite the input"),
        ("out.csv", {"emial": "keep"}, "Did you mean 'email'"),
        ("out.csv", dict.fromkeys(["id", "email", "amount", "day", "note"], "drop"), "Every column"),
    ],
)
def test_invalid_arguments_are_rejected(tmp_path, output, actions, message):
    with pytest.raises(HushlakeError, match=message):
        run_mask_file(tmp_path, "in.csv", output, actions)
    assert [path.read_text() for path in tmp_path.iterdir()] == [PAYMENTS]
