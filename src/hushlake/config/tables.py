"""The [tables] section: where events come from, and what becomes of each column."""

from dataclasses import fields
from datetime import timedelta
from typing import Literal, Self

from pydantic import Field, model_validator

from hushlake.config.database import DatabaseConfig, DatabaseUrl, validate_database_settings
from hushlake.config.section import Duration, Section
from hushlake.config.stream import KafkaConfig, KinesisStream, RegistryConfig, Topic
from hushlake.errors import HushlakeError
from hushlake.tables.options import JsonTextReadOptions, ReadOptions

POSITION = ("_source", "_row")
"""Where in its source a stored row came from. Together they are its stable id."""
HIDDEN = ("_arrival", *POSITION)
CHANGE_COLUMNS = OPERATION, UNCHANGED, SEQUENCE = "_operation", "_unchanged", "_sequence"
"""In an upsert table's source: the kind of change, the columns that it omits, and its order for its id."""
ORDER = "_order"
"""The order of a load's changes in their source, which survives sorting."""


class ColumnConfig(Section):
    """A column's declaration. Omitted settings are inferred from its first values, and then stored."""

    source: str | None = Field(default=None, validation_alias="from", serialization_alias="from")
    expr: str | None = None
    type: str | None = None
    format: str | None = None
    pii: str | None = None
    action: str | None = None
    references: str | None = None
    """`table.column`: the key whose values this column holds, and whose type and masking it shares."""

    @model_validator(mode="after")
    def _validate_origin(self) -> Self:
        if self.source is not None and self.expr is not None:
            raise ValueError("give `from` or `expr`, not both")
        if self.references is not None and not all(self.references.partition(".")):
            raise ValueError('write `references` as "table.column"')
        return self


class FileFormat(Section):
    """The date order and decimal mark of some files, in place of the formats of the table's columns."""

    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None


class TableConfig(Section, ReadOptions):  # type: ignore[misc]  # mypy misses that a Section is frozen.
    source: str | None = None
    """A file, directory, glob, s3://, kafka:// or kinesis://. Without one, events come only over HTTP."""
    database: DatabaseConfig | None = None
    """For a postgresql://, mysql:// or sqlite:/// source."""
    person: str | None = None
    subject: str | None = Field(default=None, min_length=1)
    """The kind of person, such as "customer". An erasure stays within one. Default: the name of `person`."""
    public: bool = False
    """The rows are about nobody, so private statistics may read them as they are. Masking is unchanged."""
    time: str | None = None
    id_setting: str | tuple[str, ...] | None = Field(default=None, alias="id")
    mode: Literal["append", "upsert"] = "append"
    """With "upsert", the table holds the current row for each id."""
    sequence: str | None = None
    """An integer or time column. A change with a lower value than an earlier one for its id is ignored."""
    change_format: Literal["debezium", "dms"] | None = None
    lateness: Duration = timedelta(days=1)
    """How far behind the stream a live event may be, and still find its windows."""
    retention: Duration | None = None
    """How long after its event time a row is kept."""
    kafka: KafkaConfig = KafkaConfig()
    registry: RegistryConfig = Field(default=RegistryConfig(), exclude=True)
    columns: dict[str, ColumnConfig] = {}
    files: dict[str, FileFormat] = {}
    """By a glob of file names, relative to the source. The first that matches applies."""

    @property
    def reading(self) -> ReadOptions:
        return JsonTextReadOptions(
            **{option.name: getattr(self, option.name) for option in fields(ReadOptions)}
        )

    @property
    def id_columns(self) -> tuple[str, ...]:
        setting = self.id_setting or ()
        return (setting,) if isinstance(setting, str) else tuple(setting)

    @property
    def id(self) -> str | None:
        """The id column, or None if there is none or the id is composite."""
        return self.id_columns[0] if len(self.id_columns) == 1 else None

    @property
    def is_upsert(self) -> bool:
        return self.mode == "upsert"

    @property
    def has_files(self) -> bool:
        return (
            self.source is not None
            and self.database_url is None
            and self.topic is None
            and self.kinesis_stream is None
        )

    @property
    def database_url(self) -> DatabaseUrl | None:
        return DatabaseUrl.parse(self.source)

    @property
    def topic(self) -> Topic | None:
        return Topic.from_url(self.source) if self.source and self.source.startswith("kafka://") else None

    @property
    def kinesis_stream(self) -> KinesisStream | None:
        source = self.source or ""
        return KinesisStream.from_url(source) if source.startswith("kinesis://") else None

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        try:
            _ = self.reading, self.topic, self.kinesis_stream
        except HushlakeError as error:
            raise ValueError(str(error)) from None
        validate_database_settings(self.database_url, self.database)
        if self.retention is not None and not (self.retention and self.time):
            raise ValueError(
                "`retention` must be longer than 0, and needs `time`, the column that it counts from"
            )
        if self.public and (self.person or self.subject):
            raise ValueError("a table with `person` or `subject` is about people; remove public = true")
        if len(set(self.id_columns)) < len(self.id_columns):
            raise ValueError("`id` lists a column twice")
        if self.is_upsert and not self.id_columns:
            raise ValueError('mode = "upsert" needs `id`, the column or columns that identify a row')
        if (self.sequence or self.change_format) and not self.is_upsert:
            raise ValueError('`sequence` and `change_format` need mode = "upsert"')
        if self.is_upsert and self.kafka.flink:
            raise ValueError('Flink would count each update as an event; remove `flink` or mode = "upsert"')
        seen = {*HIDDEN, *(CHANGE_COLUMNS if self.is_upsert else ())}
        for name in self.columns:
            if name.lower() in seen:
                raise ValueError(f"the column name {name!r} is taken, if case is ignored; rename it")
            seen.add(name.lower())
        return self
