import gzip
import os
import random
import threading
from datetime import UTC, datetime

import polars as pl
import pytest

from hushlake import HushlakeError, Project
from hushlake.lake import Table
from hushlake.maintenance.writer import SweepingTableWriter
from hushlake.project.run import watch
from hushlake.sources.files.loader import load_files
from tests.project.projects import create_project, dump_directory, edit_config, write_source_file

VISITS = """
[tables.visits]
source = "in"
person = "who"

[tables.visits.columns]
who = { type = "text", action = "pseudonym" }
n = { type = "int", action = "spans" }
note = { type = "text", action = "spans" }
"""
WITH_ID = VISITS.replace('person = "who"', 'person = "who"\nid = "n"')


def format_csv(*numbers, header=True):
    return ("who,n,note\n" if header else "") + "".join(f"u{n % 3},{n},fine\n" for n in numbers)


def get_stored_numbers(project):
    return project.scan().collect()["n"].to_list()


def test_second_run_writes_nothing(tmp_path):
    project = create_project(tmp_path, VISITS, {"a.csv": format_csv(1, 2), "b.csv": format_csv(3)})
    assert [(report.files, report.rows) for report in project.run()] == [(2, 3)]
    before = dump_directory(tmp_path / "lake" / "visits")
    assert [(report.files, report.rows) for report in project.run()] == [(0, 0)]
    assert dump_directory(tmp_path / "lake" / "visits") == before
    assert get_stored_numbers(project) == [1, 2, 3]


def test_columns_are_renamed_typed_computed_and_dropped(tmp_path):
    settings = """
    [tables.t]
    source = "in"
    timezone = "Europe/Paris"
    [tables.t.columns]
    amount = { from = "c0", type = "float" }
    day = { from = "c1", type = "text", action = "drop" }
    clock = { from = "c2", type = "text", action = "drop" }
    mail = { from = "c3" }
    paid_at = { expr = "day || ' ' || c2", type = "timestamp" }
    shouted = { expr = "upper(mail)" }
    """
    project = create_project(tmp_path, settings, {"a.csv": "1.5,2024-01-02,09:30:00,kim@example.com\n"})
    project.run()
    paid_at = datetime(2024, 1, 2, 8, 30, tzinfo=UTC)
    assert project.scan().collect().to_dicts() == [
        {"amount": 1.5, "mail": "*" * 10, "paid_at": paid_at, "shouted": "*" * 10}
    ]


def test_appended_file_resumes_and_renamed_or_copied_file_is_skipped(tmp_path):
    project = create_project(tmp_path, VISITS, {"a.csv": format_csv(1, 2), "a again.csv": format_csv(1, 2)})
    assert project.run()[0].copies == ["a.csv"]
    (tmp_path / "in" / "a.csv").unlink()
    write_source_file(tmp_path, "a again.csv", format_csv(3, header=False), "a").rename(
        tmp_path / "in" / "rotated.csv"
    )
    write_source_file(tmp_path, "a again.csv", format_csv(4))
    project.run()
    write_source_file(tmp_path, "copy.csv", format_csv(4))
    assert project.run()[0].copies == ["copy.csv"]
    assert sorted(get_stored_numbers(project)) == [1, 2, 3, 4]


def test_equal_files_in_two_partitions_are_both_loaded(tmp_path):
    project = create_project(tmp_path, VISITS, {"day=1/a.csv": format_csv(1), "day=2/a.csv": format_csv(1)})
    project.run()
    assert project.scan().collect()["day"].to_list() == [1, 2]


def test_backdated_file_is_loaded(tmp_path):
    project = create_project(tmp_path, VISITS, {"b.csv": format_csv(1)})
    project.run()
    os.utime(write_source_file(tmp_path, "a.csv", format_csv(2)), (0, 0))
    project.run()
    assert get_stored_numbers(project) == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
@pytest.mark.parametrize("seed", range(3))
def test_partially_written_file_loads_each_row_once(tmp_path, name, seed):
    notes = ["fine", 'two\nlines, "quoted"', "three\nmore\nlines"]
    rows = pl.DataFrame({"who": "u", "n": range(1000, 1030), "note": notes * 10})
    text = rows.write_csv() if name == "a.csv" else rows.write_ndjson()
    project = create_project(tmp_path, VISITS)
    split_offsets = sorted(random.Random(seed).sample(range(60, len(text)), 12))
    for start, end in zip([0, *split_offsets], [*split_offsets, len(text)], strict=True):
        write_source_file(tmp_path, name, text[start:end], "a")
        project.run()
    assert project.scan().collect().select("n", "note").equals(rows.select("n", "note"))
    assert project.rejected().is_empty()


def test_rewritten_file_requires_event_ids(tmp_path):
    project = create_project(tmp_path, VISITS, {"export.csv": format_csv(1, 2)})
    project.run()
    write_source_file(tmp_path, "export.csv", format_csv(2, 3, 1))
    with pytest.raises(HushlakeError, match=r"export\.csv changed after it was loaded"):
        project.run()
    (report,) = edit_config(tmp_path, VISITS, WITH_ID).run()
    assert (report.rows, report.repeats, get_stored_numbers(project)) == (1, 2, [1, 2, 3])


def test_event_key_is_person_and_id(tmp_path):
    project = create_project(
        tmp_path, WITH_ID, {"a.csv": "who,n,note\nu1,1,a\nu2,1,b\nu1,1,c\nu1,,d\nu1,,e\n"}
    )
    project.run()
    assert project.scan().collect()["note"].to_list() == ["a", "b", "d", "e"]


def test_invalid_row_is_rejected_without_values_and_can_be_retried(tmp_path):
    project = create_project(
        tmp_path, VISITS, {"a.csv": "who,n,note\nu1,1,a\nu2,2.75,b\nu3,3,c,SURPLUS\nu4,4,d\n"}
    )
    assert project.run()[0].rejected == 2
    rejected_rows = project.rejected()
    assert rejected_rows["source"].to_list() == ["a.csv", "a.csv"]
    assert rejected_rows["row"].diff()[1] == 1
    assert "2.75" not in str(rejected_rows.rows()) and "SURPLUS" not in dump_directory(tmp_path / "lake")

    project = edit_config(tmp_path, 'type = "int"', 'type = "float"')
    project.rebuild()
    assert [(report.rows, report.rejected) for report in project.run(retry=True)] == [(1, 1)]
    assert (get_stored_numbers(project), project.rejected().height) == ([1, 4, 2.75], 1)


def test_corrupt_file_fails_run_and_writes_nothing(tmp_path):
    project = create_project(tmp_path, VISITS, {"a.csv": format_csv(*range(50))})
    (tmp_path / "in" / "b.csv.gz").write_bytes(gzip.compress(format_csv(*range(5000)).encode())[:-200])
    with pytest.raises(HushlakeError, match=r"b\.csv\.gz"):
        project.run()
    assert not list((tmp_path / "lake" / "visits").glob("*.parquet"))


def test_file_of_another_table_is_rejected(tmp_path):
    project = create_project(tmp_path, VISITS, {"a.csv": "sku,price\nA1,3\n"})
    with pytest.raises(HushlakeError, match="none of the columns of table 'visits'"):
        project.run()


def test_new_column_is_masked_and_reported(tmp_path):
    project = create_project(tmp_path, VISITS, {"a.csv": format_csv(1)})
    project.run()
    write_source_file(
        tmp_path, "b.csv", "who,n,note,contact,tip,NOTE\nu1,2,x,kim@example.com,2,call +44 20 7946 0958\n"
    )
    (report,) = project.run()
    assert report.new_columns.keys() >= {"contact", "tip"} and report.new_columns["contact"] == "spans"
    write_source_file(tmp_path, "c.csv", "who,n,contact,tip\nu1,3,not an address,2.5\n")
    assert project.run()[0].new_columns == {}
    rows = project.scan().collect()
    assert (rows["contact"].to_list(), rows["tip"].to_list()) == (
        [None, "*" * 10, "not an address"],
        [None, 2, 2.5],
    )
    assert "20 7946" not in dump_directory(tmp_path / "lake")  # Four digits alone can occur in a digest.


def test_nested_values_are_masked_and_may_change_shape(tmp_path):
    lines = '{"who": 1, "n": 1, "more": {"tags": ["mail kim@example.com"], "size": 2}}\n'
    project = create_project(tmp_path, VISITS, {"a.jsonl": lines})
    project.run()
    write_source_file(tmp_path, "b.jsonl", '{"who": "1", "n": 2, "more": {"size": "XL"}}\n')
    project.run()
    rows = project.scan().collect()
    assert rows["more"].to_list() == ['{"tags":["mail **********"],"size":2}', '{"size":"XL"}']
    assert rows["who"].n_unique() == 1


def test_file_and_directory_names_are_masked(tmp_path):
    project = create_project(
        tmp_path, VISITS, {"owner=kim@example.com/for lee@example.com.csv": format_csv(1)}
    )
    project.run()
    assert "example.com" not in dump_directory(tmp_path / "lake") + str(project.status())


def test_person_name_in_file_name_is_masked(tmp_path):
    project = create_project(
        tmp_path, VISITS, {"cv_maria_lopez.csv": format_csv(1), "sales_march.csv": format_csv(2)}
    )
    project.run()
    checkpoints = project.status()["tables"]["visits"]["bookmarks"]
    assert [checkpoint["source"] for checkpoint in checkpoints] == ["cv_**********.csv", "sales_march.csv"]


def test_id_containing_pii_is_pseudonymised_and_stays_distinct(tmp_path):
    settings = VISITS.replace('person = "who"', 'person = "who"\nid = "note"')
    project = create_project(
        tmp_path, settings, {"a.csv": "who,n,note\nu,1,x a@example.com\nu,2,x b@example.com\nu,3,x\n"}
    )
    project.run()
    assert get_stored_numbers(project) == [1, 2, 3]
    assert "example" not in dump_directory(tmp_path / "lake")


def test_redacted_person_column_is_rejected_with_fix(tmp_path):
    project = create_project(tmp_path, VISITS.replace('"pseudonym"', '"redact"'), {"a.csv": format_csv(1)})
    with pytest.raises(HushlakeError, match=r'is the person.*action = "pseudonym"'):
        project.run()


def test_missing_or_wrong_key_fails_and_is_not_replaced(tmp_path):
    create_project(tmp_path, VISITS, {"a.csv": format_csv(1)}).run()
    (tmp_path / "key").write_text("another key, long enough")
    with pytest.raises(HushlakeError, match="not the one"):
        Project.open(tmp_path).run()
    (tmp_path / "key").unlink()
    with pytest.raises(HushlakeError, match="key is missing"):
        Project.open(tmp_path).run()
    assert not (tmp_path / "key").exists()


def test_second_writer_error_names_lock_holder(tmp_path):
    project = create_project(tmp_path, VISITS, {"a.csv": format_csv(1)})
    with (
        SweepingTableWriter(project, "visits", "serve"),
        pytest.raises(HushlakeError, match="`hushlake serve`"),
    ):
        project.run()


def test_dry_run_shows_masked_rows_and_writes_nothing(tmp_path):
    project = create_project(tmp_path, VISITS, {"a.csv": "who,n,note\nu1,1,to kim@example.com\nu2,x,b\n"})
    (preview,) = project.preview()
    assert (preview.files, preview.rows["note"].to_list()) == (["a.csv"], ["to **********"])
    assert preview.rejected.height == 1
    assert not (tmp_path / "lake").exists()


class SimulatedCrash(BaseException):
    pass


@pytest.mark.parametrize("crash_after_commit", [False, True])
@pytest.mark.parametrize("commit_number", [1, 2])
def test_crash_at_any_commit_loads_each_row_once(tmp_path, monkeypatch, commit_number, crash_after_commit):
    project = create_project(tmp_path, VISITS, {"a.csv": format_csv(1)})
    project.run()
    write_source_file(tmp_path, "b.csv", format_csv(2) + "u,bad,row\n")
    original_commit, calls = Table.commit, []

    def commit_and_crash(*args, **options):
        calls.append(None)
        if crash_after_commit or len(calls) != commit_number:
            original_commit(*args, **options)
        if len(calls) == commit_number:
            raise SimulatedCrash

    with monkeypatch.context() as patch, pytest.raises(SimulatedCrash):
        patch.setattr(Table, "commit", commit_and_crash)
        project.run()
    project.run()
    assert (get_stored_numbers(project), project.rejected().height) == ([1, 2], 1)


def test_small_data_files_are_compacted(tmp_path):
    project = create_project(tmp_path, VISITS)
    for n in range(18):
        write_source_file(tmp_path, f"{n}.csv", format_csv(n))
        project.run()
    assert len(project.open_table("visits").files) < 5
    assert get_stored_numbers(project) == list(range(18))


@pytest.mark.slow
def test_watch_continues_after_invalid_file(tmp_path):
    project = create_project(tmp_path, VISITS, {"a.csv": "sku,price\nA1,3\n"})
    outcomes = watch(project, every=0.05, stop=(stop := threading.Event()))
    assert "none of the columns" in str(next(outcomes))
    write_source_file(tmp_path, "a.csv", format_csv(1, 2))
    assert next(outcomes).rows == 2
    stop.set()
    assert list(outcomes) == []


def test_gzipping_loaded_file_adds_no_duplicates(tmp_path):
    project = create_project(tmp_path, VISITS, {"a.csv": format_csv(1, 2), "b.csv": format_csv(3)})
    project.run()
    (tmp_path / "in" / "a.csv").unlink()
    (tmp_path / "in" / "a.csv.gz").write_bytes(gzip.compress(format_csv(1, 2, 4).encode(), mtime=1))
    (tmp_path / "in" / "b.csv.gz").write_bytes(gzip.compress(format_csv(3).encode()))
    assert project.run()[0].copies == ["b.csv.gz"]
    (tmp_path / "in" / "a.csv.gz").write_bytes(gzip.compress(format_csv(1, 2, 4).encode(), 1, mtime=2))
    assert (project.run()[0].files, get_stored_numbers(project)) == (0, [1, 2, 3, 4])


def test_copy_of_appended_file_is_skipped(tmp_path):
    project = create_project(tmp_path, VISITS, {"a.csv": format_csv(1)})
    project.run()
    write_source_file(tmp_path, "a.csv", format_csv(1, 2))
    write_source_file(tmp_path, "b.csv", format_csv(1, 2))
    project.run()
    project.run()
    assert get_stored_numbers(project) == [1, 2]


def test_truncated_email_is_purged_when_row_is_completed(tmp_path):
    project = create_project(tmp_path, VISITS, {"a.csv": format_csv(1) + "u1,2,to zzkim@examp"})
    project.run()
    write_source_file(tmp_path, "a.csv", "le.com\n", "a")
    project.run()
    assert "zzkim" not in dump_directory(tmp_path / "lake")


@pytest.mark.parametrize("settings", [VISITS, WITH_ID], ids=["no id", "id"])
def test_rejected_row_can_be_fixed_in_source_file(tmp_path, settings):
    project = create_project(
        tmp_path, settings, {"a.csv": "who,n,note\nu1,1,a\nu2,two,b\nu3,3,c\nu4,four,d\n"}
    )
    project.run()
    write_source_file(tmp_path, "a.csv", "who,n,note\nu1,1,a\nu2,2,b\nu3,3,c\nu4,four,d\nu5,5,e\n")
    project.run(retry=True)
    assert (sorted(get_stored_numbers(project)), project.rejected()["row"].to_list()) == ([1, 2, 3, 5], [4])
    assert project.run()[0].files == 0


@pytest.mark.parametrize("rows", ["u1,1,a\nu3,3,c\n", "u1,1,a\nu2,2,b\nu3,9,c\n", "u1,1,a\n"])
def test_retry_rejects_file_with_changed_stored_rows(tmp_path, rows):
    project = create_project(tmp_path, VISITS, {"a.csv": "who,n,note\nu1,1,a\nu2,two,b\nu3,3,c\n"})
    project.run()
    write_source_file(tmp_path, "a.csv", "who,n,note\n" + rows)
    with pytest.raises(HushlakeError, match="changed after it was loaded"):
        project.run(retry=True)


@pytest.mark.parametrize("row_count", [3, 900])
@pytest.mark.parametrize("line_end", ["", "\n"])
def test_cumulative_exports_load_each_row_once(tmp_path, row_count, line_end):
    def build_export(day):
        return format_csv(*range(row_count * day)).removesuffix("\n") + line_end

    project = create_project(tmp_path, VISITS, {"day9.csv": build_export(1), "day10.csv": build_export(2)})
    project.run()
    write_source_file(tmp_path, "day11.csv", build_export(3))
    assert [(report.rows, report.repeats) for report in project.run()] == [(row_count, 2 * row_count)]
    assert sorted(get_stored_numbers(project)) == list(range(3 * row_count))


def test_file_with_partial_line_prefix_is_fully_loaded(tmp_path):
    project = create_project(tmp_path, VISITS, {"a.csv": "who,n\nu,1\nu,2", "b.csv": "who,n\nu,1\nu,25\n"})
    project.run()
    assert get_stored_numbers(project) == [1, 2, 1, 25]


def test_file_without_person_column_is_rejected(tmp_path):
    project = create_project(tmp_path, VISITS, {"a.csv": "user,n,note\nu1,1,a\n"})
    with pytest.raises(HushlakeError, match=r"a\.csv: It lacks 'who', the person"):
        project.run()


def test_json_column_accepts_scalar(tmp_path):
    project = create_project(tmp_path, VISITS, {"a.jsonl": '{"who": 1, "more": {"size": 2}}\n'})
    project.run()
    write_source_file(tmp_path, "b.jsonl", '{"who": 1, "more": 5}\n')
    project.run()
    assert project.scan().collect()["more"].to_list() == ['{"size":2}', "5"]


def test_person_id_in_directory_name_is_masked(tmp_path):
    project = create_project(tmp_path, VISITS, {"year=2024/who=73519/a.csv": "n,note\n1,a\n"})
    project.run()
    assert project.status()["tables"]["visits"]["bookmarks"][0]["source"] == "year=2024/who=…/a.csv"


def test_next_run_removes_files_of_killed_writer(tmp_path):
    project = create_project(tmp_path, VISITS, {"a.csv": format_csv(1)})
    with SweepingTableWriter(project, "visits", "run") as writer:
        writer.scratch_directory.mkdir(parents=True)
        (writer.scratch_directory / "0").write_text("ZEBRA")
        writer.table.stage(pl.DataFrame({"note": ["ZEBRA"]}))
    project.run()
    assert "ZEBRA" not in dump_directory(tmp_path / "lake")


def test_writer_continues_after_post_commit_failure(tmp_path, monkeypatch):
    project = create_project(tmp_path, VISITS, {"a.csv": format_csv(1)})
    project.run()
    write_source_file(tmp_path, "b.csv", format_csv(2))
    with SweepingTableWriter(project, "visits", "run") as writer:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(writer.table.directory, "sync", lambda name: 1 / ("_delta_log" not in name))
            load_files(writer)
        write_source_file(tmp_path, "c.csv", format_csv(3))
        load_files(writer)
    assert get_stored_numbers(project) == [1, 2, 3]
