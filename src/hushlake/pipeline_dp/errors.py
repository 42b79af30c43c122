"""Errors that both hushlake's callers and PipelineDP's programs catch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NoReturn

from hushlake.errors import HushlakeError


class InvalidArgumentError(HushlakeError, ValueError):
    """An invalid or unsupported argument. It is a `ValueError` too, as PipelineDP's callers expect."""


_CHOOSE_BOUNDS = "hushlake.dp.PrivateTable chooses the bounds that you leave out."
_USE_RAW_ROWS = "Pass the raw rows to DPEngine.aggregate() with DataExtractors."
_ALTERNATIVES = {
    "analysis": _CHOOSE_BOUNDS,
    "dataset_histograms": _CHOOSE_BOUNDS,
    "PreAggregateExtractors": _USE_RAW_ROWS,
    "AddDPNoiseParams": _USE_RAW_ROWS,
    "AdvancedQueryBuilder": "Use dataframes.QueryBuilder or DPEngine.aggregate().",
    "combiners": "Use the built-in Metrics.",
    "CustomCombiner": "Use the built-in Metrics.",
    **dict.fromkeys(
        ("Columns", "ContributionBounds", "DataFrameConvertor", "SparkConverter"), "Use QueryBuilder."
    ),
}


def reject_attribute(module: str, name: str) -> NoReturn:
    """Implement a module's `__getattr__`: name the alternative to an unsupported PipelineDP attribute."""
    alternative = _ALTERNATIVES.get(name) or _ALTERNATIVES.get(module.rpartition(".")[2])
    if alternative is None or name.startswith("_"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    raise InvalidArgumentError(f"{module}.{name} is not supported. {alternative}")


def raise_first_violation(violations: Mapping[str, object]) -> None:
    """Raise the first message whose condition holds."""
    for message, is_violated in violations.items():
        if is_violated:
            raise InvalidArgumentError(message)


@contextmanager
def convert_errors() -> Iterator[None]:
    """Re-raise a `HushlakeError` as an `InvalidArgumentError`."""
    try:
        yield
    except HushlakeError as error:
        raise InvalidArgumentError(str(error)) from None
