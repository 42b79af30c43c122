"""One query language over a lake table, answered by Polars or by OpenSearch."""

from hushlake.search.backend import Hits, SearchBackend
from hushlake.search.embedded import Embedded
from hushlake.search.fields import Fields
from hushlake.search.parser import Pseudonyms, parse
from hushlake.search.query import SearchQuery

__all__ = ["Embedded", "Fields", "Hits", "Pseudonyms", "SearchBackend", "SearchQuery", "parse"]
