"""The OpenSearch back end, which needs the `opensearch` extra."""

from hushlake.errors import require_extra

require_extra("urllib3", "opensearch")

from hushlake.search.opensearch.backend import OpenSearch  # noqa: E402
from hushlake.search.opensearch.client import OpenSearchClient  # noqa: E402
from hushlake.search.opensearch.index import OpenSearchIndex, RejectedRow  # noqa: E402

__all__ = ["OpenSearch", "OpenSearchClient", "OpenSearchIndex", "RejectedRow"]
