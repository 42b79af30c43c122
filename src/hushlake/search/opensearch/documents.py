"""Converts rows to OpenSearch documents and back.

Each column is a field of the same name. All words of a row share one field, and each word is tagged with its
column. OpenSearch therefore only splits on spaces, and tokenises exactly as the embedded search does.
"""

import base64
import hashlib
import io
import json
import re
import struct
from functools import lru_cache
from typing import Any

import polars as pl

from hushlake.search import nested
from hushlake.search.fields import ARRIVAL, MAX_COMPARED_CHARS, ROW, SOURCE, Fields, SearchField
from hushlake.search.tokenizer import tokenize_column

WORDS_FIELD = "#words"
NESTED_FIELD = "#nested"
"""Each value inside a JSON column, tagged with its keys, as text and as a number."""
RAW_FIELD = "#whole"
"""As text, the cells that their own field cannot hold: NaN, very long text, decimals and JSON."""
_TYPES = {"int": "long", "float": "double", "bool": "boolean", "date": "date", "timestamp": "date"}
_TIMESTAMP_FORMAT = "%Y-%m-%dT%H:%M:%S%.6fZ"


def escape_field_name(column: str) -> str:
    """Return a field name that is not reserved, a path or a pattern. A leading `_` becomes `@`."""
    special_characters = r'[%@#.*^,"\\\x00-\x1f]|^\s|\s$'
    escaped = re.sub(
        special_characters, lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), column
    )
    return re.sub("^_", "@", escaped) or "%"


@lru_cache(4096)
def compute_tag(column: str, path: tuple[str, ...] = ()) -> str:
    digest = hashlib.blake2b(json.dumps([column, *path]).encode(), digest_size=6).digest()
    return base64.urlsafe_b64encode(digest).decode()


def encode_sortable(number: float) -> str:
    """Encode `number` as text whose lexicographic order is the numeric order."""
    (bits,) = struct.unpack(">Q", struct.pack(">d", number))
    return f"{bits ^ (2**64 - 1 if bits >> 63 else 2**63):016x}"


def build_mappings(fields: Fields) -> dict[str, Any]:
    properties: dict[str, Any] = {
        WORDS_FIELD: {"type": "text", "analyzer": "whitespace", "norms": False},
        NESTED_FIELD: {"type": "keyword", "doc_values": False},
        RAW_FIELD: {"type": "object", "enabled": False},
    }
    for field in fields.all:
        if field.kind != "json":
            properties[escape_field_name(field.column)] = {"type": _TYPES.get(field.kind, "keyword")}
    return {"dynamic": "strict", "properties": properties}


def encode_bulk_delete(positions: pl.DataFrame) -> bytes:
    """Return the NDJSON body for the bulk API that deletes the document of each position."""
    ids = pl.DataFrame({"_id": _build_document_ids(positions[SOURCE], positions[ROW])})
    return str(('{"delete":' + ids.to_struct().struct.json_encode() + "}\n").str.join().item()).encode()


def encode_bulk_request(rows: pl.DataFrame, fields: Fields) -> bytes:
    """Return the NDJSON body for the bulk API: an action line and a document line per row."""
    cells = dict(zip(rows.columns, rows.get_columns(), strict=True))
    document: dict[str, pl.Series] = {}
    raw_values: dict[str, pl.Series] = {}
    tagged: list[pl.Series] = []
    values: list[pl.Series] = []
    for field in fields.all:
        column, name = cells[field.column].alias("cell"), escape_field_name(field.column)
        if field.kind == "json":
            flattened = _flatten_json(column, field.column)
            tagged.append(flattened["words"])
            values.append(flattened["values"])
            raw_values[name] = column
            continue
        indexed, raw_value = column.to_frame().select(
            _get_indexed_value(field), _get_raw_value(field).alias("rest")
        )
        document[name] = indexed
        if raw_value.count():
            raw_values[name] = raw_value
        if field.kind == "text":
            distinct = (
                column.unique()
                .to_frame()
                .with_columns(tagged=_tag_words(pl.col("cell"), compute_tag(field.column)))
            )
            tagged.append(column.to_frame().join(distinct, "cell", "left", maintain_order="left")["tagged"])
    if tagged:
        document[WORDS_FIELD] = _combine_columns(
            tagged, pl.concat_str(pl.all(), separator=" ", ignore_nulls=True)
        )
    if values:
        document[NESTED_FIELD] = _combine_columns(values, pl.concat_list(pl.all()))
    if raw_values:
        document[RAW_FIELD] = pl.DataFrame(raw_values).to_struct()

    action = (
        pl.DataFrame({"_id": _build_document_ids(cells[SOURCE], cells[ROW])}).to_struct().struct.json_encode()
    )
    lines = pl.DataFrame({"action": '{"index":' + action + "}", "source": _encode_json(document)})
    output = io.BytesIO()
    lines.write_csv(output, include_header=False, separator="\n", quote_style="never")
    return output.getvalue()


def build_source_filter(fields: Fields) -> dict[str, list[str]]:
    """Return the `_source` filter for the fields that `to_rows` needs, or for all columns of a wide table."""
    names = [escape_field_name(field.column) for field in fields.all]
    included_fields = [escape_field_name(ARRIVAL), *names, *(f"{RAW_FIELD}.{name}" for name in names)]
    # OpenSearch makes one automaton of the names, and refuses a large one.
    return (
        {"includes": included_fields}
        if sum(map(len, included_fields)) < 10_000
        else {"excludes": [WORDS_FIELD, NESTED_FIELD]}
    )


def to_rows(documents: list[dict[str, Any]], fields: Fields) -> pl.DataFrame:
    columns = {}
    for field in fields.all:
        name = escape_field_name(field.column)
        stored = [document.get(name) for document in documents]
        raw_values = pl.Series(
            [document.get(RAW_FIELD, {}).get(name) for document in documents], dtype=pl.String
        )
        if field.kind == "timestamp":
            column = pl.Series(stored, dtype=pl.String).str.to_datetime(
                _TIMESTAMP_FORMAT, time_zone="UTC", time_unit="us"
            )
        elif field.kind == "date":
            column = pl.Series(stored, dtype=pl.String).str.to_date("%Y-%m-%d")
        elif field.kind in ("int", "bool"):
            column = pl.Series(stored, dtype=field.dtype)
        else:
            indexed_values = pl.Series(stored, dtype=pl.Float64 if field.kind == "float" else pl.String)
            column = raw_values.zip_with(raw_values.is_not_null(), indexed_values.cast(pl.String)).cast(
                field.dtype
            )
        columns[field.column] = column
    return pl.DataFrame(columns)


def _get_indexed_value(field: SearchField) -> pl.Expr:
    cell = pl.col("cell")
    if field.kind == "timestamp":
        return cell.dt.to_string(_TIMESTAMP_FORMAT)
    return (cell if field.kind == "date" else field.to_comparable(cell)).alias("cell")


def _get_raw_value(field: SearchField) -> pl.Expr:
    cell = pl.col("cell")
    if field.kind == "float":
        return (
            pl.when(field.dtype.is_decimal() | field.to_comparable(cell).is_null()).then(cell).cast(pl.String)
        )
    return (
        pl.when(cell.str.len_chars() > MAX_COMPARED_CHARS).then(cell)
        if field.dtype == pl.String
        else pl.lit(None)
    )


def _tag_words(text: pl.Expr, label: str | pl.Expr) -> pl.Expr:
    tokens, label = tokenize_column(text), pl.lit(label) if isinstance(label, str) else label
    separator = " " + label
    return pl.when(tokens != "").then(label + tokens.str.split(" ").list.join(separator))


def _flatten_json(cells: pl.Series, column: str) -> pl.DataFrame:
    """Return each JSON cell's words and values, tagged once for every prefix of their key path."""
    leaf_rows = [
        (row, compute_tag(column, path[:depth]), text)
        for row, cell in enumerate(cells)
        for path, text in nested.iter_leaves(cell)
        for depth in range(len(path) + 1)
    ]
    leaves = pl.DataFrame(
        leaf_rows, schema={"row": pl.UInt32, "tag": pl.String, "text": pl.String}, orient="row"
    )
    numbers = leaves.select(nested.as_number(pl.col("text"))).to_series()
    encoded_numbers = pl.Series(
        [None if number is None else encode_sortable(number) for number in numbers], dtype=pl.String
    )
    label = pl.col("tag")
    tagged_leaves = leaves.with_columns(
        words=_tag_words(pl.col("text"), label),
        text=label + "t" + pl.col("text").str.head(MAX_COMPARED_CHARS),
        number=label + "n" + encoded_numbers,
    )
    # A dot separates values, so that no phrase matches across two of them.
    rows = tagged_leaves.group_by("row").agg(
        pl.col("words").str.join(" . "), values=pl.col("text").append(pl.col("number")).drop_nulls()
    )
    all_rows = pl.select(row=pl.int_range(cells.len(), dtype=pl.UInt32))
    return all_rows.join(rows, "row", "left", maintain_order="left").with_columns(
        pl.col("values").fill_null([])
    )


def _combine_columns(columns: list[pl.Series], joined: pl.Expr) -> pl.Series:
    return pl.DataFrame({str(n): column for n, column in enumerate(columns)}).select(joined).to_series()


def _encode_json(document: dict[str, pl.Series]) -> pl.Series:
    return pl.DataFrame(document).to_struct().struct.json_encode()


def _build_document_ids(sources: pl.Series, rows: pl.Series) -> pl.Series:
    """`source:row`. An id over 512 bytes would fail the whole request, so a long source is hashed."""
    long = sources.filter(sources.str.len_bytes() > 480).unique()
    short = sources.replace({source: hashlib.sha256(source.encode()).hexdigest() for source in long})
    return short + ":" + rows.cast(pl.String)
