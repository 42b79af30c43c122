"""Discard the names and addresses that the tagger reads into random strings, such as base64 ids."""

import numpy as np

from hushlake.jit import kernel, shared_step
from hushlake.pii.text import chars
from hushlake.pii.text.tokens import Array

_MIN_LENGTH, _MIN_NAME_LENGTH = 16, 3  # of a random string, and of a name that survives inside one
_ALPHANUMERIC = np.array([code < 128 and (chr(code).isalnum() or code == 43) for code in range(256)])
_BASE64 = _ALPHANUMERIC | np.array([chr(code) in "/_-" for code in range(256)])


@shared_step
def _is_irregular(symbols: Array, start: int, end: int) -> bool:
    """Whether symbols[start:end] has no space, few runs of lower case, and many changes of case or class."""
    change_count = word_length = lower_count = 0
    for index in range(start, end):
        previous, symbol, following = symbols[index - 1], symbols[index], symbols[index + 1]
        if not _BASE64[symbol]:
            return False
        lower_count += symbol >= chars.A
        word_length += symbol >= chars.A and (previous >= chars.A or following >= chars.A)
        change_count += index > start and (
            (previous >= chars.A and chars.UPPER_A <= symbol <= chars.UPPER_Z)
            or (chars.ZERO <= previous <= chars.NINE and symbol >= chars.UPPER_A)
        )
    return lower_count > 0 and 8 * change_count >= end - start and 20 * word_length < 11 * (end - start)


@kernel
def drop_random_fragments(symbols: Array, findings: Array, is_model: Array) -> Array:
    """`findings` without those from a source in `is_model` that lie within a random string."""
    count = 0
    for row in range(len(findings)):
        start, end = findings[row, 0], findings[row, 1]
        if is_model[findings[row, 2]]:
            # A regular name keeps its own segment, so that a random suffix does not hide it: Ann_Lee_x7Kp2Qz.
            is_regular = end - start >= _MIN_NAME_LENGTH and not _is_irregular(symbols, start, end)
            alphabet = _ALPHANUMERIC if is_regular else _BASE64
            while alphabet[symbols[start - 1]] and findings[row, 0] - start < 2 * _MIN_LENGTH:
                start -= 1
            while alphabet[symbols[end]] and end - findings[row, 1] < 2 * _MIN_LENGTH:
                end += 1
            if end - start >= _MIN_LENGTH and _is_irregular(symbols, start, end):
                continue
        for column in range(3):
            findings[count, column] = findings[row, column]
        count += 1
    return findings[:count]
