"""`init`: start a project, or add a table to one, from what a crawl of its source finds."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import tomlkit

from hushlake.catalog.subjects import is_generic_name
from hushlake.catalog.table_plan import TablePlan
from hushlake.config import loading
from hushlake.config.database import DatabaseUrl
from hushlake.config.references import Tables
from hushlake.config.stream import KinesisStream, RegistryConfig, Topic, validate_registry_url
from hushlake.config.tables import ColumnConfig, TableConfig
from hushlake.errors import HushlakeError
from hushlake.sources.change_detection import detect_change_format
from hushlake.sources.crawler import TableProposal, crawl, read_sample
from hushlake.sources.database.sample import propose_database_tables
from hushlake.sources.files.discovery import build_glob, group_files
from hushlake.sources.files.key_inference import infer_keys
from hushlake.sources.files.reader import list_source_files
from hushlake.sources.related_tables import SampledTable, propose_related_tables
from hushlake.tables import ReadOptions, read_text
from hushlake.workspace import keys
from hushlake.workspace.workspace import Workspace

_INITIAL_CONFIG = """\
version = 1
lake = "lake"                # or s3://bucket/prefix
key = "file:.hushlake/key"   # or env:NAME. Back it up: without it, no new row can match the stored ones.
budget = { epsilon = 3, delta = 1e-5 }   # for all private statistics, for the life of the lake
"""
_IGNORED = (".hushlake/", "lake/")


@dataclass(frozen=True)
class InitReport:
    tables: dict[str, TableProposal]
    new_key: Path | None


def init(
    directory: Path,
    source: str,
    *,
    name: str | None = None,
    person: str | None = None,
    time: str | None = None,
    id: str | None = None,
    reading: ReadOptions | None = None,
    registry: str | None = None,
    tables: Sequence[str] = (),
    replicate: bool = False,
) -> InitReport:
    """`source` is relative to the working directory. Nothing is written unless the crawl succeeds."""
    directory = directory.resolve()
    path = directory / loading.FILE
    text = read_text(path) if path.exists() else _INITIAL_CONFIG
    before = loading.parse(text)
    options = {key: value for key, value in asdict(reading or ReadOptions()).items() if value is not None}
    if source.startswith("kafka://"):
        Topic.from_url(source)
    elif source.startswith("kinesis://"):
        name = name or _derive_table_name(KinesisStream.from_url(source).name)
    elif registry:
        raise HushlakeError("--registry applies only to a kafka:// or kinesis:// source.")
    if registry:
        validate_registry_url(registry)
        options["registry"] = RegistryConfig(url=registry)
    if url := DatabaseUrl.parse(source):
        source = str(url)  # Without its password.
        if name or time or id:
            raise HushlakeError(
                "A database gives several tables. Set their names, `time` and `id` in hushlake.toml."
            )
    elif tables or replicate:
        raise HushlakeError("--table and --replicate need a postgresql://, mysql:// or sqlite:/// source.")
    elif re.match(r"[\w+:]+://[^/@]*:.*@", source):
        raise HushlakeError("A URL with a password must start with postgresql:// or mysql://.")
    declared = TableConfig(
        source=_to_relative_source(source, directory), person=person, time=time, id=id, **options
    )
    table = name or _derive_table_name(source)
    workspace = Workspace(directory, before.copy_with(tables=before.tables | {table: declared}))
    declared = detect_change_format(declared, list_source_files(workspace, table))
    workspace = Workspace(directory, before.copy_with(tables=before.tables | {table: declared}))
    if url:
        proposals = propose_database_tables(
            url, directory, before, declared, selection=tables, replicate=replicate
        )
    elif not (name or time or id or declared.change_format) and (
        sampled := _sample_directory(workspace, table)
    ):
        proposals = propose_related_tables(sampled, before.pii, person)
    else:
        _validate_new_names(text, [table])
        proposals = {table: _reference_known_people(_crawl_table(workspace, table), before.tables)}
    _validate_new_names(text, proposals)
    text += "".join(map(_render_table_section, proposals, proposals.values(), strict=True))
    loading.parse(text)

    new_key = None
    directory.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        if workspace.open_table("_keys").state:
            raise HushlakeError(
                f"{workspace.lake} is another project's lake. Restore its {loading.FILE}, or start elsewhere."
            )
        if not (key := directory / before.key.removeprefix("file:")).exists():
            keys.create_owner_key(new_key := key)
        _update_gitignore(directory / ".gitignore")
    temporary_path = path.with_name(f".{loading.FILE}.new")
    temporary_path.write_text(text, encoding="utf-8")
    temporary_path.replace(path)
    return InitReport(proposals, new_key)


def _validate_new_names(text: str, names: Iterable[str]) -> None:
    known = loading.parse(text).tables
    for name in names:
        if name in known:
            raise HushlakeError(
                f"{loading.FILE} already has a table {name!r}. Edit it there, or give another --name."
            )
        loading.parse(f"{text}\n[tables.{tomlkit.key(name).as_string()}]")


def _crawl_table(workspace: Workspace, name: str) -> TableProposal:
    declared = workspace.config.tables[name]
    if declared.topic:
        from hushlake.sources.kafka.sample import crawl_topic

        return crawl_topic(workspace, name)
    if declared.kinesis_stream:
        from hushlake.sources.kinesis.sample import crawl_stream

        return crawl_stream(workspace, name)
    return crawl(name, declared, workspace.config.pii, list_source_files(workspace, name))


def _sample_directory(workspace: Workspace, table: str) -> list[SampledTable]:
    """Return the tables of a directory of unlike files, or none if the source holds one table."""
    config = workspace.config.tables[table].copy_with(person=None)
    files = list_source_files(workspace, table)
    root = workspace.resolve_path(str(config.source)).rstrip("/")
    if not all(file.uri.startswith(f"{root}/") for file in files):
        return []
    plan = TablePlan.from_config(table, config, workspace.config.pii, {}, {})
    groups = group_files(files, plan)
    tables: dict[str, SampledTable] = {}
    for group in groups if len(groups) > 1 else ():
        (name,) = TablePlan.allocate_names([_derive_table_name(group.name)], tables)
        source = f"{str(config.source).rstrip('/')}/{build_glob(group, files)}"
        tables[name] = SampledTable(name, config.copy_with(source=source), read_sample(plan, group.files))
    return infer_keys(list(tables.values()))


def _reference_known_people(proposal: TableProposal, tables: Tables) -> TableProposal:
    """A plain pseudonym would not join a person column of the same name whose pseudonyms have a domain."""
    columns = dict(proposal.config.columns)
    for table, config in tables.items():
        person = config.person or ""
        action = config.columns.get(person, ColumnConfig()).action or ""
        if person in columns and action.startswith("pseudonym:") and not is_generic_name(person):
            columns[person] = ColumnConfig(source=columns[person].source, references=f"{table}.{person}")
    return replace(proposal, config=proposal.config.copy_with(columns=columns))


def _derive_table_name(source: str) -> str:
    parts = [part for part in PurePosixPath(source.split("://")[-1]).parts if not re.search(r"[*?\[]", part)]
    stem = (parts[-1] if parts else "").partition(".")[0]
    name = re.sub("[^a-z0-9]+", "_", stem.lower()).lstrip("_0123456789").rstrip("_")[:63]
    return name or "events"


def _to_relative_source(source: str, directory: Path) -> str:
    """A source near the project is named from there, so that the two can move together."""
    if "://" in source:
        return source
    path = Path(os.path.normpath(Path(source).expanduser().absolute()))
    if Path(source).is_absolute() and not path.is_relative_to(directory):
        return str(path)
    return os.path.relpath(path, directory)


def _render_table_section(name: str, proposal: TableProposal) -> str:
    """Written line by line: tomlkit's time grows with the square of a table's entries."""
    heading = f"tables.{tomlkit.key(name).as_string()}"
    lines = ["", f"[{heading}]"]
    table_settings = proposal.config.model_dump(
        exclude={
            "columns",
            "files",
            "lateness",
            "kafka",
            "public",
            *(() if proposal.config.is_upsert else ("mode",)),
        },
        exclude_none=True,
        by_alias=True,
    )
    for key, value in sorted(
        table_settings.items(), key=lambda item: item[0] in ReadOptions.__dataclass_fields__
    ):
        lines.append(
            _render_setting(
                key, value, f"a guess: {proposal.guessed[key]}" if key in proposal.guessed else ""
            )
        )
    if proposal.config.registry.url:
        lines.append(f"registry.url = {tomlkit.item(proposal.config.registry.url).as_string()}")
    if proposal.is_about_nobody:
        lines.append("# public = true   # if no row is about a person, private statistics may join it")
    if not (proposal.config.id_columns or proposal.config.database):
        lines.append('# id = "COLUMN"   # if one names each event, a repeated event is stored once')
    lines += ["", f"[{heading}.columns]"]
    lines.append('# "spans" masks any PII inside a cell; "redact" and "pseudonym" replace the cell.')
    for column, settings in proposal.config.columns.items():
        inline = settings.model_dump(by_alias=True, exclude_none=True)
        noteworthy = settings.pii is not None or settings.type is None
        lines.append(_render_setting(column, inline, proposal.reasons[column] if noteworthy else ""))
    return "\n".join([*lines, ""])


def _render_setting(key: str, value: Any, note: str) -> str:
    if isinstance(value, dict):
        (inline := tomlkit.inline_table()).update(value)
        value = inline
    setting = f"{tomlkit.key(key).as_string()} = {tomlkit.item(value).as_string()}"
    return f"{setting}   # {' '.join(note.split())}" if note else setting


def _update_gitignore(path: Path) -> None:
    present = path.read_bytes() if path.exists() else b""
    missing = [line for line in _IGNORED if line.encode() not in present.splitlines()]
    with path.open("a", encoding="utf-8") as file:
        file.write(
            ("\n" if present and not present.endswith(b"\n") else "")
            + "".join(f"{line}\n" for line in missing)
        )
