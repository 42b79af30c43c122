"""What the sections of hushlake.toml have in common."""

import re
from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainSerializer, model_validator

from hushlake.errors import build_unknown_name_error

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _parse_duration(text: object) -> timedelta:
    if isinstance(text, timedelta):
        return text
    match = re.fullmatch(r"(\d{1,6}) ?([smhdw])", str(text))
    if not match:
        raise ValueError('write a duration as a number and s, m, h, d or w, such as "30d"')
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


def _validate_name(text: str) -> str:
    # Names become directory and index names. Those that start with "_" are reserved.
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", text):
        raise ValueError("a name is lower-case letters, digits, _ and -, and starts with a letter")
    return text


Duration = Annotated[
    timedelta, BeforeValidator(_parse_duration), PlainSerializer(lambda span: f"{int(span.total_seconds())}s")
]
Name = Annotated[str, AfterValidator(_validate_name)]


class Section(BaseModel):
    """Frozen settings. A misspelt key is refused: ignoring it could leave a column unmasked."""

    model_config = ConfigDict(frozen=True, populate_by_name=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, raw_value: Any) -> Any:
        if isinstance(raw_value, dict):
            known = [field.serialization_alias or name for name, field in cls.model_fields.items()]
            for key in raw_value:
                if key not in known and key not in cls.model_fields:
                    raise ValueError(str(build_unknown_name_error("setting", key, known)))
        return raw_value

    def copy_with(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)
