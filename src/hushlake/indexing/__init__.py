"""Keep the search index in sync with the lake."""
