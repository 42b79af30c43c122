"""The side tables of an upsert table."""

VERSION_ARRIVAL = "_version_arrival"
DELETE_SEQUENCE = "_delete_sequence"
"""In a superseded row: the sequence of the delete that removed it, if that has a log position."""
KNOWN_AT, KNOWN_UNTIL = "_known_at", "_known_until"


def get_superseded_path(table: str) -> str:
    """Updated and deleted rows. A row's own arrival is `VERSION_ARRIVAL`.

    `_arrival` is the first arrival of the commit that superseded it, so a follower can skip earlier files.
    """
    return f"_superseded/{table}"


def get_commits_path(table: str) -> str:
    """For each commit that changed rows: its first `_arrival`, and its time as `KNOWN_AT`."""
    return f"_commits/{table}"


def get_sequences_path(table: str) -> str:
    """By the digest of an id: the highest sequence of its changes."""
    return f"_sequences/{table}"
