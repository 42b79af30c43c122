"""The sequence of all batch commands on a directory of payments. The working directory becomes a project."""

import os
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import hushlake
from benchmarks.harness import CACHE
from hushlake.synthetic import BURST_SQL

_EXTRA_SETTINGS = """
[features.card]
sql = "card.sql"

[models.fraud]
features = ["card"]
label = "fraud_label"

[releases.spend]
table = "payments"
by = "provider"
metrics = ["count", "mean:amount:0:100"]
epsilon = 0.5
delta = 1e-6
"""


@contextmanager
def use_temporary_directory():
    """Change to an empty directory. It also holds the ledger of `stats`, so no stored answer is reused."""
    with TemporaryDirectory(dir=CACHE) as directory, chdir(directory):
        os.environ["XDG_STATE_HOME"] = directory
        yield


def iter_commands(source):
    """Yield each command's arguments. The caller must run a command before requesting the next."""
    yield "scan", source
    yield "mask", source, "-o", "masked.parquet"
    Path("card.sql").write_text(BURST_SQL)
    yield "features", source, "--sql", "card.sql", "-o", "features.parquet"
    yield "stats", source, "--person", "card", "--by", "provider", "--mean", "amount:0:100", "--epsilon", 1
    yield get_init_command(source)
    yield ("run",)
    yield from iter_lake_commands()


def get_init_command(source):
    return "init", source, "--name", "payments", "--person", "card", "--time", "paid_at"


def add_model_and_release():
    Path("card.sql").write_text(BURST_SQL)
    _add_settings(_EXTRA_SETTINGS)


def iter_lake_commands():
    add_model_and_release()
    yield ("status",)
    yield "search", "refund AND amount:>50"
    yield "train", "fraud"
    yield "release", "spend"
    _add_settings('\n[pii]\nallow = ["refund"]\n')
    yield ("rebuild",)
    cards = hushlake.Project.open().open_loaded_table("payments").scan().select("card").head(2).collect()
    yield "forget", cards["card"][1]
    yield ("verify",)


def _add_settings(text):
    with Path("hushlake.toml").open("a") as file:
        file.write(text)
