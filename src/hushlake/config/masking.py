"""The [pii] section: what counts as personal data, in every table."""

from hushlake.config.section import Section


class Pattern(Section):
    type: str
    pattern: str | None = None
    context: tuple[str, ...] = ()
    words: tuple[str, ...] = ()


class PiiConfig(Section):
    types: tuple[str, ...] | None = None
    countries: tuple[str, ...] | None = None
    sensitivity: str | None = None
    allow: tuple[str, ...] = ()
    custom: tuple[Pattern, ...] = ()
    ner: str | None = None
    actions: dict[str, str] = {}
    """The action for each type, where a column does not name its own."""
