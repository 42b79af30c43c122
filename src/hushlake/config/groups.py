"""The [groups] section: records with an id and an event time, kept online, in the lake, or both."""

from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from hushlake.config.section import Duration
from hushlake.config.tables import ColumnConfig, TableConfig

PASSWORD = "HUSHLAKE_ONLINE_PASSWORD"
COMPUTED_GROUP_PREFIX = "_groups/"
"""The lake directory of the histories that feature sets compute."""
BOOKKEEPING = {
    "_deleted": ColumnConfig(type="bool", action="keep"),
    "_written_at": ColumnConfig(type="timestamp", action="keep"),
}
_COMPUTED_GROUP_SETTINGS = {
    "id_setting",
    "features",
    "publish",
    "every",
    "description",
    "ttl",
    "online",
    "offline",
}


def _validate_no_password(location: str) -> str:
    if urlsplit(location).password or "password=" in location:
        raise ValueError(f'keep the password out of this file: set {PASSWORD}, or write "env:NAME"')
    return location


StoreLocation = Annotated[str, AfterValidator(_validate_no_password)]


class GroupConfig(TableConfig):  # type: ignore[misc]
    """Records come from `put`, a `source` or a feature set. The first two make a table of them."""

    id_setting: str = Field(alias="id")
    description: str = ""
    ttl: Duration | None = None
    online: bool = True
    offline: bool = True
    as_written: bool = False
    """Joins see a record only from when it was written, if that is after its event time."""
    joins: str | None = None
    """The "table.column" that holds the same ids. Default: a table's column of the same name."""
    features: str | None = None
    publish: Literal["events", "batches"] | None = None
    every: Duration | None = None

    @field_validator("columns", mode="before")
    @classmethod
    def _expand_type_shorthand(cls, raw_value: Any) -> Any:
        if not isinstance(raw_value, dict):
            return raw_value
        return {
            name: {"type": declaration} if isinstance(declaration, str) else declaration
            for name, declaration in raw_value.items()
        }

    @model_validator(mode="after")
    def _validate_feed(self) -> Self:
        if not (self.online or self.offline):
            raise ValueError("a group must be online, offline or both")
        if self.ttl == timedelta(0) or self.every == timedelta(0):
            raise ValueError("`ttl` and `every` must be longer than 0")
        if self.features is not None:
            if extra := sorted(self.model_fields_set - _COMPUTED_GROUP_SETTINGS):
                raise ValueError(f"remove `{extra[0]}`: a group with `features` takes no such setting")
            if self.every and self.publish == "events":
                raise ValueError('give `every` or publish = "events", not both')
            return self
        if self.publish or self.every:
            raise ValueError("`publish` and `every` need `features`, the feature set that feeds the group")
        if self.is_upsert:
            raise ValueError("remove `mode`: a group keeps every version of a record")
        if self.public:
            raise ValueError("remove `public`: private statistics read tables, not groups")
        if any(column.references for column in self.columns.values()):
            raise ValueError("remove `references` from the `columns`: a group names its key with `joins`")
        if self.topic or self.kinesis_stream:
            raise ValueError(
                "a group reads no topic or stream: load it to a table, and feed the group by `features`"
            )
        if self.time is None or self.time == self.id:
            raise ValueError("set `time` to the column with each record's event time")
        if self.person not in (None, self.id, *self.columns):
            raise ValueError("`person` must be the id or one of the columns")
        if self.columns.get(self.id, ColumnConfig()).type not in (None, "text", "int"):
            raise ValueError("the id's type must be text or int")
        for name, column in self.columns.items():
            if name.startswith("_"):
                raise ValueError(f"rename {name!r}: names that start with _ are the history's own")
            if column.type is None and name not in (self.id, self.time):
                raise ValueError(f'give column {name!r} a type, as in {name} = "float"')
        return self

    @property
    def id(self) -> str:
        return self.id_setting

    @property
    def feed(self) -> Literal["puts", "events", "batches"]:
        if self.features is None:
            return "puts"
        return self.publish or ("batches" if self.every else "events")

    @cached_property
    def table(self) -> TableConfig:
        """The table that holds what is put. It has no `id`, as a repeated one is a new version."""
        columns = {}
        for name, kind in ((self.id, "text"), (str(self.time), "timestamp")):
            column = self.columns.get(name, ColumnConfig())
            columns[name] = column.copy_with(type=column.type or kind)
        settings = {name: getattr(self, name) for name in TableConfig.model_fields}
        columns = columns | self.columns | columns | BOOKKEEPING
        return TableConfig.model_validate(settings | {"id_setting": None, "columns": columns})
