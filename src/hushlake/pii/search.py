"""Find spans in a column's cells, with what the rest of the column and the fields' names add."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.pii import cards
from hushlake.pii.cells import map_text
from hushlake.pii.detector import Detector
from hushlake.pii.forms import normalize_value
from hushlake.pii.headers import read_header
from hushlake.pii.namesakes import find_namesakes
from hushlake.pii.text import Spans, find_spans


def search_cells(
    texts: pl.Series, detector: Detector, fields: pl.Series | None = None, content_hint: str = ""
) -> Spans:
    """The spans in each text, which is read as if its field's name stood before it.

    `content_hint` is the argument of the action `spans`.
    """
    if fields is None:
        spans = _drop_ids(find_spans(texts, detector), texts, content_hint)
        if content_hint in ("things", "brands") and len(spans.row):
            spans = filter_spans(spans, ~find_namesakes(spans, texts, content_hint == "brands"))
        return _drop_locations(spans, texts)
    labels = fields.fill_null("") + ": "
    spans = find_spans(labels + texts, detector)
    shift = labels.str.len_bytes().to_numpy()[spans.row]
    spans = spans._replace(start=np.maximum(spans.start - shift, 0), end=spans.end - shift)
    spans = _drop_ids(filter_spans(spans, spans.end > 0), texts, content_hint)
    field_hints = np.array([read_header(name or "").holds for name in fields.gather(spans.row)], str)
    keep = field_hints == ""
    for kind in set(field_hints) - {""}:  # {"city": "Charlotte"}
        keep[field_hints == kind] = ~find_namesakes(
            filter_spans(spans, field_hints == kind), texts, kind == "brands"
        )
    return filter_spans(spans, keep)


def filter_spans(spans: Spans, keep: NDArray[np.bool_]) -> Spans:
    row, start, end, type, reason = (part[keep] for part in spans[:5])
    return spans._replace(row=row, start=start, end=end, type=type, reason=reason)


def _drop_locations(spans: Spans, texts: pl.Series) -> Spans:
    """Drop PERSON spans in cells that are entirely a place name: Sierra Leone, São José dos Campos."""
    suspects = np.flatnonzero(spans.type == spans.types.index("PERSON"))
    if not len(suspects):
        return spans
    from hushlake.pii.text.lexicon import look_up

    cells = texts.gather(spans.row[suspects])
    short = (cells.str.len_bytes() <= 60).to_numpy()
    suspects, cells = suspects[short], cells.filter(short)
    known, gaps = look_up(cells), cells.str.count_matches(" ", literal=True)
    # Many one-word countries and two-word towns are also people's names.
    is_location = (known["country"] & (gaps >= 1)) | (known["place"] & (gaps >= 2))
    keep = np.ones(len(spans.row), bool)
    keep[suspects] = ~is_location.to_numpy()
    return filter_spans(spans, keep)


def _drop_ids(spans: Spans, texts: pl.Series, content_hint: str) -> Spans:
    """Drop CARD spans in cells that match the id ranges of `content_hint`. Some ids pass Luhn by chance."""
    suspects = np.flatnonzero(spans.type == spans.types.index("CARD"))
    if not len(suspects) or not content_hint:
        return spans
    keep = np.ones(len(spans.row), bool)
    cells = texts.gather(spans.row[suspects])
    if not cells.str.contains(r"^\d+$").all():  # The scan, too, judged them without their formatting.
        cells = map_text(cells, normalize_value)
    keep[suspects] = ~cards.match_id_ranges(cards.to_integers(cells), content_hint)
    return filter_spans(spans, keep)
