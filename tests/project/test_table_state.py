"""The JSON form of a table's state."""

from hushlake.catalog.table_state import TableState

NEW_STATE = {
    **dict.fromkeys(["arrivals", "generation", "too_late", "erasures", "expired"], 0),
    **{key: {} for key in ("masked", "files", "journals", "partitions", "outbox", "changed")},
    "sides": [],
    "clock_readings": [],
    "purge": False,
    "tidy": False,
    "expired_before": None,
}


def test_new_state_has_exactly_the_required_keys():
    assert TableState.from_json({}).to_json() == NEW_STATE


def test_optional_and_unknown_keys_are_written_back():
    stored = {"arrivals": 7, "key": "k1", "groups": {}, "future": None, "unknown_keys": [1]}
    state = TableState.from_json(stored)
    assert (state.arrivals, state.groups, state.columns) == (7, {}, None)
    assert state.to_json() == NEW_STATE | stored
