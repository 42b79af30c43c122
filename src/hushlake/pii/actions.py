"""Each action as a function that replaces whole cells."""

from collections.abc import Callable
from functools import partial

import polars as pl

from hushlake.errors import HushlakeError
from hushlake.pii.cells import SMALL_BATCH_SIZE, as_text, is_text, map_text
from hushlake.pii.encryption import Cipher
from hushlake.pii.generalise import build_generaliser
from hushlake.pii.keys import KEYGEN_COMMAND
from hushlake.pii.policy import MASK, Rule
from hushlake.pii.pseudonyms import Pseudonymiser

Action = Callable[[pl.Series], pl.Series]


def build_action(rule: Rule, key: bytes | str | None) -> Action:
    """Return the function that applies `rule` to cells. For `drop` it returns empty strings, which only spans
    use.
    """
    if rule.keyed:
        if key is None:
            raise HushlakeError(
                f"The action {rule.name!r} needs a secret key. Set HUSHLAKE_KEY or give --key-file "
                f"(in Python, pass key=). Make one with: {KEYGEN_COMMAND}"
            )
        if rule.name == "encrypt":
            return Cipher(key).encrypt
        return Pseudonymiser(key, rule.entity, rule.argument)
    match rule.name:
        case "redact":
            return redact if rule.argument is None else partial(_fill, text=rule.argument)
        case "label":
            return partial(_fill, text=f"<{rule.entity or 'PII'}>")
        case "drop":
            return partial(_fill, text="")
        case "partial":
            return lambda cells: map_text(
                as_text(cells), partial(_mask_prefix, visible_length=rule.visible_length)
            )
        case "generalise":
            coarsen = build_generaliser(rule.level)
            return lambda cells: map_text(as_text(cells), lambda text: coarsen(text.strip()) or MASK)
    return lambda cells: cells


def redact(cells: pl.Series) -> pl.Series:
    return _fill(cells, MASK) if is_text(cells.dtype) else cells.clear(len(cells))


def _fill(cells: pl.Series, text: str) -> pl.Series:
    if not cells.has_nulls():
        return pl.Series(cells.name, [text], pl.String).new_from_index(0, len(cells))
    if len(cells) <= SMALL_BATCH_SIZE:
        return pl.Series(cells.name, [None if cell is None else text for cell in cells.to_list()], pl.String)
    return pl.select(pl.when(cells.is_not_null()).then(pl.lit(text))).to_series().alias(cells.name)


def _mask_prefix(text: str, visible_length: int) -> str:
    """Replace all but the last `visible_length` characters by `*`, or all if `text` is under twice that
    length.
    """
    text = text.rstrip()
    return (
        text[-visible_length:].rjust(len(text), "*") if len(text) >= 2 * visible_length else "*" * len(text)
    )
