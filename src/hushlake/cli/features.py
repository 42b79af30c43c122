"""`hushlake features`: window features for one file."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hushlake.cli.output import print_notice, print_table
from hushlake.cli.reading import with_read_flags
from hushlake.errors import HushlakeError

if TYPE_CHECKING:
    from hushlake.tables import ReadOptions

app = typer.Typer()

_PREVIEW_ROWS = 20


@app.command(epilog="Example: hushlake features payments.csv --sql card.sql -o features.parquet")
@with_read_flags
def features(
    file: Annotated[str, typer.Argument(help="The events: a file, directory, glob or s3:// address.")],
    sql: Annotated[Path, typer.Option("--sql", help="A file that holds one SELECT with window functions.")],
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="Where to write. Default: show the first rows.")
    ] = None,
    known_at: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL=COLUMN", help="Windows see LABEL only from the time in COLUMN."),
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Compute window features for every event in a file."""
    import polars as pl

    from hushlake.engines.files import read_or_stream
    from hushlake.features import FeatureSet
    from hushlake.tables import check_output_path, read_column_names, read_text, write

    if output:
        check_output_path(output, file)
    pairs = [pair.partition("=") for pair in known_at or ()]
    if not all(label and column for label, _, column in pairs):
        raise HushlakeError("--known-at takes LABEL=COLUMN, such as fraud=reported_at.")
    known_at_columns = {label: column for label, _, column in pairs}
    feature_set = FeatureSet.from_sql(read_text(sql), known_at_columns, reading.timezone)
    untyped = dict.fromkeys(read_column_names(file, reading), pl.Null())
    events = read_or_stream(file, reading, feature_set.columns(untyped))
    if isinstance(events, pl.DataFrame):
        # A column without a single value is read as text, but fits any type.
        events = pl.DataFrame(
            [pl.Series(c.name).clear(len(c)) if c.null_count() == len(c) else c for c in events]
        )
    result = feature_set.backfill(events)
    row_count = null_time_count = 0
    for batch in _iter_batches(events):
        row_count, null_time_count = row_count + batch.height, null_time_count + feature_set.timeless(batch)
    if null_time_count:
        print_notice(
            f"{null_time_count:,} rows have no {feature_set.time!r}, so they are in no window and get nulls."
        )
    if output is None:
        print_table(result.head(_PREVIEW_ROWS).lazy().collect())
        if row_count > _PREVIEW_ROWS:
            print_notice(f"The first {_PREVIEW_ROWS} of {row_count:,} rows. Write them all with -o FILE.")
    else:
        write(_iter_batches(result), output)
        print_notice(f"Wrote {row_count:,} rows and {len(result.collect_schema())} columns to {output}.")


def _iter_batches(table: Any) -> Iterator[Any]:
    return iter(table.collect_batches() if hasattr(table, "collect_batches") else [table])
