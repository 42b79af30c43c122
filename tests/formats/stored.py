"""A small project that contains every stored format, and the results of reading it.

`python -m tests.formats.stored` writes the current version's archive. The archive of a released version must
not change.
"""

import json
import multiprocessing
import os
import shutil
import tarfile
import tempfile
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import polars as pl

from hushlake import Project, dp, synthetic
from hushlake.catalog.table_state import get_table_state
from hushlake.features import FeatureSet
from hushlake.governance import tokens
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.releases.file_stats import FileStats
from hushlake.sources.kafka import checkpoints
from hushlake.sources.streams.messages import EMPTY_BATCH
from hushlake.tables import RawBatch

FORMATS_DIRECTORY = Path(__file__).parent
SETTINGS = """version = 1
key = "env:FORMATS_KEY"
budget = { epsilon = 3, delta = 1e-5 }

[tables.payments]
source = "in"
person = "card"
time = "paid_at"
id = "payment_id"

[tables.payments.columns]
payment_id = { type = "text", action = "spans" }
card = { type = "text", pii = "CARD", action = "pseudonym" }
paid_at = { type = "timestamp", action = "spans" }
amount = { type = "float", action = "spans" }
fraud_label = { type = "int", action = "spans" }
shop = { type = "text", action = "encrypt" }

[features.card]
sql = "card.sql"

[groups.cards]
id = "card"
time = "at"
columns = { limit = "float" }

[groups.recent]
features = "card"
id = "card"

[models.fraud]
features = ["card"]
label = "fraud_label"
rounds = 3

[releases.spend]
table = "payments"
metrics = ["count", "sum:amount:0:500"]
epsilon = 1
"""
SQL = """SELECT COUNT(*) OVER w AS n, AVG(amount) OVER w AS mean FROM payments
WINDOW w AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '10' MINUTE PRECEDING)
"""


@contextmanager
def patch_environment(directory):
    variables = {"FORMATS_KEY": "a key that only tests use", "XDG_STATE_HOME": str(directory / "state")}
    with patch.dict(os.environ, variables, LOGNAME="owner", USER="owner"):
        yield


def release_file_stats(directory):
    query = dp.Query(metrics=[dp.count()], epsilon=1)
    return FileStats(directory / "in" / "history.csv", "card", query).release()


def open_online_windows(directory):
    return FeatureSet.from_sql(SQL).online(directory / "windows")


def write_project(directory):
    rows = synthetic.payments(300, cards=12, days=10, fraud_share=0.2).drop("chain_position")
    rows = rows.sort("paid_at").with_columns(pl.col("payment_id").cast(pl.String), shop=pl.lit("Bakery"))
    card, erased_card = rows["card"][-1], rows.filter(pl.col("card") != rows["card"][-1])["card"][0]
    (directory / "in").mkdir(parents=True)
    (directory / "hushlake.toml").write_text(SETTINGS)
    (directory / "card.sql").write_text(SQL)
    (directory / "in" / "history.csv").write_text(rows[:280].write_csv() + "a row,cut short\n")
    project = Project.open(directory)
    project.run()
    project.train("fraud")
    rows[280:-1].write_csv(directory / "in" / "recent.csv")
    project.run()
    project.release("spend")
    with project.groups() as groups:
        groups.put("cards", {"card": card, "at": "2024-01-01T00:00:00Z", "limit": 500.0})
    project.forget(erased_card)
    tokens.issue_token(project, "checkout", "owner")
    release_file_stats(directory)
    with open_online_windows(directory) as live:
        live.push(rows[-10:])
    (directory / "asked.json").write_text(
        json.dumps({"card": card, "gone": erased_card, "at": str(rows["paid_at"][-1])})
    )
    process = multiprocessing.get_context("spawn").Process(
        target=ingest_and_exit, args=(directory, rows[-1:])
    )
    process.start()
    process.join()
    assert process.exitcode == 0 and any(project.local_directory.glob("journals/payments/*/*.log"))
    shutil.rmtree(project.local_directory / "leases")
    tokens.get_tokens_path(project).with_suffix(".lock").unlink()


def ingest_and_exit(directory, payment):
    """Write `payment` and a Kafka checkpoint to the journal, and exit before they are committed."""
    live = StreamingIngestor(Project.open(directory), "payments", "serve")
    live.open("http")
    live.ingest("http", RawBatch(payment, pl.Series([0])), 1)
    checkpoint = checkpoints.PartitionCheckpoint("payments", 0, "a topic's id", 7, 7).create_successor()
    live.accept("http", EMPTY_BATCH, 1, partitions={checkpoint.name: asdict(checkpoint)})
    os._exit(0)


def read_answers(directory):
    """Read every stored format as a user would, after `run` has committed the journal."""
    project, query_inputs = Project.open(directory), json.loads((directory / "asked.json").read_text())
    loaded = [report.rows for report in project.run()]
    release, (published, spent) = project.release("spend"), release_file_stats(directory)
    with project.groups() as groups, open_online_windows(directory) as live:
        records = groups.batch_get({name: [query_inputs["card"]] for name in ("cards", "recent")})
        later = pl.DataFrame({"card": query_inputs["card"], "paid_at": query_inputs["at"], "amount": 1.0})
        window = live.push(later.with_columns(pl.col("paid_at").str.to_datetime(time_zone="UTC")))
    rows, decisions = project.decrypt(), project.decisions("fraud").collect()
    results = {
        "loaded": loaded,
        "rows": [rows.height, round(rows["amount"].sum(), 2), *rows.sort("paid_at").row(-1)],
        "found by card": [project.search(f"card:{query_inputs[name]}").total for name in ("card", "gone")],
        "rejected": project.rejected().select("source", "row").rows(),
        "decisions": decisions.sort("event").select("event", "version", "score", "flagged").rows()[-3:],
        "release": [release.fresh, release.table.rows()],
        "stats": [published.fresh, published.table.rows(), spent.epsilon],
        "records": records,
        "window": window.rows(),
        "offsets": [
            checkpoint.offset
            for checkpoint in checkpoints.get_stored_checkpoints(
                get_table_state(project.open_table("payments")), "payments"
            ).values()
        ],
        "token": [token.to_bearer(project.key) for token in tokens.load_tokens(project)],
        "audit": project.audit().sort("n")["action"].to_list()[:5],
    }
    return json.loads(json.dumps(results, default=str))


def clear_owner(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        project_directory, copy = Path(scratch, "project"), Path(scratch, "copy")
        with patch_environment(project_directory):
            write_project(project_directory)
        with patch_environment(shutil.copytree(project_directory, copy, symlinks=True)):
            (project_directory / "answers.json").write_text(json.dumps(read_answers(copy), indent=1))
        with tarfile.open(FORMATS_DIRECTORY / f"{version('hushlake')}.tar.xz", "w:xz") as archive:
            archive.add(project_directory, ".", filter=clear_owner)
