"""Related tables in format 2, after an erasure. `python -m tests.formats.stored_relations` archives them."""

import shutil
import tarfile
import tempfile
from pathlib import Path

from tests.formats.stored import FORMATS_DIRECTORY, clear_owner
from tests.project.projects import create_project

ARCHIVE = FORMATS_DIRECTORY / "relations" / "2.tar.xz"
SETTINGS = """
[tables.people]
source = "in/people.csv"
person = "number"
id = "number"

[tables.orders]
source = "in/orders.csv"
person = "buyer"
id = "order"
mode = "upsert"
columns.buyer.references = "people.number"

[tables.lines]
source = "in/lines.csv"
columns.order.references = "orders.order"
"""
FILES = {
    "people.csv": "number,points\n1,10\n2,20\n3,30\n",
    "orders.csv": "order,buyer\n7,1\n8,2\n",
    "lines.csv": "order,price\n7,70\n8,80\n",
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        project = create_project(Path(scratch), SETTINGS, FILES)
        project.run()
        project.forget(2, column="people.number")
        shutil.rmtree(Path(scratch, "lake", "_local"))
        ARCHIVE.parent.mkdir(exist_ok=True)
        with tarfile.open(ARCHIVE, "x:xz") as archive:
            archive.add(scratch, ".", filter=clear_owner)
