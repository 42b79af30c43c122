"""Create a table's Delta log, find its damaged file, and rebuild it from the table's state file."""

import json
import time

from deltalake import CommitProperties, DeltaTable, Schema, Transaction

from hushlake.lake.data_files import DataFile, create_add_action, is_readable_parquet
from hushlake.lake.directory import DamagedFileError, Directory
from hushlake.lake.state_files import RANDOM_BITS, list_state_ids, read_state_file
from hushlake.tables.s3 import get_storage_options

APP_ID = "hushlake"
LOG_DIRECTORY = "_delta_log"
_PROPERTIES = {
    "delta.logRetentionDuration": "interval 1 days",
    "delta.checkpointInterval": "20",  # Opening a table reads every commit since the last checkpoint.
    "delta.deletedFileRetentionDuration": "interval 2 hours",  # A checkpoint lists these files.
}


def create_log(uri: str, schema: Schema) -> DeltaTable:
    return DeltaTable.create(
        uri, schema, mode="ignore", storage_options=get_storage_options(uri), configuration=_PROPERTIES
    )


def find_log_damage(directory: Directory) -> DamagedFileError | None:
    """Explain why the Delta library cannot read a log. Return None if the cause is not in its files."""
    names = sorted(entry.base_name for entry in directory.list(LOG_DIRECTORY))
    checkpoints = [name for name in names if name.endswith(".checkpoint.parquet")]
    start = int(checkpoints[-1][:20]) if checkpoints else 0
    versions = [int(name[:20]) for name in names if name[:20].isdecimal() and name[20:] == ".json"]
    required = [f"{version:020}.json" for version in range(start, max(versions, default=-1) + 1)]
    if "_last_checkpoint" in names:
        content = directory.read(f"{LOG_DIRECTORY}/_last_checkpoint")
        if not _is_json_lines(content):
            return DamagedFileError(f"{directory.uri}/{LOG_DIRECTORY}/_last_checkpoint", "is damaged")
        required.insert(0, f"{json.loads(content)['version']:020}.checkpoint.parquet")
    for name in (*checkpoints[-1:], *required):
        if name not in names:
            return DamagedFileError(f"{directory.uri}/{LOG_DIRECTORY}/{name}", "is missing")
        is_valid = _is_json_lines if name.endswith(".json") else is_readable_parquet
        if not is_valid(directory.read(f"{LOG_DIRECTORY}/{name}")):
            return DamagedFileError(f"{directory.uri}/{LOG_DIRECTORY}/{name}", "is damaged")
    return None


def rebuild_log(directory: Directory) -> bool:
    """Replace the log with one commit of the newest state file. Return False if that file is unusable.

    The caller keeps writers out. After a kill the table is still reported as damaged, and this can run again.
    """
    state_ids = list_state_ids(directory)
    # Two files with the newest serial number are from racing writers, and only the log knew the winner.
    if sum(state_id >> RANDOM_BITS == state_ids[-1] >> RANDOM_BITS for state_id in state_ids) != 1:
        return False
    try:
        content = read_state_file(directory, state_ids[-1])
    except DamagedFileError:
        return False
    if "data_files" not in content:  # Version 0.1.0 wrote it.
        return False
    schema, now = Schema.from_json(content["schema"]), int(time.time() * 1000)
    directory.delete_directory(LOG_DIRECTORY)
    create_log(directory.uri, schema).create_write_transaction(
        [create_add_action(DataFile(*entry), now, True) for entry in content["data_files"]],
        "overwrite",
        schema,
        commit_properties=CommitProperties(app_transactions=[Transaction(APP_ID, state_ids[-1])]),
    )
    for entry in directory.list(LOG_DIRECTORY):
        directory.sync(f"{LOG_DIRECTORY}/{entry.base_name}")
    return True


def _is_json_lines(content: bytes) -> bool:
    try:
        return bool([json.loads(line) for line in content.splitlines()])
    except ValueError:
        return False
