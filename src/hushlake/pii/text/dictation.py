"""Convert dictated numbers and spelled-out words to their written form."""

import re
from collections.abc import Iterator
from itertools import groupby

# Each line counts up from zero. Accents are absent, since the rules read normalised symbols.
_CARDINALS = """
zero|oh|nought one two three four five six seven eight nine|niner ten eleven twelve thirteen fourteen fifteen
null eins zwei|zwo drei vier funf|fuenf sechs sieben acht neun zehn elf zwolf
cero uno dos tres cuatro cinco seis siete ocho nueve diez once doce trece catorce quince
zero un deux trois quatre cinq six sept huit neuf dix onze douze treize quatorze quinze
zero um|uma dois|duas tres quatro cinco seis|meia sete oito nove dez
zero uno due tre quattro cinque sei sette otto nove dieci
nul een twee drie vier vijf zes zeven acht negen tien
"""
_ORDINALS = """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth
fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"

_NUMBERS = {
    word: number
    for line in _CARDINALS.splitlines()
    for number, spellings in enumerate(line.split())
    for word in spellings.split("|")
}
_NUMBERS |= {"sixteen": 16, "seventeen": 17, "eighteen": 18, "nineteen": 19}
_NUMBERS |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}
_DAYS = {word: day for day, word in enumerate(_ORDINALS.split(), 1)} | {"thirtieth": 30}
_REPEATS = {"double": 2, "triple": 3, "treble": 3}
_LITERALS = {"hundred": "00", "thousand": "000", "dash": "", "hyphen": "", "um": "1", "uh": "", "er": ""}
NUMBER_WORDS = (*_NUMBERS, *_DAYS, *_REPEATS, *_LITERALS)

# Grouped by initial, because `re` tries every alternative in turn.
_WORD = "|".join(
    f"{initial}(?:{'|'.join(word[1:] for word in words)})"
    for initial, words in groupby(sorted(NUMBER_WORDS, reverse=True), key=lambda word: word[0])
)
_ITEM = rf"(?:{_WORD}|\d{{1,4}})\b"
_SPOKEN = re.compile(rf"\b{_ITEM}(?:(?:[,.]{{0,3}} {{1,2}}|-| - |,?\r?\n){_ITEM}){{1,60}}")
_SPELLED = re.compile(r"(?<![\w'])[A-Za-z\d](?:(?:[ -]|[,.] | - )[A-Za-z\d](?![\w'])){3,60}")
_PHONE_DIGITS = re.compile(r"^([2-9]\d\d)([2-9]\d\d)(\d{4})$")
_PREVIOUS_WORD = re.compile(r"(?<![\w'])(\w+)[ -]\Z")
_SYMBOL_WORDS = ("dot", "underscore", "dash", "hyphen")


def find_dictated(symbols: str, start: int, end: int) -> Iterator[tuple[int, int, str]]:
    """Yield the start, end and written form of each dictated value in symbols[start:end]."""
    for match in _SPELLED.finditer(symbols, start, end):
        yield *match.span(), "".join(filter(str.isalnum, match[0]))
    for match in _SPOKEN.finditer(symbols[start:end].lower()):
        words = re.findall(r"\w+", match[0])
        if not all(map(str.isdigit, words)):
            # Without separators, a North American phone number would need a label.
            number = _PHONE_DIGITS.sub(r"\1-\2-\3", _convert_number(words))
            yield start + match.start(), start + match.end(), number


def find_local_part_start(symbols: str, start: int) -> int:
    """The start of a dictated email address whose last word before "at" is at `start`: "k i m at"."""
    while previous := _PREVIOUS_WORD.search(symbols, max(start - 32, 0), start):
        word, following = previous[1].lower(), symbols[start : start + 12].partition(" ")[0].lower()
        if len(word) > 1 and word not in _SYMBOL_WORDS and following not in (*_SYMBOL_WORDS, *_NUMBERS):
            break
        start = previous.start()
    return start


def _convert_number(words: list[str]) -> str:
    """The digits of number words: "forty one double five" is 4155, and "third nineteen ten" is 3th 1910."""
    digits, repeat_count, previous = "", 1, ""
    is_english = any(
        word in ("one", "two", "three", "four", "five", "seven", "eight", "nine") for word in words
    )
    for word in words:
        number = _DAYS.get(word, _NUMBERS.get(word))
        value = _LITERALS.get(word, word) if number is None else str(number)
        if word in _REPEATS:
            repeat_count = _REPEATS[word]
        elif word != "um" or not is_english:  # a hesitation in English, and 1 in Portuguese
            if previous == "thousand" or (previous in _TENS.split() and len(value) == 1 and value != "0"):
                digits = digits[: -len(value) or None]
            digits += value * repeat_count + "th " * (word in _DAYS)
            repeat_count = 1
        previous = word
    return digits.rstrip()
