"""The [roles] section: what the holder of a token may do, and to which tables and columns."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

from pydantic import Field, field_validator

from hushlake.config.section import Section
from hushlake.errors import build_unknown_name_error

RIGHTS = (
    "catalog",
    "search",
    "lookup",
    "decrypt",
    "score",
    "read_decisions",
    "read_records",
    "write_records",
    "read_releases",
    "spend_budget",
    "read_audit",
    "metrics",
)
OWNER = "owner"
"""The role that every project has. It holds every right, on everything."""

Columns = Literal["*"] | tuple[str, ...]
Grants = Literal["*"] | dict[str, Columns]


class Role(Section):
    """A role's rights and grants. Anything that it does not list is forbidden."""

    rights: frozenset[str] = frozenset()
    tables: Grants = {}
    groups: Grants = {}
    min_epsilon: float = Field(default=0.01, ge=0, allow_inf_nan=False)
    """The smallest epsilon that the role may spend on one release."""
    budget_share: float = Field(default=0.5, ge=0, le=1)
    """The role's quota: the fraction of each privacy budget that its tokens may spend together."""

    def filter_columns(self, table: str, candidates: Iterable[str]) -> list[str]:
        """Those of a table's columns that the role may read."""
        return _filter_granted(self.tables, table, candidates)

    def filter_features(self, group: str, candidates: Iterable[str]) -> list[str]:
        return _filter_granted(self.groups, group, candidates)

    def has_table(self, table: str) -> bool:
        return self.tables == "*" or table in self.tables

    def has_group(self, group: str) -> bool:
        return self.groups == "*" or group in self.groups

    @field_validator("rights")
    @classmethod
    def _validate_rights(cls, rights: frozenset[str]) -> frozenset[str]:
        for right in sorted(rights - set(RIGHTS)):
            raise ValueError(str(build_unknown_name_error("right", right, RIGHTS)))
        return rights

    @field_validator("tables", "groups", mode="before")
    @classmethod
    def _parse_grants(cls, raw_value: Any) -> Any:
        if raw_value in ("*", ["*"]):
            return "*"
        if _is_names(raw_value):
            return dict.fromkeys(raw_value, "*")
        if isinstance(raw_value, dict) and all(item == "*" or _is_names(item) for item in raw_value.values()):
            return {name: "*" if columns == ["*"] else columns for name, columns in raw_value.items()}
        raise ValueError('write "*", a list of names, or columns by name, as in { payments = ["amount"] }')


def check_roles(roles: Mapping[str, Role], tables: Collection[str], groups: Collection[str]) -> None:
    if OWNER in roles:
        raise ValueError(f"the role {OWNER!r} is built in; give [roles.{OWNER}] another name")
    for name, role in roles.items():
        for kind, grants, known in (("table", role.tables, tables), ("group", role.groups, groups)):
            for granted in () if grants == "*" else grants:
                if granted not in known:
                    raise ValueError(f"in [roles.{name}]: {build_unknown_name_error(kind, granted, known)}")


def with_owner(roles: Mapping[str, Role]) -> dict[str, Role]:
    return {OWNER: Role(rights=frozenset(RIGHTS), tables="*", groups="*"), **roles}


def _is_names(raw_value: object) -> bool:
    return isinstance(raw_value, list | tuple) and all(isinstance(item, str) for item in raw_value)


def _filter_granted(grants: Grants, name: str, candidates: Iterable[str]) -> list[str]:
    allowed = "*" if grants == "*" else grants.get(name, ())
    return [column for column in candidates if allowed == "*" or column in allowed]
