"""Flags that several commands share, and that each receives as one value."""

import functools
import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from typing import Any

Command = Callable[..., None]


def with_flags(
    command: Command, name: str, flags: Mapping[str, tuple[Any, Any]], build: Callable[..., object]
) -> Command:
    """Replace the parameter `name` of `command` with `flags`, each an annotation and a default."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        value = build(**{flag: arguments.pop(f"{name}_{flag}") for flag in flags})
        command(**arguments, **{name: value})

    # The type of `name` may be imported for the type checker alone, so that `--help` stays quick.
    signature = inspect.signature(command, annotation_format=Format.FORWARDREF)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != name]
    parameters += [
        inspect.Parameter(
            f"{name}_{flag}", inspect.Parameter.KEYWORD_ONLY, default=default, annotation=option
        )
        for flag, (option, default) in flags.items()
    ]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
