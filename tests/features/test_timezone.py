from datetime import UTC, datetime

import polars as pl

from hushlake.features import FeatureSet

SQL = """
SELECT hour(at_) AS h, COUNT(*) FILTER (hour(at_) < 6) OVER w AS n
FROM t WINDOW w AS (ORDER BY at_ RANGE INTERVAL 1 DAY PRECEDING)
"""


def test_expressions_use_configured_timezone():
    events = pl.DataFrame({"at_": [datetime(2024, 1, 1, 20, tzinfo=UTC)]})
    tokyo = FeatureSet.from_sql(SQL, timezone="Asia/Tokyo")
    assert tokyo.backfill(events).rows() == tokyo.online().push(events).rows() == [(5, 1)]
    assert FeatureSet.from_sql(SQL).backfill(events).rows() == [(20, 0)]
