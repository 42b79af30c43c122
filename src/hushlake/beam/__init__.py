"""Masking and private aggregation as Apache Beam transforms. docs/engines.md has an example."""

from hushlake.errors import require_extra

require_extra("apache_beam", "beam")

from hushlake.beam.aggregation import Aggregate  # noqa: E402
from hushlake.beam.masking import Mask  # noqa: E402
from hushlake.beam.rows import Rows, Tables  # noqa: E402

__all__ = ["Aggregate", "Mask", "Rows", "Tables"]
