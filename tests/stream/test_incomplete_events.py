import polars as pl
import pytest

from tests.project.test_scoring import NEW_EVENTS
from tests.stream.topics import PaymentFeed, drain

pytestmark = [pytest.mark.server, pytest.mark.slow]


def test_incomplete_event_is_marked_and_changed_event_is_listed(kafka, project_directory):
    feed = PaymentFeed(kafka)
    project = feed.attach(project_directory)
    feed.send(NEW_EVENTS[:1].drop("amount"))
    feed.send(NEW_EVENTS[1:3])
    assert drain(project).rows == 3
    feed.send(NEW_EVENTS[1:2])
    feed.send(NEW_EVENTS[2:3].with_columns(pl.col("amount") + 1))
    report = drain(project)
    assert (report.rows, report.repeats, report.rejected) == (0, 1, 1)
    assert project.rejected("payments")["row"].to_list() == [4]
    assert feed.read_decisions().sort("event")["missing_inputs"].to_list() == [["amount"], None, None]
    assert project.status()["models"]["fraud"]["missing_inputs"] == {"amount": 1}
