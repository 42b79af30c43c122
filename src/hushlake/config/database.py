"""A table's `database` settings, and the URL of a database source."""

import re
from dataclasses import dataclass, field
from typing import Literal, Self
from urllib.parse import unquote

from pydantic import Field, NonNegativeInt, model_validator

from hushlake.config.section import Duration, Section

type Dialect = Literal["postgresql", "mysql", "sqlite"]

_DIALECTS: dict[str, Dialect] = {
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
}
_SCHEME = re.compile(r"(?:jdbc:)?(\w+)(?:\+\w+)?://(.*)", re.DOTALL)  # Also JDBC's and SQLAlchemy's forms.
# A password may hold any unescaped character, so it ends at the last @. HOST:PORT/NAME?x=a@b has none.
_USER_AND_PASSWORD = re.compile(r"([^:/?\[]*):(?!\d+/[^?@]*\?\w+=)(.*)@(.*)", re.DOTALL)
_SECRET_PARAMETER = re.compile(r"(?i)\w*(?:password|passwd|pwd|secret)")


@dataclass(frozen=True)
class DatabaseUrl:
    dialect: Dialect
    location: str
    """The part after `://`, without secrets."""
    password: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, source: str | None) -> Self | None:
        """Return None unless `source` is the URL of a supported database."""
        match = _SCHEME.fullmatch(source or "")
        if not match or not (dialect := _DIALECTS.get(match[1].lower())):
            return None
        location, password = match[2], None
        if dialect == "sqlite":
            return cls(dialect, location)
        if login := _USER_AND_PASSWORD.fullmatch(location):
            location, password = f"{login[1]}@{login[3]}".removeprefix("@"), unquote(login[2])
        address, _, query = location.partition("?")
        parameters = []
        for parameter in filter(None, query.split("&")):
            name, _, value = parameter.partition("=")
            if _SECRET_PARAMETER.fullmatch(unquote(name)):
                password = unquote(value) if password is None else password
            else:
                parameters.append(parameter)
        return cls(dialect, f"{address}?{'&'.join(parameters)}" if parameters else address, password)

    def __str__(self) -> str:
        return f"{self.dialect}://{self.location}"


class DatabaseConfig(Section):
    table: str | None = None
    """The table's name in the database. Default: its name in hushlake.toml."""
    schema_name: str | None = Field(default=None, validation_alias="schema", serialization_alias="schema")
    """PostgreSQL's schema. Default: public."""
    cursor: str | None = None
    """A column that every insert and update sets to the current time, or to a growing integer."""
    lookback: NonNegativeInt | Duration | None = None
    """How far behind the greatest cursor value a late commit may be. Default: "1h", or 1000 for integers."""
    slot: str | None = Field(default=None, pattern="^[a-z0-9_]{1,63}$")
    """The name of PostgreSQL's logical replication slot, and of its publication."""
    password_env: str | None = Field(default=None, pattern="^[A-Za-z_][A-Za-z0-9_]*$")
    """The environment variable that holds the password."""

    @model_validator(mode="after")
    def _validate_change_detection(self) -> Self:
        if self.cursor and self.slot:
            raise ValueError("give `cursor` or `slot`, not both")
        if self.lookback is not None and not self.cursor:
            raise ValueError("`lookback` needs `cursor`")
        return self


def validate_database_settings(url: DatabaseUrl | None, settings: DatabaseConfig | None) -> None:
    if url is None:
        if settings is not None:
            raise ValueError("`database` needs a postgresql://, mysql:// or sqlite:/// `source`")
    elif url.password is not None:
        raise ValueError(
            "`source` must not hold a password. Remove it, and set PGPASSWORD or MYSQL_PWD, or name an "
            "environment variable with `database.password_env`"
        )
    elif settings and url.dialect != "postgresql" and (settings.slot or settings.schema_name):
        raise ValueError("`database.slot` and `database.schema` are for PostgreSQL only")
