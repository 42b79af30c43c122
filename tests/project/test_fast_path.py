"""The fast path for small batches gives exactly the same results as the DataFrame path."""

import random
from datetime import UTC, date, datetime, timedelta, timezone

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hushlake.features import FeatureSet
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.tables.column_batch import ColumnBatch, NumpyColumn
from hushlake.tables.columns import ColumnNamer
from hushlake.tables.json.columns import build_json_batch
from hushlake.transform.batch import Batch, to_frame_batches
from hushlake.transform.transformer import SourceBatch
from tests.project.projects import create_project, create_trained_project
from tests.project.test_scoring import NEW_EVENTS, OLD_EVENTS, assert_decisions_match_backfill

SETTINGS = """
[tables.t]
source = "in"
person = "card"
time = "at"
id = "id"
timezone = "{zone}"
[tables.t.columns]
id = {{ type = "text", action = "spans" }}
card = {{ type = "text", pii = "CARD", action = "pseudonym" }}
account = {{ type = "int", action = "pseudonym" }}
at = {{ type = "timestamp" }}
ms = {{ type = "timestamp", format = "epoch_ms" }}
day = {{ type = "date", format = "dmy" }}
amount = {{ type = "float" }}
euros = {{ type = "float", format = "decimal_comma" }}
"^count$" = {{ type = "int", from = "n" }}
ok = {{ type = "bool" }}
note = {{ type = "text", action = "spans" }}
brand = {{ type = "text", action = "spans:brands" }}
name = {{ type = "text", pii = "PERSON", action = "redact" }}
phone = {{ type = "text", pii = "PHONE", action = "partial" }}
salary = {{ type = "int", action = "redact" }}
kept = {{ type = "text", action = "keep" }}
gone = {{ type = "int", action = "drop" }}
"""
TEXTS = [
    "a",
    "",
    " b ",
    "Zoë",
    "mail kim@example.com",
    "Maria Lopez",
    '{"surname": "Long"}',
    7,
    4111111111111111,
]
INTEGERS = [0, -3, 2**63 - 1, 4111111111111111, "12", "-7"]
FAST_PATH_VALUES = {
    "id": ["a1", "a2", 7, "4111111111111111", None],
    "card": ["4111111111111111", "4111 1111 1111 1111", 4111111111111111, "0012", "000", "", None],
    "account": INTEGERS,
    "at": [
        "2024-02-29T10:00:00Z",
        "2024-03-31 02:30:00.5+05:30",
        "1969-12-31T23:59:59.999999-14:00",
        "1000-01-01T00:00:00+01:00",
    ],
    "ms": [0, 1709200800123],
    "day": ["2024-02-01", "1900-12-31"],
    "amount": [1.5, -0.0, 3, 1e300, 4111111111111111.0, "0.1", "12.34567890123456789"[:19], "-5"],
    "n": INTEGERS,
    "ok": [True, False],
    **dict.fromkeys(("note", "brand", "name", "phone", "kept"), TEXTS),
    "salary": INTEGERS,
    "gone": INTEGERS,
}
EDGE_CASE_VALUES = [
    *("2024-03-31T02:30:00", "2023-02-29T10:00:00Z", "2024-01-01T24:00:00Z", "2024-01-01T10:00:00.1234567Z"),
    *("2024-01-01", "01/02/2024", "1,5", "1.234", "007", "-0", "NaN", "n/a", "٣", "\ud800", "true"),
    *(2**63, -(2**63), 2**53 + 1, 1.0, 0.5, float("inf"), float("nan"), True, [1], {"a": 1}, None),
]


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
def test_fast_path_types_and_masks_like_dataframe_path(tmp_path, zone):
    project, rng, fast_path_count = (
        create_project(tmp_path, SETTINGS.format(zone=zone)),
        random.Random(zone),
        0,
    )

    def generate_event():
        chosen = {
            key: rng.choice(values)
            for key, values in FAST_PATH_VALUES.items()
            if key == "at" or rng.random() < 0.5
        }
        return chosen | (
            {rng.choice([*FAST_PATH_VALUES, "euros"]): rng.choice(EDGE_CASE_VALUES)}
            if rng.random() < 0.4
            else {}
        )

    with StreamingIngestor(project, "t", "test") as live:
        live.prepare(
            SourceBatch.from_raw_batch(build_json_batch([{"id": "a"}], 0, ColumnNamer()), "feed", live.plan)
        )
        ingest = live.get_pipeline()
        for _ in range(150):
            events = [generate_event() for _ in range(rng.choice([1, 1, 3]))]
            if fast_result := ingest.prepare_small_batch(events, "feed", 5):
                expected = ingest.prepare(
                    SourceBatch.from_raw_batch(
                        build_json_batch(events, 5, ColumnNamer()), "feed", ingest.plan
                    )
                )
                assert expected.rejected.is_empty() and fast_result[1] == expected.masked_counts, events
                assert_frame_equal(fast_result[0].frame, expected.events, check_exact=True)
                assert Batch.from_bytes(Batch(fast_result[0]).to_bytes()).events.equals(expected.events)
                assert fast_result[0].row(0) == expected.events.row(0, named=True)
                fast_path_count += 1
    assert 40 < fast_path_count < 130


def test_python_datetimes_are_stored_equally_on_both_paths(tmp_path):
    columns = 'id = { type = "text" }\nat = { type = "timestamp" }\nday = { type = "date" }\n'
    project = create_project(tmp_path, f'[groups.g]\nid = "id"\ntime = "at"\n[groups.g.columns]\n{columns}')
    at = datetime(2024, 1, 1, 9, 30, 0, 7, timezone(timedelta(hours=-3)))
    with project.groups() as groups:
        groups.put("g", pl.DataFrame([{"id": "first", "at": at, "day": date(1969, 1, 2)}]))
        groups.put("g", {"id": 2, "at": at, "day": date(1969, 1, 2)})
        groups.put(
            "g",
            [{"id": id, "at": at.astimezone(UTC).replace(tzinfo=None), "day": "1969-01-02"} for id in "ab"],
        )
        for id in ("first", "2", "a", "b"):
            assert groups.get("g", id) == {"id": id, "at": at, "day": date(1969, 1, 2)}
        assert groups.history("g").select("at", "day").collect().n_unique() == 1


def test_window_features_match_on_both_paths():
    features = FeatureSet.from_sql(
        "SELECT n, COUNT(*) OVER w AS a, SUM(n) OVER w AS b, MIN(x) OVER w AS c, STDDEV(x) OVER w AS d,"
        " COUNT(DISTINCT shop) OVER w AS e, LAG(shop) OVER w AS f, epoch(t) - epoch(LAG(t) OVER w) AS g,"
        " x / b AS h, COUNT(*) FILTER (WHERE ok) OVER v AS i, hour(t) AS j, MAX(t) OVER v AS k FROM t"
        " WINDOW w AS (PARTITION BY shop, n ORDER BY t RANGE INTERVAL '9' SECOND PRECEDING),"
        " v AS (PARTITION BY ok ORDER BY t ROWS 3 PRECEDING)"
    )
    rng, live, frames, results = random.Random(1), features.online(), [], []
    kinds = {"shop": ("text", ["", "é", "a" * 9]), "n": ("int", [0, -7]), "x": ("float", [-0.0, 2.5, 1e15])}
    for second in range(80):
        times = ("timestamp", [(second - late) * 10**6 for late in (0, 0, 0, 3)])
        size, choices = rng.choice([1, 4]), kinds | {"ok": ("bool", [True, False]), "t": times}
        rows = ColumnBatch(
            {n: NumpyColumn.from_list(k, rng.choices([*v, None], k=size)) for n, (k, v) in choices.items()}
        )
        frames.append(rows.frame)
        results.append(live.push_rows(rows).frame if rng.random() < 0.7 else live.push(rows.frame))
    reference = features.online()
    assert_frame_equal(pl.concat(results), pl.concat(map(reference.push, frames)), check_exact=True)


def test_mixed_batches_are_concatenated_in_order():
    frames = [pl.DataFrame({"n": [n, None], "s": ["a", None if n else "b"]}) for n in range(5)]
    parts = [
        ColumnBatch({column.name: NumpyColumn.from_series(column) for column in frame}) for frame in frames
    ]
    parts[2] = ColumnBatch.from_frame(frames[2])
    (batch,) = to_frame_batches([Batch(rows, offset=offset) for offset, rows in enumerate(parts)])
    assert batch.events.equals(pl.concat(frames)) and batch.offset == 4


@pytest.mark.slow
def test_both_paths_share_windows_and_deduplication(tmp_path):
    project, rng, offset = create_trained_project(tmp_path, OLD_EVENTS), random.Random(0), 0
    events = NEW_EVENTS[:300].with_columns(pl.col("paid_at").dt.to_string("%FT%TZ")).to_dicts()
    scores = {}
    with StreamingIngestor(project, "payments", "test", interval_seconds=0.05) as live:
        live.open("feed")
        for start in range(0, len(events), 5):
            batch = events[start : start + 5] + rng.sample(events[: start + 5], rng.choice([0, 2]))
            if rng.random() < 0.5:
                outcome = live.ingest_small_batch("feed", batch, offset)
            else:
                outcome = live.ingest(
                    "feed", build_json_batch(batch, offset, ColumnNamer()), offset + len(batch)
                )
            offset += len(batch)
            for event, score in zip(batch, outcome.decisions["fraud"]["_score"], strict=True):
                assert scores.setdefault(event["payment_id"], score) == score
    assert_decisions_match_backfill(project, NEW_EVENTS["payment_id"][:300])


def test_stored_event_is_independent_of_batch(tmp_path):
    settings = SETTINGS.format(zone="UTC") + 'extra = { type = "json" }\n'
    project, rng = create_project(tmp_path, settings), random.Random(2)
    with StreamingIngestor(project, "t", "test") as live:

        def prepare_events(events, first_row):
            return live.prepare(
                SourceBatch.from_raw_batch(
                    build_json_batch(events, first_row, ColumnNamer()), "feed", live.plan
                )
            )

        for key in [*FAST_PATH_VALUES, "extra"]:
            values = [
                *FAST_PATH_VALUES.get(key, [1.5, 2]),
                *rng.sample(EDGE_CASE_VALUES, 6),
                1e16,
                1.234,
                5,
                False,
            ]
            events = [{"id": "a", key: value} for value in values]
            single_results = [prepare_events([event], row).events for row, event in enumerate(events)]
            for kinds in ((int, float), (int, bool), (float, str), object):
                rows = [row for row, value in enumerate(values) if isinstance(value, kinds)]
                expected = pl.concat(
                    [single_results[row] for row in rows if single_results[row].height] or [pl.DataFrame()]
                )
                actual = prepare_events([events[row] for row in rows], 0).events
                assert (
                    actual.drop("_row", strict=False).rows() == expected.drop("_row", strict=False).rows()
                ), key


def test_erased_or_expired_event_skips_fast_path(tmp_path):
    settings = SETTINGS.format(zone="UTC").replace('id = "id"\n', 'id = "id"\nretention = "30d"\n')
    project, now = create_project(tmp_path, settings), datetime.now(UTC)
    event = {"id": "a", "card": "4111111111111111", "at": (now - timedelta(days=1)).isoformat()}
    with StreamingIngestor(project, "t", "test") as live:
        live.open("feed")
        live.ingest("feed", build_json_batch([event], 0, ColumnNamer()), 1)
    project.forget([event["card"]])
    with StreamingIngestor(project, "t", "test") as live:
        live.open("feed")
        other = event | {"card": "5555555555554444"}
        assert live.ingest_small_batch("feed", [other, event], 1) is None
        assert live.ingest_small_batch("feed", [other | {"at": "2020-01-01T00:00:00Z"}], 1) is None
        assert live.ingest_small_batch("feed", [other], 1).rows.height == 1


def test_key_column_labels_its_row_in_a_small_live_batch(tmp_path):
    columns = "".join(f'{name} = {{ type = "text", action = "spans" }}\n' for name in ("field", "value"))
    project = create_project(tmp_path, f'[tables.t]\nsource = "in"\n[tables.t.columns]\n{columns}')
    points, ssn = ({"field": field, "value": "612487730"} for field in ("points", "ssn"))
    with StreamingIngestor(project, "t", "test") as live:
        live.prepare(
            SourceBatch.from_raw_batch(build_json_batch([points], 0, ColumnNamer()), "feed", live.plan)
        )
        ingest = live.get_pipeline()
        assert ingest.prepare_small_batch([points], "feed", 0)[0].frame["value"].to_list() == ["612487730"]
        assert ingest.prepare_small_batch([points, ssn], "feed", 0) is None
        masked = ingest.prepare(
            SourceBatch.from_raw_batch(build_json_batch([points, ssn], 0, ColumnNamer()), "feed", ingest.plan)
        )
        assert masked.events["value"].to_list() == ["612487730", "*" * 10]
