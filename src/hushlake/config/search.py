"""The [search] section: the OpenSearch that `run` keeps in step with the lake. Secrets stay out of it."""

from pydantic import Field

from hushlake.config.section import Name, Section


class SearchConfig(Section):
    url: str
    prefix: Name = "hushlake"
    """Table `payments` is indexed as `<prefix>-payments`."""
    tables: tuple[Name, ...] | None = None
    """Left out, every table is indexed."""
    ca_file: str | None = None
    aws_region: str | None = Field(None, pattern="^[a-z0-9-]+$")
    patience: float = Field(60, ge=0, le=86_400)
    """Seconds for which `run` waits out an outage."""
