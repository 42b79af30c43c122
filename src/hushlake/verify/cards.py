"""Find card numbers in a column by issuer range and checksum, independently of `hushlake.pii`.

One random number in ten passes the Luhn check. So candidates are grouped by layout, and a group counts
only if most of it is valid, or if far more of it is valid than chance explains.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

_ISSUER_RANGES = (
    r"4\d{15}(?:\d{3})?",  # Visa
    r"(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}",  # Mastercard
    r"3[47]\d{13}",  # American Express
    r"3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?",  # Diners Club
    r"35(?:2[89]|[3-8]\d)\d{12}",  # JCB
    r"(?:6011|64[4-9]\d|6[25]\d\d)\d{12}(?:\d{3})?",  # Discover, UnionPay and RuPay
    r"(?:5018|5020|5038|5893|6304|6759|676[1-3]|220[0-4])\d{12}(?:\d{2,3})?",  # Maestro and Mir
)
_ISSUED = rf"^(?:{'|'.join(_ISSUER_RANGES)})$"
_MONTH = "(?:0[1-9]|1[0-2])"
_TRACK = rf"(?:^|[^0-9A-Fa-f]|\bB)[0-9]{{13,19}}(?:[=Dd]|\^[^^]{{0,26}}\^)[0-9]{{2}}{_MONTH}[0-9]{{3}}"
_EXPIRY = rf"^(?:{_MONTH}(?:20)?[1-3]\d|[1-3]\d{_MONTH})(?:\d{{3,4}})?$"
_CARD_WORD = r"(?i)card|karte|carte|tarjeta|cart[aã]o|(?-u:\b(?:pan|cc|visa|amex|cvv|cvc)\b)"
_SEPARATOR = r"[\s._/*|,-]{1,3}"
_STANDARD_GROUPS = (
    rf"[0-9]{{4,}}(?:(?:{_SEPARATOR}[0-9]{{4}}){{3}}|{_SEPARATOR}[0-9]{{6}}{_SEPARATOR}[0-9]{{4}})[0-9]*"
)
_DATE = r"\b(?:\d{4}-\d\d-\d\d|\d\d-\d\d-\d{4})\b"
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_LUHN_PAIR_SUMS = np.array([n % 10 + sum(divmod(n // 10 * 2, 10)) for n in range(100)], np.uint8)
_MAJORITY = 0.51
_LUHN_CHANCE = 0.1
_MAX_FALSE_ALARM_RATE = 1e-6
_MIN_UNANIMOUS_COUNT = 3
_MAX_EMBEDDED_OFFSET = 100
_MIN_ID_COUNT, _OUTLIER_SPAN_COUNT, _MIN_OUTLIER_DISTANCE = 10, 10, 1e9
_DIGITS = pl.col("digits")
_LENGTH = _DIGITS.str.len_bytes()


def find_cards(texts: pl.DataFrame, known_cards: pl.Series) -> pl.DataFrame:
    """Return `cell`, `digits` and `kind` for each card number in one column's `cell` and `text` pairs.

    A number in `known_cards` counts wherever it occurs, whatever the rest of its group.
    """
    texts = texts.filter(pl.col("text").str.contains(r"(?:[0-9][^0-9A-Za-z]{0,3}){13}"))
    if texts.is_empty():
        return pl.DataFrame(schema=dict.fromkeys(("cell", "digits", "kind"), pl.String))
    texts = texts.with_columns(has_card_word=pl.col("text").str.contains(_CARD_WORD))
    tracks = _extract(texts, _TRACK).with_columns(_DIGITS.str.extract(r"([0-9]{13,19})"))
    runs = _extract_digit_runs(texts)
    matches = {
        "card track data": [tracks.filter(_check_luhn(tracks["digits"]))],
        "a card number": [_select_cards(runs.filter(_LENGTH <= 19), known_cards)],
        "a card number outside the range of the column's ids": [_select_outliers(runs)],
        "a card number with separators": [_select_cards(_extract_split_numbers(texts), known_cards)],
        "a card number inside a longer number": _find_embedded_cards(runs, known_cards),
    }
    frames = (
        frame.select("cell", "digits", kind=pl.lit(kind))
        for kind, kind_frames in matches.items()
        for frame in kind_frames
    )
    return pl.concat(frames).unique(["cell", "digits"], keep="first", maintain_order=True)


def filter_cards(values: pl.Series) -> pl.Series:
    issued = values.filter(values.str.contains(f"(?-u){_ISSUED}"))
    return issued.filter(_check_luhn(issued))


def _extract(texts: pl.DataFrame, pattern: str) -> pl.DataFrame:
    matches = texts.with_columns(digits=pl.col("text").str.extract_all(pattern))
    return matches.explode("digits").drop_nulls("digits")


def _extract_digit_runs(texts: pl.DataFrame) -> pl.DataFrame:
    words = _extract(texts, r"(?:[0-9]\.)?[0-9A-Za-z]*[0-9]{14}[0-9A-Za-z]*")
    is_hash = _DIGITS.str.contains(r"^(?:0x)?[0-9a-fA-F]{20,}$") & _DIGITS.str.contains("[a-fA-F]")
    is_fraction = _DIGITS.str.contains(".", literal=True)
    words = words.filter(~is_hash, ~is_fraction).with_columns(_DIGITS.str.extract_all("[0-9]{14,}"))
    # Ids of one column vary in length, so whole cells form one group. In text, each length is its own.
    layout = pl.when(pl.col("text").str.contains(r"^-?[0-9]+$")).then(0).otherwise(_LENGTH)
    return words.explode("digits").with_columns(layout=layout, min_share=_get_min_share(False))


def _extract_split_numbers(texts: pl.DataFrame) -> pl.DataFrame:
    texts = texts.filter(pl.col("text").str.contains(rf"[0-9]{_SEPARATOR}[0-9]"))
    texts = texts.with_columns(pl.col("text").str.replace_all(f"{_UUID}|{_DATE}", "x"))
    standard = _extract(texts, _STANDARD_GROUPS).with_columns(layout=0, min_share=_get_min_share(True))
    # A sign or a decimal mark before the digits makes them a phone number or a list of amounts.
    irregular = _extract(texts, r"(?:\+|[0-9][.,:/])?[0-9]+(?:[\s-]{1,3}[0-9]+)+")
    irregular = irregular.filter(~_DIGITS.str.contains("[+.,:/]"))
    irregular = irregular.with_columns(layout=1, min_share=_get_min_share(False))
    numbers = pl.concat([standard, irregular]).with_columns(_DIGITS.str.replace_all("[^0-9]", ""))
    return numbers.filter(_LENGTH.is_between(14, 19))


def _find_embedded_cards(runs: pl.DataFrame, known_cards: pl.Series) -> Iterator[pl.DataFrame]:
    runs = runs.filter(_LENGTH > 16).with_columns(run=_DIGITS, layout=_LENGTH)
    for width in (15, 16):
        for offset in range(_MAX_EMBEDDED_OFFSET):
            if (long_runs := runs.filter(offset + width <= _LENGTH)).is_empty():
                break
            # A long run has many windows. A lone match needs a position that something else confirms.
            before, after = pl.col("run").str.head(offset), pl.col("run").str.slice(offset + width)
            is_delimited = before.str.contains("^0*$") & after.str.contains(f"^$|{_EXPIRY}")
            is_labelled = pl.col("has_card_word") & ((before == "") | (after == ""))
            min_share = pl.when(is_delimited | is_labelled).then(_MAJORITY).otherwise(np.inf)
            windows = long_runs.with_columns(_DIGITS.str.slice(offset, width), min_share=min_share)
            yield _select_cards(windows, known_cards)


def _select_outliers(runs: pl.DataFrame) -> pl.DataFrame:
    """Keep the valid whole-cell numbers that are far outside the range of the invalid ones (the ids)."""
    numbers = runs.filter(pl.col("layout") == 0, _LENGTH <= 19)
    passes_luhn = _check_luhn(numbers["digits"])
    ids, valid = numbers["digits"].filter(~passes_luhn).cast(pl.Float64), numbers.filter(passes_luhn)
    if ids.n_unique() < _MIN_ID_COUNT:
        return valid.clear()
    low, high = ids.to_numpy().min(), ids.to_numpy().max()
    margin = max((high - low) * _OUTLIER_SPAN_COUNT, _MIN_OUTLIER_DISTANCE)
    is_outlier = ~_DIGITS.cast(pl.Float64).is_between(low - margin, high + margin)
    return valid.filter(is_outlier, _DIGITS.str.contains(_ISSUED))


def _get_min_share(is_card_layout: bool) -> pl.Expr:
    """Half of a group is enough where the layout or a word suggests a card. Otherwise it takes a majority."""
    return pl.when(pl.col("has_card_word") | is_card_layout).then(0.5).otherwise(_MAJORITY)


def _select_cards(candidates: pl.DataFrame, known_cards: pl.Series) -> pl.DataFrame:
    """Keep the valid candidates that are known, or whose group of distinct candidates is not chance."""
    candidates = candidates.with_columns(
        passes_luhn=_check_luhn(candidates["digits"]), is_issued=_DIGITS.str.contains(_ISSUED)
    )
    passes_luhn, is_issued, keys = pl.col("passes_luhn"), pl.col("is_issued"), ["layout", "has_card_word"]
    valid = candidates.filter(passes_luhn, is_issued)
    if valid.is_empty():
        return valid
    # Some ids, such as a French SIRET, have a Luhn digit too. Those outside the issuer ranges reveal that.
    chance = passes_luhn.filter(~is_issued).mean().fill_null(0).clip(_LUHN_CHANCE)
    valid_count, expected_count = (passes_luhn & is_issued).sum(), is_issued.sum() * chance
    # The Chernoff bound on the logarithm of the probability of that many valid numbers.
    log_probability = valid_count - expected_count - valid_count * (valid_count / expected_count).log()
    is_improbable = (valid_count > expected_count) & (log_probability < np.log(_MAX_FALSE_ALARM_RATE))
    is_unanimous = (valid_count == pl.len()) & (valid_count >= _MIN_UNANIMOUS_COUNT)
    groups = (
        candidates.unique([*keys, "digits"])
        .group_by(keys)
        .agg(share=valid_count / pl.len(), is_significant=is_improbable | is_unanimous)
    )
    return valid.join(groups, keys).filter(
        (pl.col("share") >= pl.col("min_share"))
        | pl.col("is_significant")
        | _DIGITS.is_in(known_cards.implode())
    )


def _check_luhn(digits: pl.Series) -> pl.Series:
    """`digits` holds up to 19 ASCII digits a value, which fit 64 bits."""
    remaining, total = digits.cast(pl.UInt64).to_numpy(), np.zeros(len(digits), np.uint8)
    for _ in range(10):
        remaining, pair = np.divmod(remaining, 100)
        total += _LUHN_PAIR_SUMS[pair]
    return pl.Series(total % 10 == 0)
