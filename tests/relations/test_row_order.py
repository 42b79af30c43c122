"""Neither position nor order reveals a pseudonymised serial id."""

import numpy as np
import polars as pl
import pytest

from hushlake.sources.files import reader
from hushlake.storage.upsert import merge
from hushlake.transform.row_order import RowPermutation
from tests.project.projects import create_project, edit_config, write_source_file

SETTINGS = """
[tables.people]
source = "in"
person = "number"
{settings}
[tables.people.columns]
rank = {{ type = "int" }}
town = {{ type = "text", action = "redact" }}
"""


def generate_people(ranks, rows_per_person=1):
    lines = (f"P{rank // rows_per_person},{rank},t{rank}\n" for rank in ranks)
    return "number,rank,town\n" + "".join(lines)


@pytest.mark.parametrize(
    ("settings", "rows_per_person", "batch_rows"),
    [("", 1, 1000), ("", 2, 100), ('id = "number"\nmode = "upsert"', 1, 100)],
)
def test_stored_order_is_unrelated_to_the_id(tmp_path, monkeypatch, settings, rows_per_person, batch_rows):
    monkeypatch.setattr(reader, "FILE_ROWS", batch_rows)
    monkeypatch.setattr(reader, "group_small_batches", lambda parts, _: ([part] for part in parts))
    files = {"a.csv": generate_people(range(600), rows_per_person)}
    create_project(tmp_path, SETTINGS.format(settings=settings), files).run()
    stored = pl.read_delta(tmp_path / "lake/people").with_row_index("file_order")
    assert sorted(stored["rank"]) == list(range(600))
    for name in ("_row", "_arrival", "file_order"):
        # With 300 people, 0.35 is six standard deviations.
        assert abs(stored.select(pl.corr(name, "rank", method="spearman")).item()) < 0.35, name
    assert (
        stored.select((pl.col("_arrival").sort_by("rank").diff().min().over("number") < 0).sum()).item() == 0
    )


def test_ids_with_one_hash_do_not_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(merge, "compute_id_hashes", lambda ids, _: pl.Series(merge.HASH, [7] * len(ids)))
    settings = SETTINGS.format(settings='id = "number"\nmode = "upsert"')
    create_project(tmp_path, settings, {"a.csv": generate_people(range(1200), 2)}).run()
    stored = pl.read_delta(tmp_path / "lake/people").with_row_index("file_order")
    for name in ("_arrival", "file_order"):
        assert abs(stored.select(pl.corr(name, "rank", method="spearman")).item()) < 0.35, name
    superseded = pl.read_delta(tmp_path / "lake/_superseded/people")
    assert sorted([*stored["_arrival"], *superseded["_version_arrival"]]) == list(range(1200))
    versions = stored.join(superseded, "number")
    assert (versions["rank"] == versions["rank_right"] + 1).sum() == 600
    assert (versions["_arrival"] > versions["_version_arrival"]).all()


def test_positions_still_serve_rejection_retry_verify_and_rebuild(tmp_path):
    text = generate_people(range(40)).replace(",7,", ",seven,")
    project = create_project(tmp_path, SETTINGS.format(settings=""), {"a.csv": text + "P40,40,t"})
    project.run()
    assert project.rejected()["row"].to_list() == [8]
    write_source_file(tmp_path, "a.csv", "40\n", mode="a")
    project.run()
    write_source_file(tmp_path, "a.csv", generate_people(range(41)))
    project.run(retry=True)
    assert project.rejected().is_empty() and project.verify().ok
    project = edit_config(tmp_path, '"redact"', '"keep"')
    project.rebuild()
    stored = project.open_table("people").scan().collect()
    assert sorted(stored.select("rank", "town").rows()) == [(rank, f"t{rank}") for rank in range(41)]
    assert stored["_row"].max() < 0


def test_changed_row_is_rejected_at_its_file_position(tmp_path):
    text = generate_people(range(3)) + "P1,99,t\n"
    project = create_project(tmp_path, SETTINGS.format(settings='id = "number"'), {"a.csv": text})
    project.run()
    assert project.rejected()["row"].to_list() == [4]


def test_permutation_round_trips_and_differs_by_table():
    positions = pl.Series(np.random.default_rng(0).integers(0, 2**40, 1000))
    permutation = RowPermutation(bytes(32), "one")
    hidden = permutation.hide_positions(positions)
    assert permutation.restore_positions(pl.concat([hidden, positions])).to_list() == [*positions] * 2
    assert set(hidden).isdisjoint(RowPermutation(bytes(32), "other").hide_positions(positions))
