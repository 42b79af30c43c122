"""Skip the rows that a cumulative export repeats, in a table that has no `id` to deduplicate by."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from hushlake.catalog.table_plan import TablePlan
from hushlake.sources.files.checkpoints import (
    HEAD_SIZE,
    FileCheckpoint,
    FileCheckpoints,
    FileScanResult,
    get_last_position,
    read_head,
)
from hushlake.sources.files.reader import read_file
from hushlake.tables import SourceFile


def skip_repeated_prefixes(checkpoints: FileCheckpoints, plan: TablePlan, survey: FileScanResult) -> int:
    """Start each new file after the longest other file that is its prefix. Return the skipped row count."""
    new_indexes = [
        index for index, pending_file in enumerate(survey.pending_files) if pending_file.checkpoint is None
    ]
    if plan.config.id_columns or not new_indexes:
        return 0
    heads = [read_head(pending_file.file) for pending_file in survey.pending_files]
    # By the length and digest of their first bytes: loaded files, and those that this run loads.
    candidates: dict[int, dict[str, list[FileCheckpoint | SourceFile]]] = defaultdict(
        lambda: defaultdict(list)
    )
    # A file that is being reloaded has a checkpoint, but its rows have been removed.
    new_sources = {survey.pending_files[index].source for index in new_indexes}
    removed_contents = {mark.content for source, mark in survey.checkpoints.items() if source in new_sources}
    for mark in survey.checkpoints.values():
        if mark.content not in removed_contents:
            candidates[min(mark.length, HEAD_SIZE)][mark.head].append(mark)
    for pending_file, head in zip(survey.pending_files, heads, strict=True):
        candidates[len(head)][checkpoints.hash_value(head)].append(pending_file.file)

    @cache
    def get_checkpoint(candidate: FileCheckpoint | SourceFile) -> FileCheckpoint:
        return (
            candidate
            if isinstance(candidate, FileCheckpoint)
            else checkpoints.create_checkpoint(candidate, None)
        )

    def find_candidates(file: SourceFile, head: bytes) -> Iterator[FileCheckpoint | SourceFile]:
        line_ends = {offset for line_end in re.finditer(rb"[\r\n]", head) for offset in line_end.span()}
        for length in (line_ends | {HEAD_SIZE}) & candidates.keys():
            yield from (
                candidate
                for candidate in candidates[length].get(checkpoints.hash_value(head[:length]), ())
                if candidate != file
            )

    skipped_count = 0
    for index in new_indexes:
        pending_file = survey.pending_files[index]
        longest_first = sorted(
            find_candidates(pending_file.file, heads[index]),
            key=lambda candidate: -get_checkpoint(candidate).length,
        )
        prefix = next(
            (
                candidate
                for candidate in longest_first
                if checkpoints.is_extension(pending_file.file, get_checkpoint(candidate))
            ),
            None,
        )
        if prefix is None:
            continue
        if isinstance(prefix, FileCheckpoint):
            row_count = prefix.row
        else:
            row_count = max(map(get_last_position, read_file(prefix, plan)), default=0)
        # Without an event time, two files can begin with one equal row by chance.
        if row_count > (0 if plan.config.time else 1):
            survey.pending_files[index] = replace(
                pending_file, checkpoint=replace(get_checkpoint(prefix), row=row_count, last_row=None)
            )
            skipped_count += row_count
    return skipped_count
