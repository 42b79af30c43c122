"""No edit of hushlake.toml is ignored. `EDITS` has a case for every key, so a new key needs one too."""

import json
import shutil
import tomllib
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import get_args

import polars as pl
import pytest
from pydantic import BaseModel

from hushlake import HushlakeError, Project
from hushlake.config.loading import Config
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.sources.config_reload import ConfigReloader
from tests.project.projects import (
    create_project,
    create_trained_project,
    edit_config,
    generate_payments,
    write_source_file,
)
from tests.project.test_live import ingest_as_json, wait_until

pytestmark = pytest.mark.slow
SECTIONS = ("pii", "tables", "features", "groups", "models", "search")
VISITS = """
[tables.visits]
source = "in"
person = "guest"
time = "at"
columns = { guest = {}, host = {}, at = {}, left = {}, day = {}, fee = {}, note = { action = "spans" } }

[features.daily]
sql = "daily.sql"

[groups.counts]
features = "daily"
id = "guest"
every = "1d"

[groups.rooms]
source = "rooms"
id = "room"
time = "at"
columns = { room = "text", at = "timestamp", left = "timestamp", day = "date", fee = "float", note = "text" }
"""
DAILY_SQL = """SELECT COUNT(*) OVER (PARTITION BY guest ORDER BY "at" RANGE INTERVAL '1' DAY PRECEDING) AS n
FROM visits"""
OLD_ROWS = (
    "g1,2024-01-01T10:00:00,2024-01-09T10:00:00,25/01/2024,1.5,café\n"
    "g2,2024-01-03T09:00:00,2024-01-04T09:00:00,26/01/2024,2.5,ok\n"
)
NEW_ROWS = (
    "g1,2024-01-05T10:00:00,2024-01-06T10:00:00,03/04/2024,1.250,thé\n"
    "g1,2024-01-04T10:00:00,2024-01-04T11:00:00,03/04/2024,1.250,ok\n"
)


@dataclass(frozen=True)
class Edit:
    value: object
    observer: str | None
    """The observation that a command must change. None if that needs a server or a workbook."""
    is_reloaded: bool = False
    """Whether a running job applies it. If not, the job must log the key."""


TABLE_EDITS = {
    "source": Edit("elsewhere", "load"),
    "format": Edit("jsonl", "load"),
    "separator": Edit(";", "load"),
    "encoding": Edit("cp1252", "load"),
    "header": Edit(False, "load"),
    "sheet": Edit("second", None),
    "decimal": Edit(",", "load"),
    "date_order": Edit("mdy", "load"),
    "timezone": Edit("Asia/Tokyo", "load"),
    "person": Edit("note", "load"),
    "subject": Edit("member", None),
    "time": Edit("left", "load"),
    "id": Edit("note", "load"),
    "retention": Edit("1d", "load"),
    "columns.fee.from": Edit("price", "load"),
    "columns.fee.expr": Edit("1 + 1", "load"),
    "columns.fee.type": Edit("text", "load"),
    "columns.day.format": Edit("mdy", "load"),
    "columns.note.pii": Edit("PERSON", "load"),
    "columns.note.action": Edit("redact", "load"),
    "files.export*.decimal": Edit(",", "load"),
    "files.export*.date_order": Edit("mdy", "load"),
    "kafka.key": Edit("guest", None),
    "kafka.decisions": Edit("scores", None),
    "kafka.flink": Edit("windows", None),
    "kafka.max_message_bytes": Edit(100, None),
    "kafka.client": Edit({"linger.ms": "1"}, None),
    "registry.url": Edit("env:REGISTRY_URL", None),
    "registry.username": Edit("reader", None),
    "registry.password": Edit("env:REGISTRY_PASSWORD", None),
    "registry.token": Edit("env:REGISTRY_TOKEN", None),
    "registry.ca_location": Edit("ca.pem", None),
}
# These need other settings, such as a database source or mode = "upsert". Alone, each is refused.
DEPENDENT_TABLE_EDITS = {
    "public": True,
    "mode": "upsert",
    "sequence": "left",
    "change_format": "debezium",
    "database.table": "stays",
    "database.schema": "hotel",
    "database.cursor": "left",
    "database.lookback": 5,
    "database.slot": "stays",
    "database.password_env": "HOTEL_PASSWORD",
}
REFUSED_EDITS = {
    "groups.rooms.columns.note.references": "visits.guest",
    **{f"tables.visits.{key}": value for key, value in DEPENDENT_TABLE_EDITS.items()},
    **{f"groups.rooms.{key}": value for key, value in DEPENDENT_TABLE_EDITS.items()},
}
EDITS = {
    **{f"tables.visits.{key}": config_edit for key, config_edit in TABLE_EDITS.items()},
    **{f"groups.rooms.{key}": config_edit for key, config_edit in TABLE_EDITS.items()},
    "tables.visits.id": Edit("fee", "load"),
    "tables.visits.lateness": Edit("9d", None, is_reloaded=True),
    "tables.visits.columns.fee.references": Edit("visits.guest", "load"),
    "groups.rooms.lateness": Edit("9d", None),
    "groups.rooms.description": Edit("Meeting rooms", "load"),
    "groups.rooms.ttl": Edit("1d", "load"),
    "groups.rooms.online": Edit(False, "load"),
    "groups.rooms.offline": Edit(False, "load"),
    "groups.rooms.as_written": Edit(True, "load"),
    "groups.rooms.joins": Edit("visits.guest", "load"),
    "groups.counts.features": Edit("weekly", "load"),
    "groups.counts.publish": Edit("batches", None),
    "groups.counts.every": Edit("12h", "load"),
    "features.daily.sql": Edit("weekly.sql", "load"),
    "pii.types": Edit(["EMAIL"], "load"),
    "pii.countries": Edit(["US"], "load"),
    "pii.sensitivity": Edit("high", "load"),
    "pii.allow": Edit(["ok"], "load"),
    "pii.custom": Edit([{"type": "DRINK", "words": ["thé"]}], "load"),
    "pii.ner": Edit("missing-model", "load"),
    "pii.actions": Edit({"EMAIL": "label"}, "load"),
    "search.url": Edit("http://127.0.0.1:1", None),
    "search.prefix": Edit("other", None),
    "search.tables": Edit(["visits"], None),
    "search.ca_file": Edit("ca.pem", None),
    "search.aws_region": Edit("eu-west-1", None),
    "search.patience": Edit(1, None),
    "models.fraud.features": Edit(["card", "limits"], "score"),
    "models.fraud.table": Edit("limits", "score"),
    "models.fraud.computed": Edit({"twice": "2 * amount"}, "score"),
    "models.fraud.label": Edit("disputed", "score"),
    "models.fraud.label_wait": Edit("3d", "score"),
    "models.fraud.inputs": Edit(["amount"], "score"),
    "models.fraud.optional_columns": Edit(["amount"], "score", is_reloaded=True),
    "models.fraud.threshold": Edit(1e-9, "score", is_reloaded=True),
    "models.fraud.monotone": Edit({"n_10m": 1}, "score"),
    "models.fraud.depth": Edit(2, "score"),
    "models.fraud.learning_rate": Edit(0.5, "score"),
    "models.fraud.rounds": Edit(4, "score"),
    "models.fraud.test_share": Edit(0.3, "score"),
}
PAYMENT_EVENTS = generate_payments(1300)[:1250]
LIMITS = '[groups.limits]\nid = "card"\ntime = "at"\ncolumns = { cap = "float" }\n'


def find_section_class(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(find_section_class, get_args(annotation))), None)


def list_keys(section, prefix=""):
    for name, field in section.model_fields.items():
        key, inner = prefix + (field.serialization_alias or name), find_section_class(field.annotation)
        if inner is None or field.default == ():  # A list of tables is edited as one value.
            yield key
        else:
            yield from list_keys(inner, f"{key}.*." if field.default == {} else f"{key}.")


def format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {format_toml(item)}' for key, item in value.items()) + "}"
    return f"[{', '.join(map(format_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def set_key(directory, key, value):
    path, (*parents, name) = directory / "hushlake.toml", key.split(".")
    section = document = tomllib.loads(path.read_text())
    for parent in parents:
        if isinstance(section.get(parent), str):  # A group's column may be a bare type.
            section[parent] = {"type": section[parent]}
        section = section.setdefault(parent, {})
    section[name] = value
    path.write_text("".join(f"{key} = {format_toml(item)}\n" for key, item in document.items()))


def write_visits(directory, name, rows):
    write_source_file(directory, name, "guest,at,left,day,fee,note\n" + rows)
    (directory / "rooms" / name).write_text("room,at,left,day,fee,note\n" + rows)


def create_load_project(directory):
    (directory / "rooms").mkdir()
    (directory / "daily.sql").write_text(DAILY_SQL)
    (directory / "weekly.sql").write_text(DAILY_SQL.replace("'1'", "'7'"))
    project = create_project(directory, VISITS)
    write_visits(directory, "1.csv", OLD_ROWS)
    project.run()
    write_visits(directory, "export.csv", NEW_ROWS)


def create_score_project(directory):
    create_trained_project(directory, PAYMENT_EVENTS[:1200], extra_settings=LIMITS)
    write_source_file(directory, "new.csv", PAYMENT_EVENTS[1200:].with_columns(pl.col("amount").shift()))


def observe_load(project):
    project.run()
    labels = pl.DataFrame({"room": ["g1"], "at": [datetime(2024, 1, 8)]})
    with project.groups() as groups:
        return [
            project.scan("visits").collect().rows(),
            project.rejected("visits").height,
            groups.get("rooms", "g1"),
            groups.describe("rooms"),
            groups.training_set(labels, ["rooms:fee"]).rows(),
            groups.history("counts").drop("_written_at").collect().rows(),
        ]


def observe_score(project):
    project.run()
    decisions = project.decisions("fraud").drop("event").collect()
    return [decisions.rows(), project.status()["models"]["fraud"]["problems"]]


OBSERVERS = {"load": (create_load_project, observe_load), "score": (create_score_project, observe_score)}


@pytest.fixture(scope="module")
def baselines(tmp_path_factory):
    """By observer: a project with unloaded files, and what is observed without an edit."""
    results = {}
    for name, (create, observe) in OBSERVERS.items():
        create(template := tmp_path_factory.mktemp(name))
        first, second = (
            observe(Project.open(shutil.copytree(template, tmp_path_factory.mktemp("copy") / name)))
            for _ in range(2)
        )
        assert first == second
        results[name] = template, first
    return results


def test_every_key_has_a_case():
    def generalize(key):
        parts = key.split(".")
        is_name = [index == 1 and parts[0] not in ("pii", "search") for index in range(len(parts))]
        return ".".join(
            "*" if is_name[i] or parts[i - 1] in ("columns", "files") else part
            for i, part in enumerate(parts)
        )

    expected = {key for key in list_keys(Config) if key.startswith(SECTIONS)}
    assert set(map(generalize, EDITS | REFUSED_EDITS)) == expected


@pytest.mark.parametrize("key", REFUSED_EDITS)
def test_setting_without_its_prerequisite_is_refused_by_name(key, baselines, tmp_path):
    directory = shutil.copytree(baselines["load"][0], tmp_path / "project")
    set_key(directory, key, REFUSED_EDITS[key])
    with pytest.raises(HushlakeError, match=key.split(".")[2]):
        Project.open(directory)


@pytest.mark.parametrize("key", [key for key, config_edit in EDITS.items() if config_edit.observer])
def test_command_applies_or_refuses_the_edit(key, baselines, tmp_path):
    template, baseline = baselines[EDITS[key].observer]
    directory = shutil.copytree(template, tmp_path / "project")
    set_key(directory, key, EDITS[key].value)
    try:
        observed = OBSERVERS[EDITS[key].observer][1](Project.open(directory))
    except HushlakeError as error:
        observed = str(error)
    assert observed != baseline
    if key.startswith("models") and not key.endswith(("threshold", "optional_columns", "table")):
        assert key in str(observed)


@pytest.mark.parametrize("key", EDITS)
def test_running_job_applies_or_reports_edit(key, baselines, tmp_path, caplog):
    is_model_key = key.startswith("models")
    shutil.copytree(baselines["score" if is_model_key else "load"][0], tmp_path, dirs_exist_ok=True)
    set_key(tmp_path, "search.url", "http://127.0.0.1:2")  # Nothing connects to it.
    project = Project.open(tmp_path)
    initial, reloader = project.config, ConfigReloader(project)
    reloader.reload()
    set_key(tmp_path, key, EDITS[key].value)
    reloader.reload()
    if EDITS[key].is_reloaded:
        assert project.config == Project.open(tmp_path).config != initial and not reloader.unapplied
    else:
        assert project.config == initial
        if key == "models.fraud.table":
            assert "model 'fraud' must all read FROM one table" in caplog.text
        else:  # An added entry of `files` is logged without its nested key.
            assert key.partition(".export")[0] in caplog.text
        assert bool(reloader.unapplied) == (not is_model_key or key == "models.fraud.label")


def test_reloader_keeps_config_on_invalid_file_and_reports_edited_sql(tmp_path):
    (tmp_path / "daily.sql").write_text(DAILY_SQL)
    reloader = ConfigReloader(create_project(tmp_path, VISITS))
    reloader.reload()
    valid = (tmp_path / "hushlake.toml").read_text()
    for text, expected in ((valid + "[", ["hushlake.toml"]), (valid, [])):
        (tmp_path / "hushlake.toml").write_text(text)
        reloader.reload()
        assert reloader.unapplied == expected
    (tmp_path / "daily.sql").write_text(DAILY_SQL.replace("'1'", "'2'"))
    reloader.reload()
    assert reloader.unapplied == ["features.daily.sql"]


def test_running_job_follows_a_longer_retention_and_a_lower_budget(tmp_path):
    project = create_project(tmp_path, '[tables.logins]\ntime = "at"\nretention = "10d"\n')
    edit_config(tmp_path, '"10d"', '"30d"')
    edit_config(tmp_path, "epsilon = 3", "epsilon = 1")
    with StreamingIngestor(project, "logins", "test", interval_seconds=0.02) as live:
        live.open("feed")
        live.get_pipeline()
        ConfigReloader(project).reload()
        wait_until(lambda: live.get_pipeline().plan.config.retention == timedelta(days=30))
    assert project.config.budget.epsilon == 1


def test_edited_threshold_decides_the_next_live_event(baselines, tmp_path):
    project = Project.open(shutil.copytree(baselines["score"][0], tmp_path / "project"))
    with StreamingIngestor(project, "payments", "test") as live:
        before = ingest_as_json(live, PAYMENT_EVENTS[1200:1225], live.open("feed") or 0).decisions["fraud"]
        set_key(project.directory, "models.fraud.threshold", 1e-9)
        ConfigReloader(project).reload()
        after = ingest_as_json(live, PAYMENT_EVENTS[1225:], 25).decisions["fraud"]
    assert after["_flagged"].all() and not before["_flagged"].all()
