"""The JSON file that a commit names. It also lists the data files, so that a lost log can be rebuilt."""

import json
from collections.abc import Sequence
from typing import Any

from deltalake import Schema

from hushlake.lake.data_files import DataFile
from hushlake.lake.directory import DamagedFileError, Directory
from hushlake.lake.formats import validate_format_version

FORMAT = 2
REQUIRED_FORMAT_KEY = "required_format"
"""The key of a state whose table a reader of format 1 would misread."""
STATE_DIRECTORY = "_hushlake"
RANDOM_BITS = 24
"""A state id is a serial number followed by this many random bits."""


def get_state_path(state_id: int) -> str:
    return f"{STATE_DIRECTORY}/{state_id}.json"


def list_state_ids(directory: Directory) -> list[int]:
    stems = (entry.base_name.removesuffix(".json") for entry in directory.list(STATE_DIRECTORY))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def write_state_file(
    directory: Directory, state_id: int, state: dict[str, Any], files: Sequence[DataFile], schema: Schema
) -> None:
    entries = [list(vars(file).values()) for file in files]
    version = state.get(REQUIRED_FORMAT_KEY, 1)
    content = {"format": version, "state": state, "data_files": entries, "schema": schema.to_json()}
    directory.write(get_state_path(state_id), json.dumps(content).encode())


def read_state_file(directory: Directory, state_id: int) -> dict[str, Any]:
    path = get_state_path(state_id)
    try:
        content: dict[str, Any] = json.loads(directory.read(path))
        validate_format_version(directory.uri, content["format"], FORMAT)
        content["state"] = dict(content["state"])
    except ValueError, KeyError, TypeError:
        raise DamagedFileError(f"{directory.uri}/{path}", "is damaged") from None
    return content
