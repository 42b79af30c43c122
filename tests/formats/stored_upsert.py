"""An upsert table with several files. `python -m tests.formats.stored_upsert` archives it."""

import shutil
import tarfile
import tempfile
from pathlib import Path

from hushlake.lake import buckets
from tests.formats.stored import FORMATS_DIRECTORY, clear_owner
from tests.project.projects import create_project
from tests.project.upserts import load_events

ARCHIVE = FORMATS_DIRECTORY / "upserts" / "1.tar.xz"
SETTINGS = """
[tables.stock]
source = "in"
id = ["shop", "item", "day"]
mode = "upsert"

[tables.stock.columns]
shop = { type = "text", action = "pseudonym" }
item = { type = "int", action = "keep" }
day = { type = "date", action = "keep" }
units = { type = "int", action = "keep" }
"""


def build_changes(items, units, sequence, **fields):
    row = {"shop": "north", "day": "2024-05-06", "units": units, "_sequence": sequence, **fields}
    return [row | {"item": item} for item in items]


if __name__ == "__main__":
    buckets.MAX_BUCKET_ROWS = 16
    with tempfile.TemporaryDirectory() as scratch:
        project = create_project(Path(scratch), SETTINGS)
        load_events(project, build_changes(range(40), 1, 10))
        load_events(
            project, build_changes(range(10), 2, 20) + build_changes([39], 0, 20, _operation="delete")
        )
        shutil.rmtree(Path(scratch, "lake", "_local"))
        ARCHIVE.parent.mkdir(exist_ok=True)
        with tarfile.open(ARCHIVE, "x:xz") as archive:
            archive.add(scratch, ".", filter=clear_owner)
