"""Load a file again when its entry in the table's `files` setting has changed."""

from typing import Any

import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.errors import HushlakeError
from hushlake.sources.files.checkpoints import FileScanResult, PendingFile
from hushlake.storage.writer import TableWriter, get_rejected_path


def schedule_reloads(writer: TableWriter, plan: TablePlan, survey: FileScanResult) -> None:
    """Remove the rows of each file whose format has changed, and add the file to `survey.work`.

    The commit records an empty format, which no setting equals, so an interrupted reload is repeated.
    """
    if not (plan.config.files or plan.file_formats):
        return
    formats = get_file_formats(plan, survey)
    stored = plan.file_formats
    changed = [
        source
        for source in survey.located
        if stored.get(source) == {} or formats.get(source) != stored.get(source)
    ]
    # A copy of a file has a source of its own, but no rows.
    sources = {source for source in changed if stored.get(source) == {}}
    for table in (writer.table, writer.get_side_table(get_rejected_path(writer.name))) if changed else ():
        if table.rows:
            stored_sources = table.scan().select("_source").filter(pl.col("_source").is_in(changed))
            sources.update(stored_sources.unique().collect().to_series())
    if not sources:
        return
    if plan.config.is_upsert:
        raise HushlakeError(
            f"[tables.{writer.name}.files] changes the format of {len(sources):,} loaded file(s). Loading "
            "them again would undo later updates. Undo the edit, and put the corrected rows in a new file."
        )
    with writer.commit() as draft:
        draft.remove(pl.col("_source").is_in(sources))
        draft.state.file_formats = {**stored, **{source: {} for source in sources}}
    reloads = [PendingFile(survey.located.pop(source), source, None) for source in sources]
    other_work = [work for work in survey.pending_files if work.source not in sources]
    survey.pending_files = sorted([*reloads, *other_work], key=lambda work: work.file.name)


def get_file_formats(plan: TablePlan, survey: FileScanResult) -> dict[str, Any]:
    """Return the state's `file_formats` as of the commit that loads `survey.work`."""
    files = survey.located | {work.source: work.file for work in survey.pending_files}
    formats = {source: plan.get_file_format(source, file) for source, file in files.items()}
    current = {source: file_format.model_dump() for source, file_format in formats.items() if file_format}
    reloaded = {source for source in files if plan.file_formats.get(source) == {}}
    return {
        source: stored for source, stored in plan.file_formats.items() if source not in reloaded
    } | current
