"""Helpers that create and edit small test projects."""

import os
from pathlib import Path

import polars as pl

from hushlake import Project

CONFIG_HEADER = 'version = 1\nkey = "file:key"\nbudget = { epsilon = 3, delta = 1e-5 }\n'
PAYMENTS = """
[tables.payments]
source = "in"
person = "card"
time = "paid_at"
{id}

[tables.payments.columns]
payment_id = {{ type = "text", action = "spans" }}
card = {{ type = "text", pii = "CARD", action = "pseudonym" }}
paid_at = {{ type = "timestamp", action = "spans" }}
amount = {{ type = "float", action = "spans" }}
fraud_label = {{ type = "int", action = "spans" }}
"""
MODEL = """
[features.card]
sql = "card.sql"

[models.fraud]
features = ["card"]
label = "fraud_label"
rounds = 10
"""
SQL = """
SELECT amount, COUNT(*) OVER w10m AS n_10m, AVG(amount) OVER w1w AS avg_1w
FROM payments
WINDOW w10m AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '10' MINUTE PRECEDING),
       w1w AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '7' DAY PRECEDING)
"""


def create_project(directory, settings, files=None):
    """Create a project with the source directory `in`. `files` maps file names to text or DataFrames."""
    (directory / "in").mkdir(parents=True, exist_ok=True)
    (directory / "key").write_text("a key that only tests use")
    (directory / "hushlake.toml").write_text(CONFIG_HEADER + settings)
    for name, content in (files or {}).items():
        write_source_file(directory, name, content)
    return Project.open(directory)


def write_source_file(directory, name, content, mode="w"):
    path = Path(directory, "in", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode, newline="") as file:
        file.write(content if isinstance(content, str) else content.write_csv())
    return path


def edit_config(directory, old, new):
    """Replace `old` with `new` in hushlake.toml, and return the reopened project."""
    path = directory / "hushlake.toml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return Project.open(directory)


def generate_payments(row_count=6000, seed=0):
    from hushlake import synthetic

    events = synthetic.payments(row_count, cards=60, days=30, seed=seed, fraud_share=0.05)
    return events.drop("chain_position").with_columns(pl.col("payment_id").cast(pl.String))


def create_trained_project(directory, history, with_id=True, extra_settings=""):
    """Create a payments project, load `history`, and train the model `fraud`."""
    settings = PAYMENTS.format(id='id = "payment_id"' if with_id else "") + MODEL + extra_settings
    directory.mkdir(exist_ok=True)
    (directory / "card.sql").write_text(SQL)
    project = create_project(directory, settings, {"history.csv": history})
    project.run()
    project.train("fraud")
    return project


def dump_directory(directory):
    """Return the file names, file contents and decoded Parquet cells under `directory` as one string."""
    contents = []
    for path in Path(directory).rglob("*"):
        contents.append(os.fsencode(path.relative_to(directory)))
        if path.is_file():
            contents.append(path.read_bytes())
            if contents[-1].startswith(b"PAR1"):
                contents.append(repr(pl.read_parquet(contents[-1]).rows()).encode())
    return b"\n".join(contents).decode(errors="replace")
