"""Find personal data inside free text."""

from hushlake.pii.text.search import Spans, find, find_spans

__all__ = ["Spans", "find", "find_spans"]
