"""The values inside JSON cells, whose shape may differ from row to row."""

from collections.abc import Iterator

import msgspec
import polars as pl

from hushlake.search.fields import MAX_COMPARED_CHARS

MAX_KEY_DEPTH = 8
"""A longer key path is truncated to this many keys."""
_decode = msgspec.json.Decoder(float_hook=str).decode

KeyPath = tuple[str, ...]


def iter_leaves(cell: str | None) -> Iterator[tuple[KeyPath, str]]:
    """Each value as text, in order, with the keys that lead to it. Lists add no key."""
    if cell is None:
        return
    try:
        pending: list[tuple[KeyPath, object]] = [((), _decode(cell))]
    except msgspec.DecodeError, RecursionError:  # A fully masked cell is no longer JSON.
        pending = [((), cell)]
    while pending:
        path, value = pending.pop()
        if isinstance(value, dict):
            pending += (
                ((*path, *key.split("."))[:MAX_KEY_DEPTH], item) for key, item in reversed(value.items())
            )
        elif isinstance(value, list):
            pending += ((path, item) for item in reversed(value))
        elif value is not None:
            yield path, str(value).lower() if isinstance(value, bool) else str(value)


def match_under_path(cells: pl.Series, path: KeyPath, predicate: pl.Expr) -> pl.Series:
    """Return, per cell, whether a value at or under `path` satisfies `predicate`, which reads the column
    `text`.
    """
    distinct = cells.drop_nulls().unique()
    leaf_rows = [
        (row, text)
        for row, cell in enumerate(distinct)
        for keys, text in iter_leaves(cell)
        if keys[: len(path)] == path
    ]
    values = pl.DataFrame(leaf_rows, schema={"row": pl.UInt32, "text": pl.String}, orient="row")
    return cells.is_in(distinct.gather(values.filter(predicate)["row"].unique()).implode())


def as_number(text: pl.Expr) -> pl.Expr:
    number = text.str.head(MAX_COMPARED_CHARS).cast(pl.Float64, strict=False)
    return pl.when(number == 0).then(0.0).when(number.is_finite()).then(number)
