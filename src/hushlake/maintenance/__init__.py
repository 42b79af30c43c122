"""Erase people and expired rows, and prevent them from being ingested again.

`forget` resolves the subjects and stores a request with their tombstones. A `RowFilter` then selects the rows
to drop. Ingest applies it to new rows and the `ErasureSweeper` to stored rows, so both follow one rule.
"""
