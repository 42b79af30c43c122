import pytest

from hushlake.features import clock


@pytest.fixture
def frequent_sweeps(monkeypatch):
    """Expire state every few events, so that short streams cross many sweeps."""
    monkeypatch.setattr(clock, "SWEEP_INTERVAL_EVENTS", 25)
    monkeypatch.setattr(clock, "RECENT_EVENT_COUNT", 11)
