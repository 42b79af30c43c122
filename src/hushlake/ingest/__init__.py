"""The ingest pipeline: transform, filter, deduplicate, score and commit."""
