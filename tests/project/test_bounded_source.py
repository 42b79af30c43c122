"""The contract between `load_source` and a `BoundedSource`."""

import polars as pl
import pytest

from hushlake.maintenance.writer import SweepingTableWriter
from hushlake.sources.bounded import load_source
from hushlake.tables import RawBatch
from hushlake.transform.transformer import SourceBatch
from tests.project.projects import create_project, dump_directory

CONFIG = """
[tables.visits]
person = "who"

[tables.visits.columns]
who = { type = "text", action = "pseudonym" }
n = { type = "int", action = "keep" }
"""


class ListSource:
    """Each value is one row and one batch. Reading an exception raises it."""

    def __init__(self, project, values):
        self.project, self.values, self.acknowledged = project, values, None

    def _read(self, plan, indexes):
        for index in indexes:
            if isinstance(value := self.values[index], Exception):
                raise value
            raw = RawBatch(pl.DataFrame({"who": ["ZEBRA"], "n": [value]}), pl.Series([index]))
            yield SourceBatch.from_raw_batch(raw, "list", plan)

    def read_batches(self, plan, checkpoint):
        return self._read(plan, range(checkpoint["next"] if checkpoint else 0, len(self.values)))

    def read_rejected(self, plan, positions):
        return self._read(plan, [row for row in positions["_row"] if self.values[row] is not None])

    def get_checkpoint(self):
        return {"next": len(self.values)}

    def acknowledge(self):
        self.acknowledged = self.project.open_table("visits").state["source_checkpoint"]


def load(source, retry=False):
    with SweepingTableWriter(source.project, "visits", "run") as writer:
        return load_source(writer, source, retry=retry)


def test_checkpoint_commits_with_rows_before_acknowledgement(tmp_path):
    project = create_project(tmp_path, CONFIG, {})
    source = ListSource(project, ["1", "2"])
    assert (load(source).rows, source.acknowledged) == (2, {"next": 2})

    failing = ListSource(project, ["1", "2", "3", ConnectionError()])
    with pytest.raises(ConnectionError):
        load(failing)
    assert failing.acknowledged is None

    source.values += ["3", "4"]
    assert (load(source).rows, source.acknowledged) == (2, {"next": 4})
    before = dump_directory(tmp_path / "lake" / "visits")
    assert (load(source).rows, dump_directory(tmp_path / "lake" / "visits")) == (0, before)
    assert project.scan().collect()["n"].to_list() == [1, 2, 3, 4]
    assert "ZEBRA" not in dump_directory(tmp_path / "lake")


def test_retry_keeps_omitted_and_invalid_rows_rejected(tmp_path):
    project = create_project(tmp_path, CONFIG, {})
    assert load(ListSource(project, ["1", "x", "y", "z"])).rejected == 3
    report = load(ListSource(project, ["1", "2", None, "z", "5"]), retry=True)
    assert (report.rows, report.rejected) == (2, 1)
    assert sorted(project.open_table("_rejected/visits").scan().collect()["_row"]) == [2, 3]
    assert project.scan().collect()["n"].to_list() == [1, 2, 5]
