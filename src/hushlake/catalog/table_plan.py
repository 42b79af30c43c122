"""The type and mask action of each column of a table: the owner's settings over the inferred,
stored values.
"""

import hmac
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Any, Self

import polars as pl

from hushlake import pii
from hushlake.catalog.table_state import TableState
from hushlake.config.masking import PiiConfig
from hushlake.config.tables import CHANGE_COLUMNS, HIDDEN, ColumnConfig, FileFormat, TableConfig
from hushlake.errors import HushlakeError
from hushlake.pii import Rule
from hushlake.tables import ColumnType, SourceFile

READABLE_ACTIONS = ("spans", "keep", "detect")
"""Actions that leave at least the harmless values of a column as they are."""
_OPTIONAL_FIELDS = ("overflow_of", "suspected_pii", "key_name")
_LETTERS = b"bcdfghjklmnpqrst" * 16  # Neither digits nor words, which could be taken for PII again.


@dataclass(frozen=True)
class ColumnPlan:
    """The resolved source, type and mask action of a column. Its field names are stored in the
    table state.
    """

    source: str | None
    expr: str | None
    type: str
    format: str | None
    pii: str | None
    action: str
    whole: bool = False
    """The column identifies or groups, so a cell with PII inside is pseudonymised, not partly masked."""
    timezone: str | None = None
    holds: str | None = None
    """For `spans`: what the column holds that only looks personal, such as "things"."""
    overflow_of: str | None = None
    """In an overflow column: the source column whose values it stores where they do not fit their type."""
    suspected_pii: str | None = None
    """For `spans`: a PII type seen in too few values to redact the column. Similar cells are redacted."""
    key_name: str | None = None
    """For `spans` in a key that tables share: the name under which its columns are searched for PII."""

    @property
    def origin(self) -> tuple[str | None, str | None]:
        return self.source, self.expr

    @property
    def rule(self) -> Rule:
        return Rule(f"spans:{self.holds}" if self.holds else self.action, self.pii)

    @property
    def action_name(self) -> str:
        return self.rule.name


@dataclass(frozen=True)
class TablePlan:
    table: str
    config: TableConfig
    pii_config: PiiConfig
    roles: Mapping[str, str]
    """The columns that identify or group, each with the reason."""
    columns: Mapping[str, ColumnPlan]
    pending: Mapping[str, ColumnConfig]
    """Declared columns that wait for their first values."""
    get_key: Callable[[], bytes | None] | None = field(default=None, compare=False)
    """Returns the lake's data key, or None before it exists."""
    key_names: Mapping[str, str] = field(default_factory=dict)
    """By column that is or references a key: the key's name. Its settings in `config` are final."""
    label_report_columns: tuple[str, ...] = ()
    """In a label table, whose id refers to another table: the columns that distinguish reports."""
    allows_overflow: bool = True
    file_formats: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By `_source`: the `FileFormat` with which a file's stored rows were parsed, if any."""

    @classmethod
    def from_config(
        cls,
        table: str,
        config: TableConfig,
        pii_config: PiiConfig,
        roles: Mapping[str, str],
        stored: Mapping[str, ColumnPlan],
        key_names: Mapping[str, str] | None = None,
    ) -> Self:
        """Resolve the declared columns, followed by the stored columns that are not declared."""
        plan = cls(table, config, pii_config, roles, {}, {}, key_names=key_names or {})
        columns, pending = {}, {}
        by_origin = {stored_plan.origin: stored_plan for stored_plan in stored.values()}
        for name, column in config.columns.items():
            if column.expr is None and column.source is None:
                column = column.copy_with(source=name)
            same_name_plan = stored.get(name)
            origin = (column.source, column.expr)
            if stored_plan := (
                same_name_plan
                if same_name_plan and same_name_plan.origin == origin
                else by_origin.get(origin)
            ):
                columns[name] = plan.build_column_plan(
                    name, _merge_stored_plan(column, stored_plan, name == config.person), stored_plan.whole
                )
                if column.action is None and columns[name].action_name == "spans":
                    columns[name] = replace(columns[name], suspected_pii=stored_plan.suspected_pii)
            else:
                pending[name] = column
                plan.validate_column(name, column)
        claimed = {other.source for other in columns.values()} | {other.source for other in pending.values()}
        for name, stored_plan in stored.items():
            if stored_plan.source is not None and stored_plan.source not in claimed:
                # Deleting a column's line must not reveal it.
                hidden = stored_plan.action == "drop" or (
                    stored_plan.pii is None and stored_plan.action_name not in READABLE_ACTIONS
                )
                column = ColumnConfig(
                    source=stored_plan.source, action=stored_plan.action if hidden else None
                )
                column = _merge_stored_plan(column, stored_plan, name == config.person)
                (name,) = plan.allocate_names([name], [*columns, *pending])
                columns[name] = replace(
                    plan.build_column_plan(name, column, stored_plan.whole),
                    overflow_of=stored_plan.overflow_of,
                    suspected_pii=stored_plan.suspected_pii,
                )
        for name, overflow in list(columns.items()):
            if overflow.overflow_of is not None:
                base = next(other for other in columns.values() if other.source == overflow.overflow_of)
                if base.type in ("text", "json"):
                    del columns[name]  # `rebuild` moves its values into the base column.
                elif base.action_name not in READABLE_ACTIONS:
                    columns[name] = replace(overflow, action=get_overflow_action(base), pii=base.pii)
        plan = replace(plan, columns=columns, pending=pending)
        _ = plan.policy
        return plan

    def build_column_plan(self, name: str, column: ColumnConfig, is_key: bool = False) -> ColumnPlan:
        """Build the plan of a column whose type and PII type are known."""
        if name in self.key_names:
            column = column.copy_with(pii=self.config.columns[name].pii)
        assert column.type is not None
        self.validate_column(name, column)
        if name == self.config.person:
            default = "pseudonym"
        elif column.pii is None:
            default = "spans"
        else:
            default = "pseudonym" if name in self.roles else self.pii_config.actions.get(column.pii, "redact")
        rule = Rule(column.action or default)
        spans = rule.name == "spans"
        return ColumnPlan(
            column.source,
            column.expr,
            column.type,
            column.format,
            column.pii,
            "spans" if spans else rule.action,
            whole=spans and (is_key or name in self.roles),
            timezone=self.config.timezone if column.type == "timestamp" or column.expr else None,
            holds=rule.argument if spans else None,
            key_name=self.key_names.get(name) if spans else None,
        )

    def can_overflow(self, name: str) -> bool:
        """Return whether a value that does not fit column `name` is stored as text instead of rejected."""
        column, declared = self.columns[name], self.config.columns.get(name)
        return (
            self.allows_overflow
            and column.source is not None
            and column.type not in ("text", "json")
            and name not in self.roles
            and (declared is None or declared.type is None)
        )

    @cached_property
    def overflow_columns(self) -> dict[str | None, str]:
        """The name of each overflow column, by the source column that it belongs to."""
        return {
            column.overflow_of: name
            for name, column in self.columns.items()
            if column.overflow_of is not None
        }

    def get_file_format(self, source: str, file: SourceFile) -> FileFormat | None:
        """Return the `files` entry that matches, or else the one that the file was loaded with."""
        for pattern, file_format in self.config.files.items():
            if pattern == file.name or fnmatchcase(file.name, pattern):
                return file_format
        stored_format = self.file_formats.get(source)
        return FileFormat(**stored_format) if stored_format else None

    def validate_column(self, name: str, column: ColumnConfig) -> None:
        location = f"In [tables.{self.table}.columns], {name!r}"
        try:
            pii.Policy({name: Rule(column.action or "spans", column.pii)}, detector=self.detector)
            if column.type is not None:
                ColumnType(column.type, column.format)
        except HushlakeError as error:
            raise HushlakeError(f"{location}: {error}") from None
        role = self.roles.get(name)
        if role is None:
            return
        if name == self.config.time and column.type not in (None, "timestamp", "date"):
            raise HushlakeError(
                f'{location} is {role}, but its type is {column.type}. Set type = "timestamp".'
            )
        allowed: tuple[str, ...] = ("keep", "spans", "detect")
        if name == self.config.person:
            allowed = ("pseudonym", "encrypt", "keep")
        elif name != self.config.time:
            allowed = ("pseudonym", "encrypt", *allowed)
        if column.action is not None and Rule(column.action).name not in allowed:
            raise HushlakeError(
                f"{location} is {role}, so each value must stay distinct, which {column.action!r} does not "
                f'ensure. Set action = "{allowed[0]}".'
            )

    def normalize_column_names(self, raw: pl.DataFrame) -> pl.DataFrame:
        """Rename raw columns to the plan's spelling, ignoring case.

        An undeclared name that contains PII is replaced by its keyed digest, which is the same in every file.
        Such a column is omitted until the lake has a key.
        """
        names, expected = raw.columns, self.expected_sources
        expected.update(CHANGE_COLUMNS if self.config.is_upsert else ())
        if expected.issuperset(names):
            return raw
        planned_names = {source.casefold(): source for source in expected.difference(names)}
        personal, columns = _find_personal_names(tuple(names), self.detector), {}
        for name, values in raw.to_dict().items():
            if name in expected or name.casefold() in planned_names or name not in personal:
                columns[planned_names.pop(name.casefold(), name)] = values
            elif key := self.get_key and self.get_key():
                digest = hmac.digest(key, b"hushlake column " + name.casefold().encode(), "sha256")
                (digest_name,) = self.allocate_names(
                    [f"c_{digest[:12].translate(_LETTERS).decode()}"], columns
                )
                columns[digest_name] = values
        return pl.DataFrame(columns)

    @staticmethod
    def allocate_names(sources: Iterable[str], reserved: Iterable[str] = ()) -> dict[str, str]:
        """Map a unique, storable name to each source. Delta ignores case, so unassigned code points are
        replaced.
        """
        used, names = {name.lower() for name in (*reserved, *HIDDEN)}, {}
        for source in sources:
            base_name = "".join("_" if c == "\0" or unicodedata.category(c) == "Cn" else c for c in source)
            name, number = base_name, 1
            while name.lower() in used:
                number += 1
                name = f"{base_name}_{number}"
            used.add(name.lower())
            names[name] = source
        return names

    @cached_property
    def detector(self) -> pii.Detector:
        return create_detector(self.pii_config)

    @cached_property
    def policy(self) -> pii.Policy:
        rules = {name: column.rule for name, column in self.columns.items()}
        return pii.Policy(rules, self.pii_config.actions, self.detector)

    @cached_property
    def sources(self) -> frozenset[str]:
        """The source columns that have a resolved plan."""
        return frozenset(column.source for column in self.columns.values() if column.source is not None)

    @property
    def expected_sources(self) -> set[str]:
        """The source columns that are resolved or declared."""
        return {
            *self.sources,
            *(column.source for column in self.pending.values() if column.source is not None),
        }

    @property
    def event_key(self) -> list[str]:
        """The columns that identify a duplicate event. Empty if the table has no `id`."""
        absent = set(self.label_report_columns) - {*self.columns, self.config.person, *self.config.id_columns}
        return [name for name in self.declared_event_key if name not in absent]

    @property
    def declared_event_key(self) -> list[str]:
        """`event_key`, with the label report columns that have had no value yet."""
        ids = self.config.id_columns
        if self.config.is_upsert or not ids:
            return list(ids)
        return [name for name in (self.config.person, *self.label_report_columns, *ids) if name]

    def to_state(self) -> dict[str, Any]:
        # Unset optional fields are omitted, so that the audit log's `policy_id` stays the same.
        columns = {
            name: {
                key: value for key, value in asdict(column).items() if value or key not in _OPTIONAL_FIELDS
            }
            for name, column in self.columns.items()
        }
        return {"columns": columns, "pii": self.pii_config.model_dump(mode="json")}


def get_overflow_action(base: ColumnPlan) -> str:
    """Return an action for text that reveals no more than the action of `base`."""
    if base.action_name in READABLE_ACTIONS:
        return "spans"
    return base.action if base.action_name in ("pseudonym", "encrypt", "drop") else "redact"


def get_stored_columns(state: TableState) -> dict[str, ColumnPlan]:
    return {name: ColumnPlan(**fields) for name, fields in (state.columns or {}).items()}


def create_detector(pii_config: PiiConfig) -> pii.Detector:
    options = pii_config.model_dump(exclude={"actions", "custom"}, exclude_none=True)
    return pii.Detector(
        **options, custom=[pii.Recogniser(**recogniser.model_dump()) for recogniser in pii_config.custom]
    )


@lru_cache(maxsize=256)
def _find_personal_names(names: tuple[str, ...], detector: pii.Detector) -> set[str]:
    return {name for name, safe in zip(names, pii.safe_names(names, detector), strict=True) if name != safe}


def _merge_stored_plan(column: ColumnConfig, stored_plan: ColumnPlan, is_person: bool) -> ColumnConfig:
    same_type = column.type in (None, stored_plan.type)
    if stored_plan.holds and not (column.action or column.pii or stored_plan.pii or is_person):
        column = column.copy_with(action=stored_plan.rule.action)
    return column.copy_with(
        type=column.type or stored_plan.type,
        format=column.format or (stored_plan.format if same_type else None),
        pii=column.pii or stored_plan.pii,
    )
