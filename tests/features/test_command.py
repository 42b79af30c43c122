import polars as pl
import pytest

pytestmark = pytest.mark.slow

SQL = """\ufeff-- frauds known so far
SELECT card, COUNT(*) OVER w AS n, SUM(fraud) OVER w AS frauds FROM payments
WINDOW w AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '10' MINUTE PRECEDING);
"""
CSV = """card,paid_at,fraud,reported_at
a,2024-01-01 10:00:00,1,2024-01-01 10:07:00
a,2024-01-01 10:09:00,0,
a,2024-01-01 10:05:00,0,
a,,0,
"""


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "card.sql").write_text(SQL, encoding="utf-8")
    (tmp_path / "payments.csv").write_text(CSV)


def test_writes_one_row_for_each_event(cli, tmp_path):
    process = cli(
        "features", "payments.csv", "--sql", "card.sql", "--known-at", "fraud=reported_at", "-o", "f.csv"
    )
    assert pl.read_csv(tmp_path / "f.csv").rows() == [
        ("a", 1, 0),
        ("a", 3, 1),
        ("a", 2, 0),
        ("a", None, None),
    ]
    assert "no 'paid_at'" in process.stderr


def test_invalid_sql_reports_error_and_writes_no_file(cli, tmp_path):
    (tmp_path / "card.sql").write_text(SQL.replace("BY card", "BY cards"), encoding="utf-8")
    process = cli("features", "payments.csv", "--sql", "card.sql", "-o", "f.csv", code=1)
    assert "Did you mean 'card'?" in process.stderr
    assert not (tmp_path / "f.csv").exists()


def test_empty_input_gives_empty_output(cli, tmp_path):
    (tmp_path / "payments.csv").write_text(CSV.splitlines()[0])
    cli("features", "payments.csv", "--sql", "card.sql", "-o", "f.csv")
    assert (tmp_path / "f.csv").read_text().split() == ["card,n,frauds"]
