"""Recognise that AWS DMS has repeated a table's full load, which then replaces the stored rows."""

from dataclasses import replace

from hushlake.sources.files.checkpoints import FileCheckpoints, FileScanResult, PendingFile
from hushlake.tables import SourceFile
from hushlake.transform.change_formats.dms import is_full_load, is_full_load_name, precedes_full_load


def schedule_full_load(checkpoints: FileCheckpoints, scan_result: FileScanResult) -> SourceFile | None:
    """If the content of a loaded full-load file has changed, schedule every full-load file from its start.

    Return the oldest of them, or None if the full load was not repeated.
    """
    pending = {entry.source: entry.file for entry in scan_result.pending_files}
    grown = [entry.file for entry in scan_result.pending_files if entry.checkpoint]
    if not any(map(is_full_load, (*scan_result.rewritten.values(), *grown))):
        return None
    current = {source: file for source, file in (scan_result.located | pending).items() if is_full_load(file)}
    for source, checkpoint in scan_result.checkpoints.items():
        if source not in current and is_full_load_name(checkpoint.name):
            # A file of this load that arrives later is new, even if its name and content are the same.
            scan_result.checkpoints[source] = replace(checkpoint, path="", head="", content="")
    for source in current.keys() & scan_result.located.keys():
        scan_result.rewritten[source] = scan_result.located.pop(source)
    oldest = min(current.values(), key=lambda file: file.mtime_ns)
    scheduled = [PendingFile(file, source, None) for source, file in current.items()]
    for entry in scan_result.pending_files:
        if entry.source in current:
            continue
        if precedes_full_load(entry.file, oldest):  # The full load includes its changes.
            scan_result.checkpoints[entry.source] = checkpoints.create_checkpoint(entry.file, None)
        else:
            scheduled.append(entry)
    scan_result.pending_files = scheduled
    return oldest
