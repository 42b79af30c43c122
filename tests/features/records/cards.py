"""Small record groups, and a brute-force reference implementation of their semantics."""

from datetime import UTC, datetime, timedelta

import polars as pl
from hypothesis import strategies as st

from hushlake.features.records import RecordGroup

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
TICK = timedelta(microseconds=1)
HOUR = timedelta(hours=1)
CARDS = RecordGroup("cards", "card", "at", {"spend": "float"})
HOURLY = RecordGroup("hourly", "card", "at", {"spend": "float"}, ttl=HOUR)
WRITES = st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 6), st.booleans()), max_size=14)


def make_record(card="a", at=NOON, spend=1.0):
    return {"card": card, "at": at, "spend": spend}


def build_history(writes):
    """Return `writes` as a history in which `spend` is each write's arrival index."""
    rows = [(card, NOON + tick * TICK, float(i), deleted) for i, (card, tick, deleted) in enumerate(writes)]
    return pl.DataFrame(rows, {**CARDS.schema, "_deleted": pl.Boolean}, orient="row")


def compute_current_spend(rows, card, at, ttl):
    latest = None
    for row in rows:
        if row["card"] == card and (
            latest is None or row["at"] > latest["at"] or (row["_deleted"] and row["at"] == latest["at"])
        ):
            latest = row
    return (
        None
        if latest is None or latest["_deleted"] or (ttl and latest["at"] + ttl <= at)
        else latest["spend"]
    )
