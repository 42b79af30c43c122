"""Without an `id`, a file that repeats all rows of another is refused."""

import polars as pl
import pytest

from hushlake import HushlakeError
from tests.project.projects import PAYMENTS, create_project, write_source_file

SETTINGS = PAYMENTS.format(id="")
EVENTS = pl.DataFrame(
    {
        "payment_id": [f"p{index}" for index in range(20)],
        "card": "4111111111111111",
        "paid_at": [f"2026-03-{index + 1:02}T10:00:00Z" for index in range(20)],
        "amount": [index * 2.5 for index in range(20)],
    }
)


@pytest.mark.parametrize("is_same_run", [False, True])
@pytest.mark.parametrize("export", [EVENTS.reverse(), EVENTS.with_columns(channel=pl.lit("web"))])
def test_cumulative_export_is_refused(tmp_path, export, is_same_run):
    project = create_project(tmp_path, SETTINGS, {"a.csv": EVENTS[:10]})
    if not is_same_run:
        project.run()
    path = write_source_file(tmp_path, "b.csv", export)
    with pytest.raises(HushlakeError, match=r"b\.csv repeats every row of a\.csv.*Set `id`"):
        project.run()
    path.write_text(EVENTS[10:].write_csv())
    project.run()
    assert project.open_table("payments").rows == 20


def test_files_that_share_some_rows_are_loaded(tmp_path):
    project = create_project(tmp_path, SETTINGS, {"a.csv": EVENTS[:10], "b.csv": EVENTS[12:14]})
    project.run()
    write_source_file(tmp_path, "c.csv", EVENTS[[19, 13, 12, 9, 4, 0]])
    project.run()
    assert project.open_table("payments").rows == 18
