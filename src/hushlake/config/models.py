"""The [features] and [models] sections."""

from typing import Literal

from pydantic import Field

from hushlake.config.section import Duration, Section


class FeatureConfig(Section):
    sql: str
    """The file that holds the query. Its FROM names the table."""


class ModelConfig(Section):
    features: list[str] = Field(min_length=1)
    """Feature sets and record groups."""
    table: str | None = None
    """The events to score. Default: those that the feature sets read, or the project's only table."""
    computed: dict[str, str] = {}
    """More features, each a row expression over the others and the event's columns."""
    label: str
    """A column of the events, a table of labels that arrive later, or "table.column" in one."""
    label_wait: Duration | None = None
    """How long after its event a label is known."""
    inputs: list[str] | None = None
    """The features and columns that the model reads. Default: every numeric feature."""
    optional_columns: list[str] = []
    """Columns that the inputs read and that a file or an event may lack. A group's is "group.column"."""
    threshold: float | None = Field(None, gt=0, lt=1)
    """Applies to the live version at once. Default: the one chosen in training."""
    monotone: dict[str, Literal[-1, 1]] = {}
    depth: int | None = None
    learning_rate: float | None = None
    rounds: int | None = None
    test_share: float | None = None
