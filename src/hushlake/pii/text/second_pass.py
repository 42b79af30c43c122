"""Run the label, payment and decoding rules at the sites that the prefilter selects."""

from collections.abc import Iterator

import numpy as np

from hushlake.jit import kernel
from hushlake.pii.detector import Detector
from hushlake.pii.text.alphabet import OTHER_LETTER
from hushlake.pii.text.decoding import DecodedRow, find_replacements
from hushlake.pii.text.dictation import find_local_part_start
from hushlake.pii.text.fields import find_labelled_values
from hushlake.pii.text.payment import find_payment_data, find_security_codes, find_split_cards
from hushlake.pii.text.site_kinds import LABEL, PAYMENT, SPLIT_CARD
from hushlake.pii.text.tokens import START, Array, TokenizedText
from hushlake.pii.text.values import Finding

_LETTER_PLACEHOLDER, _MARK_PLACEHOLDER = ord("é"), ord("¤")


@kernel
def _encode_latin1(symbols: Array) -> Array:
    """Return `symbols` as the rules read them: "é" for any non-ASCII letter, and "¤" for any other symbol."""
    encoded = np.empty_like(symbols)
    for index in range(len(symbols)):
        placeholder = _LETTER_PLACEHOLDER if symbols[index] == OTHER_LETTER else _MARK_PLACEHOLDER
        encoded[index] = symbols[index] if symbols[index] < OTHER_LETTER else placeholder
    return encoded


class SecondPass:
    def __init__(self, text: TokenizedText, data: Array, sites: Array) -> None:
        self._origin, self._data, self._sites = text.origin, data, sites.tolist()
        self._label_spans: list[int] = []  # start << 32 | end
        length = text.tokens[-1, START] + 1
        self._symbols = str(_encode_latin1(text.symbols[:length]).data, "latin-1")

    def find_labelled(self, detector: Detector) -> Iterator[Finding]:
        """The values that labels name, as spans of symbols."""
        symbols, row, row_start, row_end = self._symbols, "", 0, 0
        for kind, start, end in self._sites:
            if kind != LABEL:
                continue
            if start > row_end:
                row_start, row_end = symbols.rfind("\0", 0, start) + 1, symbols.find("\0", end)
                row = symbols[row_start:row_end]
            if not (term := symbols[start:end]).isascii():
                term = self._data[self._origin[start] : self._origin[end]].tobytes().decode()
            for first, last, type in find_labelled_values(
                row, start - row_start, end - row_start, term, detector
            ):
                # "Nino" before a number may be a person, but "NINO" is not.
                if end - start > 7 or not term.istitle():
                    self._label_spans += (start << 32 | end, start << 32 | row_start + last)
                yield row_start + first, row_start + last, type

    def are_labels(self, findings: Array) -> Array:
        """Which findings are exactly a label that `find_labelled` used, with or without its value."""
        if not self._label_spans:
            return np.zeros(len(findings), np.bool_)
        labels, spans = np.sort(self._label_spans), findings[:, 0] << 32 | findings[:, 1]
        return np.asarray(labels.take(labels.searchsorted(spans), mode="clip") == spans)

    def extend_dictated_emails(self, emails: Array) -> Array:
        """The findings `emails`, each starting at the first word of its dictated local part."""
        emails[:, 0] = [find_local_part_start(self._symbols, start) for start in emails[:, 0].tolist()]
        return emails

    def find_payment_data(self, card_ends: list[int]) -> Iterator[Finding]:
        """Payment data in the selected rows, and a security code after each of `card_ends`."""
        for kinds, start, end in self._sites:
            if kinds & PAYMENT:
                yield from find_payment_data(self._symbols, start, end)
            if kinds & SPLIT_CARD:
                yield from find_split_cards(self._symbols, start, end)
        yield from find_security_codes(self._symbols, card_ends)

    def decode_rows(self) -> Iterator[DecodedRow]:
        for kinds, start, end in self._sites:
            if kinds != LABEL and (replacements := find_replacements(self._symbols, kinds, start, end)):
                yield DecodedRow(self._data, self._origin, start, end, replacements)
