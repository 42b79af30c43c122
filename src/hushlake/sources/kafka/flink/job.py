"""`flink`: the SQL script of a job that adds window features to a topic's events."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta

import polars as pl

from hushlake.catalog.model_registry import ModelRegistry
from hushlake.catalog.model_spec import ModelSpec
from hushlake.catalog.plan_builder import load_plan
from hushlake.catalog.table_state import get_table_state
from hushlake.errors import HushlakeError
from hushlake.features.flink import (
    ROWTIME,
    FlinkTranslation,
    FlinkWindowCall,
    build_window_views,
    format_interval,
)
from hushlake.sources.kafka.flink.columns import (
    MICROS,
    TYPES,
    build_epoch_seconds_sql,
    build_event_time_sql,
    list_fault_conditions,
    read,
)
from hushlake.sources.kafka.flink.results import FORMAT
from hushlake.workspace.feature_sets import load_feature_set
from hushlake.workspace.workspace import Workspace

DEFAULT_CHECKPOINT_DIRECTORY = "file:///tmp/hushlake-flink-checkpoints"
_MAX_MESSAGE_LENGTH = 65_536  # An escaped character takes up to 12 bytes.
_MAX_KEY_LENGTH = 16_384


def build_flink_job(
    workspace: Workspace,
    sets: Sequence[str],
    wait: timedelta,
    properties: Mapping[str, str] | None = None,
    checkpoint_directory: str | None = None,
) -> str:
    """`wait` is how long an event is held for earlier ones. `properties` go to Flink's Kafka clients.

    `checkpoint_directory` is a URI that overrides the cluster's `execution.checkpointing.dir`.
    """
    table, *others = {load_feature_set(workspace, name).table for name in sets}
    if others:
        raise HushlakeError("The feature sets of one Flink job must all read FROM one table.")
    config, stored = workspace.get_table_config(table), workspace.open_loaded_table(table)
    if config.topic is None or config.kafka.flink in (None, config.topic.name):
        raise HushlakeError(
            f'Table {table!r} needs a kafka:// source, and in [tables.{table}.kafka] flink = "TOPIC": '
            "another topic, for the job to write."
        )
    if config.id is None:
        raise HushlakeError(f"Flink repeats events after a failure. Set the `id` of table {table!r}.")
    plan, calls = (
        load_plan(workspace, table, get_table_state(stored)),
        _list_window_calls(workspace, sets, stored.schema),
    )
    used = dict.fromkeys(
        [*plan.event_key, *(name for call in calls for name in (*call.keys, *call.input_columns))]
    )
    names = {name: f"c{number}" for number, name in enumerate(used)}
    columns = {names[name]: read(plan, name, calls) for name in used}
    views, ties = build_window_views(calls, "once", names)
    types = {
        call.field: TYPES["float" if call.dtype.is_float() else "bool" if call.dtype == pl.Boolean else "int"]
        for call in calls
    }
    row = f"ROW<{', '.join(f'{field} {kind}' for field, kind in types.items())}>"
    common = {"connector": "kafka", "properties.bootstrap.servers": config.topic.brokers}
    common |= {"key.format": "raw", "key.fields": "message_key", "value.fields-include": "EXCEPT_KEY"}
    common |= {f"properties.{name}": value for name, value in (properties or {}).items()}
    source = {
        "topic": config.topic.name,
        "properties.group.id": f"hushlake-flink-{table}",
        "properties.isolation.level": "read_committed",
        "scan.startup.mode": "earliest-offset",
        "scan.watermark.idle-timeout": "1 min",
        "value.format": "raw",
    }
    sink = {
        "topic": str(config.kafka.flink),
        "value.format": "json",
        "sink.delivery-guarantee": "at-least-once",
    }
    faults = [
        *list_fault_conditions(plan, used),
        *filter(None, (column_sql.unreadable for column_sql in columns.values())),
    ]
    unreadable = "\n      OR ".join(f"({fault})" for fault in faults)
    key = [names[name] for name in plan.event_key]
    ahead = f"({build_epoch_seconds_sql('sent_at')} + 3600) * 1000"
    values = "".join(f"{column_sql.value} AS {name},\n  " for name, column_sql in columns.items())
    chain = "\n\n".join(f"CREATE TEMPORARY VIEW {name} AS\n{sql};" for name, sql in views.items())
    doubts = [f"{tie} > 1" for tie in ties]
    doubts += [
        f"REGEXP({name}, '[^ -~]') IS TRUE" for name, column_sql in columns.items() if column_sql.respelt
    ]
    return f"""\
-- Written by `hushlake flink`. Both topics hold raw values.
SET 'pipeline.name' = 'hushlake-{table}';
SET 'table.local-time-zone' = 'UTC';
SET 'execution.checkpointing.interval' = '1 min';
{_build_checkpoint_setting(checkpoint_directory)};

-- An event without a time, or dated over an hour after it was sent, gets time 0 and moves no watermark.
CREATE TEMPORARY TABLE events (
  message_key BYTES,
  message STRING,
  sent_at TIMESTAMP_LTZ(3) METADATA FROM 'timestamp' VIRTUAL,
  part INT METADATA FROM 'partition' VIRTUAL,
  place BIGINT METADATA FROM 'offset' VIRTUAL,
  {ROWTIME} AS TO_TIMESTAMP_LTZ(GREATEST(0, COALESCE(NULLIF(LEAST(
    {build_event_time_sql(plan)},
    {ahead}), {ahead}), 0)), 3),
  WATERMARK FOR {ROWTIME} AS {ROWTIME} - {format_interval(wait // timedelta(milliseconds=1) + 1)}
) WITH ({_render_options(common | source)});

CREATE TEMPORARY TABLE features (
  message_key BYTES, hushlake INT, message STRING, micros BIGINT, fault STRING, inexact BOOLEAN,
  results {row}, source_partition INT, source_offset BIGINT
) WITH ({_render_options(common | sink)});

CREATE TEMPORARY VIEW typed AS
-- A message that JSON escaping could grow past Kafka's 1 MB limit, or that is not valid UTF-8, is forwarded
-- by position only. `stream` reads it from the source topic.
SELECT CASE WHEN CHAR_LENGTH(CAST(message_key AS STRING)) <= {_MAX_KEY_LENGTH}
    THEN message_key END AS message_key,
  CASE WHEN CHAR_LENGTH(message) <= {_MAX_MESSAGE_LENGTH} AND NOT REGEXP(message, U&'\\FFFD')
    THEN message END AS forwarded,
  MD5(message) AS digest, {ROWTIME}, part, place,
  {MICROS} AS micros,
  {values}CASE
    WHEN {ROWTIME} = TO_TIMESTAMP_LTZ(0, 3) THEN 'time'
    WHEN {unreadable} THEN 'value'
    WHEN {ROWTIME} <= CURRENT_WATERMARK({ROWTIME}) THEN 'late'
  END AS fault
FROM events;

CREATE TEMPORARY VIEW numbered AS
SELECT *, COUNT(*) OVER w AS coming, FIRST_VALUE(digest) OVER w AS first_digest
FROM (
  SELECT *,
    CASE WHEN {key[-1]} IS NULL THEN CAST(part AS STRING) || ':' || CAST(place AS STRING) END AS lone
  FROM typed WHERE fault IS NULL)
WINDOW w AS (PARTITION BY {", ".join(key)}, lone ORDER BY {ROWTIME} ROWS UNBOUNDED PRECEDING);

CREATE TEMPORARY VIEW once AS
SELECT message_key, forwarded, part, place, {ROWTIME}, micros, {", ".join(columns)}
FROM numbered WHERE coming = 1;

{chain}

-- Flink's windows would drop a late event in silence. It goes round them, with its fault.
INSERT INTO features
SELECT message_key, {FORMAT}, forwarded, micros, CAST(NULL AS STRING), {" OR ".join(doubts)},
  CAST(ROW({", ".join(types)}) AS {row}), part, place
FROM {list(views)[-1]}
UNION ALL
SELECT message_key, {FORMAT}, forwarded, micros, CAST(fault AS STRING), FALSE,
  CAST(NULL AS {row}), part, place
FROM typed WHERE fault IS NOT NULL
-- Only an exact copy is dropped. Another event with a known id may fix one that `stream` rejected.
UNION ALL
SELECT message_key, {FORMAT}, forwarded, micros, CAST('id' AS STRING), FALSE,
  CAST(NULL AS {row}), part, place
FROM numbered WHERE first_digest <> digest;
"""


def _list_window_calls(workspace: Workspace, sets: Sequence[str], schema: pl.Schema) -> list[FlinkWindowCall]:
    """Those of the sets as declared, and as the live models were trained on them."""
    feature_sets = [load_feature_set(workspace, name) for name in sets]
    for model in workspace.config.models:
        live = ModelRegistry(workspace, model).get_live_version()
        for spec in (ModelSpec.from_config(workspace, model), *([live.spec] if live else [])):
            feature_sets = [
                feature_set for name, feature_set in spec.feature_sets.items() if name in sets
            ] + feature_sets
    return list(
        {
            call.field: call
            for feature_set in feature_sets
            for call in FlinkTranslation(feature_set, schema).calls
        }.values()
    )


def _build_checkpoint_setting(directory: str | None) -> str:
    """Without a directory Flink keeps checkpoints in memory, and fails once the state passes 5 MB."""
    if directory is None:
        return (
            "-- Under this older name, the default yields to a configured execution.checkpointing.dir.\n"
            f"SET 'state.backend.fs.checkpointdir' = {_quote(DEFAULT_CHECKPOINT_DIRECTORY)}"
        )
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^\s;]+", directory):
        raise HushlakeError(
            "Write the checkpoint directory as a URI, such as s3://bucket/path or file:///path."
        )
    return f"SET 'execution.checkpointing.dir' = {_quote(directory)}"


def _quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _render_options(options: Mapping[str, str]) -> str:
    quoted = (" = ".join(map(_quote, pair)) for pair in options.items())
    return "\n  " + ",\n  ".join(quoted) + "\n"
