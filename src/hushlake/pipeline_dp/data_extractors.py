"""Functions that extract the privacy id, the partition key and the value from a row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from hushlake.pipeline_dp.errors import reject_attribute

Extractor = Callable[[Any], Any]


@dataclass
class DataExtractors:
    """Each function must depend on its row alone."""

    privacy_id_extractor: Extractor | None = None
    partition_extractor: Extractor | None = None
    value_extractor: Extractor | None = None


def __getattr__(name: str) -> NoReturn:
    reject_attribute(__name__, name)
