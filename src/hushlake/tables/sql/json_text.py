"""Read a field or an item of JSON text, as text."""

import hashlib
import json
import re
from functools import partial

import polars as pl

from hushlake.tables.columns import evaluate_once
from hushlake.tables.sql.values import UnsupportedExpressionError

_UNSAFE_IN_PATH = re.compile(r"['\\]")
_MAX_KEY_LENGTH = 1000


def extract_member(text: pl.Expr, key: str | int) -> pl.Expr:
    """Return member `key` of JSON `text`. For a non-array, a 1-based index gives a character, as in
    DuckDB.
    """
    if isinstance(key, int):
        return evaluate_once(partial(_extract_item, index=key - 1), text)
    if not _UNSAFE_IN_PATH.search(key):
        return text.str.json_path_match(f"$['{key}']")
    if len(key) > _MAX_KEY_LENGTH:
        raise UnsupportedExpressionError(
            f"a key with a quote or a backslash has at most {_MAX_KEY_LENGTH:,} characters"
        )
    # Polars' JSONPath has no reliable escape. So the key is renamed in the text, and renamed back in the
    # result, where a nested object may have it too.
    safe_key = hashlib.sha256(key.encode()).hexdigest()
    pattern = rf'([{{,]\s*)"{"".join(map(_build_character_pattern, key))}"\s*:'
    member = text.str.replace_all(pattern, f'${{1}}"{safe_key}":').str.json_path_match(f"$['{safe_key}']")
    return member.str.replace_all(f'"{safe_key}"', json.dumps(key, ensure_ascii=False), literal=True)


def _extract_item(cell: pl.Expr, index: int) -> pl.Expr:
    item = cell.str.json_path_match(f"$[{index}]")
    return pl.when(cell.str.starts_with("[")).then(item).otherwise(cell.str.slice(index, 1))


def _build_character_pattern(character: str) -> str:
    """A regex for each spelling of `character` inside a JSON string."""
    code_units = character.encode("utf-16-be").hex(" ", 2).split()
    unicode_escape = "".join(rf"\\u(?i:{unit})" for unit in code_units)
    spelling = (
        r"\\?/" if character == "/" else pl.escape_regex(json.dumps(character, ensure_ascii=False)[1:-1])
    )
    return f"(?:{spelling}|{unicode_escape})"
