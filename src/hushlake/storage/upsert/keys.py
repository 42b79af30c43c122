"""The text and the hash of a row's id. Stored files are placed by them, so neither may ever change."""

import zlib
from collections.abc import Sequence

import numpy as np
import polars as pl

from hushlake.lake.buckets import HASH, HASH_BITS
from hushlake.tables import select_column
from hushlake.workspace.keys import derive_key

KEY = "_key"


def encode_ids(rows: pl.DataFrame, id_columns: Sequence[str]) -> pl.Series:
    """Return a text for each row that is equal exactly where the masked ids are."""
    parts = []
    for name in id_columns:
        column, dtype = select_column(name), rows.schema[name]
        if dtype == pl.Binary:
            column = column.bin.encode("hex")
        text = (column.to_physical() if dtype.is_temporal() else column).cast(pl.String)
        parts += [text.str.len_bytes(), text] if len(id_columns) > 1 else [text]
    return rows.select(pl.concat_str(parts, separator=":").alias(KEY)).to_series()


def compute_id_hashes(encoded_ids: pl.Series, key: bytes) -> pl.Series:
    """Return a keyed multiply-shift hash of each id's CRC-32, in `HASH_BITS` bits."""
    multiplier, addend = np.frombuffer(derive_key(key, "buckets")[:16], "<u8")
    texts = encoded_ids.fill_null("").cast(pl.Binary).to_list()
    hashes = np.fromiter(map(zlib.crc32, texts), np.uint64, len(texts)) * (multiplier | 1) + addend
    # A second round, since CRC-32 is linear and so leaves consecutive ids in a pattern.
    hashes = (hashes ^ hashes >> 32) * np.uint64(0x9E3779B97F4A7C15)
    return pl.Series(HASH, (hashes >> 64 - HASH_BITS).astype(np.int64))
