import fcntl
import subprocess
import sys

import pytest

from hushlake import HushlakeError
from hushlake.errors import UnavailableError
from hushlake.lake import FileLock, Journal
from hushlake.lake.journal import read_writer_id

RECORDS = [b"first", b"second record", b"third"]


@pytest.fixture
def segment(tmp_path):
    journal = Journal(tmp_path, drained=0)
    for record in RECORDS:
        journal.append(record)
    assert journal.seal() == 1
    return next(tmp_path.glob("*.log"))


def test_crash_at_any_byte_keeps_complete_records(tmp_path, segment):
    content = segment.read_bytes()
    segment.with_suffix(".ack").unlink()  # A crash tears only what was not acknowledged.
    for size in range(len(content) + 1):
        segment.write_bytes(content[:size])
        complete_records = [record for record in RECORDS if record in content[:size]]
        assert list(Journal(tmp_path, drained=0).read_segment(1)) == complete_records


def test_truncation_of_acknowledged_records_is_detected(tmp_path, segment):
    content = segment.read_bytes()
    for size in range(content.index(b"third") + len(b"third")):
        segment.write_bytes(content[:size])
        with pytest.raises(HushlakeError, match=f"{segment.name}.*lost acknowledged events"):
            list(Journal(tmp_path, drained=1).read_segment(1))


def test_macos_syncs_past_the_drive_cache(tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: commands.append(command))
    journal = Journal(tmp_path, drained=0)
    journal.append(b"first")
    commands.clear()
    journal.append(b"second")
    assert commands == [51]


def test_corruption_before_tail_is_reported(tmp_path, segment):
    segment.write_bytes(segment.read_bytes().replace(b"second", b"sec0nd"))
    with pytest.raises(HushlakeError, match="damaged"):
        list(Journal(tmp_path, drained=0).read_segment(1))


def test_segment_numbers_continue_after_committed_segments(tmp_path, segment):
    journal = Journal(tmp_path, 1, {read_writer_id(segment): 1})
    journal.append(b"later")
    assert journal.list_segment_numbers() == [2]


def test_lease_reports_holder_and_is_released_on_exit(tmp_path):
    path = tmp_path / "lock"
    holder_script = (
        "import pathlib, sys; from hushlake.lake.file_lock import FileLock;"
        "lock = FileLock(pathlib.Path(sys.argv[1]), 'x', 'serve'); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", holder_script, path], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        with pytest.raises(
            UnavailableError, match=rf"Table 'a' .* `hushlake serve` \(process {holder.pid}\)"
        ):
            FileLock(path, "Table 'a'", "run")
        holder.kill()
    FileLock(path, "Table 'a'", "run").release()


def test_corrupt_record_header_is_reported(tmp_path, segment):
    content = segment.read_bytes()
    offset = content.index(b"second") - 16
    for header in (bytes(16), b"\xff" + content[offset + 1 : offset + 16]):
        segment.write_bytes(content[:offset] + header + content[offset + 16 :])
        with pytest.raises(HushlakeError, match="damaged"):
            list(Journal(tmp_path, drained=0).read_segment(1))


def test_torn_last_record_is_skipped(tmp_path, segment):
    content = segment.read_bytes()
    segment.with_suffix(".ack").unlink()
    offset = content.index(b"third") - 16
    segment.write_bytes(content[:offset] + bytes(16) + content[offset + 16 :])
    assert list(Journal(tmp_path, drained=0).read_segment(1)) == RECORDS[:2]
