"""A table's kafka:// or kinesis:// source, and its `kafka` and `registry` sections. None holds a secret."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hushlake.config.section import Section
from hushlake.errors import HushlakeError

_TOPIC = r"[A-Za-z0-9._-]{1,249}"
_BROKER = r"(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:]+\])(?::\d{1,5})?"
_SECRET = re.compile(r"password|secret|passphrase|key\.pem|jaas")
_PREFIX = "HUSHLAKE_KAFKA_"
_REGISTRY_PREFIX = "HUSHLAKE_REGISTRY_"
GLUE_URL = "glue"
TopicName = Annotated[str, Field(pattern=f"^{_TOPIC}$")]


@dataclass(frozen=True)
class Topic:
    brokers: str
    name: str

    @classmethod
    def from_url(cls, source: str) -> Self:
        match = re.fullmatch(rf"kafka://({_BROKER}(?:,{_BROKER})*)/({_TOPIC})/?", source)
        if not match:  # The address is not quoted: it may hold a password.
            raise HushlakeError(
                "Write a Kafka source as kafka://host:port/topic, with commas between hosts. "
                f"A login goes in {_PREFIX}SASL_USERNAME and {_PREFIX}SASL_PASSWORD."
            )
        return cls(match[1], match[2])


@dataclass(frozen=True)
class KinesisStream:
    name: str
    region: str | None

    @classmethod
    def from_url(cls, source: str) -> Self:
        match = re.fullmatch(r"kinesis://([A-Za-z0-9._-]{1,128})/?(?:\?region=([a-z0-9-]+))?", source)
        if not match:
            raise HushlakeError(
                "Write a Kinesis source as kinesis://STREAM or kinesis://STREAM?region=REGION."
            )
        return cls(match[1], match[2])


def validate_registry_url(url: str) -> None:
    if url != GLUE_URL and not re.fullmatch(rf"https?://{_BROKER}(?:/[A-Za-z0-9._~/-]*)?", url):
        raise HushlakeError(  # The URL is not quoted: it may hold a password.
            f'Write the schema registry as https://host:port, or as "{GLUE_URL}". '
            f"A login goes in {_REGISTRY_PREFIX}USERNAME and {_REGISTRY_PREFIX}PASSWORD."
        )


class RegistryConfig(Section):
    """The schema registry of a topic or stream. A value "env:NAME" is read from the environment."""

    url: str | None = None
    username: str | None = None
    password: str | None = Field(default=None, repr=False)
    token: str | None = Field(default=None, repr=False)
    ca_location: str | None = None
    """A PEM file of the certificate authorities to trust, in place of the system's."""

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        for name in ("password", "token"):
            if not (getattr(self, name) or "env:").startswith("env:"):
                raise ValueError(f'{name} is a secret; write "env:NAME", and set that variable')
        if self.url and not self.url.startswith("env:"):
            try:
                validate_registry_url(self.url)
            except HushlakeError as error:
                raise ValueError(str(error)) from None
        return self

    def resolve(self) -> Self:
        """Read the variables. HUSHLAKE_REGISTRY_USERNAME and the like fill in all but `url`."""
        settings = {
            name: _resolve_variable(value, f"The schema registry's {name}")
            if value
            else None
            if name == "url"
            else os.environ.get(_REGISTRY_PREFIX + name.upper())
            for name, value in self
        }
        if settings["url"] is not None:
            validate_registry_url(settings["url"])
        return self.copy_with(**settings)


class KafkaConfig(Section):
    key: str | None = None
    """The column by which the topic is partitioned. Without it, only one worker may keep windows or ids."""
    decisions: TopicName | Literal[False] | None = None
    """The topic for decisions. Default: the source's name and "-decisions"."""
    flink: TopicName | None = None
    """The topic that the Flink job writes. It is read in place of the source."""
    max_message_bytes: int = Field(default=1 << 20, gt=0)
    """A larger message is rejected, so that it cannot block the others."""
    client: dict[str, str] = {}
    """Settings for librdkafka. A value "env:NAME" is read from the environment."""

    @field_validator("client", mode="before")
    @classmethod
    def _flatten_client_settings(cls, raw_value: Any) -> Any:
        if not isinstance(raw_value, dict):
            return raw_value
        settings = dict(_flatten_keys(raw_value, ""))
        for name, value in settings.items():
            if _SECRET.search(name) and not value.startswith("env:"):
                raise ValueError(f'{name} is a secret; write "env:NAME", and set that variable')
        return settings

    def resolve_client_settings(self) -> dict[str, str]:
        """`client` with its variables read. HUSHLAKE_KAFKA_SASL_USERNAME and the like fill in the rest."""
        settings = {
            name.removeprefix(_PREFIX).lower().replace("_", "."): value
            for name, value in os.environ.items()
            if name.startswith(_PREFIX)
        }
        for name, value in self.client.items():
            settings[name] = _resolve_variable(value, f"Kafka's {name}")
        return settings


def _resolve_variable(value: str, description: str) -> str:
    if not value.startswith("env:"):
        return value
    if value[4:] not in os.environ:
        raise HushlakeError(f"{description} comes from the variable {value[4:]}. Set it.")
    return os.environ[value[4:]]


def _flatten_keys(raw_value: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    """TOML reads an unquoted `sasl.username` as a table inside a table."""
    for name, value in raw_value.items():
        if isinstance(value, dict):
            yield from _flatten_keys(value, f"{prefix}{name}.")
        else:
            yield prefix + name, str(value).lower() if isinstance(value, bool) else str(value)
