"""Count the evidence for and against a column's values being people's names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import polars as pl

_LETTERS = r"(?:[^\W\d_]|[\u0300-\u036f\u0900-\u0e7f'’])+"  # with the marks of Indic scripts and Thai
_SHAPE = re.compile(rf"(?!.*\.[a-z]{{2,4}}$){_LETTERS}(?:[ ,.()-]{{1,3}}{_LETTERS}){{0,6}}[.)]?")
_UNSPACED = re.compile("[\u3400-\u9fff\uac00-\ud7af]{1,4}[^\\W市县縣区區省町村郡시군구동면리읍도a-z]")
ORGANISATION_PATTERN = re.compile(
    r"(?i)\b(?:inc|llc|llp|ltd|plc|corp|co|company|group|groupe|grupo|grupa|holdings?|partners|sons|and|und|et|gmbh|ag|kg|"
    r"ohg|ug|ab|hb|oyj?|aps|asa|[bn]\.?v|s\.?a|a\.ş|s\.?l|s\.?r\.?l|s\.?p\.?a|sarl|sas|ltda|kft|ооо|оао|зао|ип|"
    r"lda|filhos|s/a|s\.r\.o|v\.o\.s|[ak]\.s|d\.d|d\.o\.o|gbr|scs|snc|sca|pty|pvt)\b|&|公司|会社|회사"
)
_NUMERIC_CHARACTERS = "0123456789 .,:/+-"
_TITLES = "mr mrs ms miss mx dr prof sir herr frau sr sra srta dott sig mme pan pani bay bayan"
_PARTICLES = "de del della di da do dos das du la le van von der den ten ter bin binti al el y"
NAME_AFFIXES = frozenset(f"{_TITLES} {_PARTICLES} jr ii iii iv md phd dds dvm".split())
_HANDLE = re.compile(r"(?:@|\d{1,12}[._:#-]?)?([A-Za-z][a-z]+|[a-z])[._-]?([A-Za-z][a-z]*)?[._-]?\d{0,12}")
# A record's number with up to three words: 1042_lopez, LOPEZ#1042, cust/1042/lopez.
_COMPOSITE_KEY = re.compile(r"(?=.*\d{3})(?!.* .* |.*@)[\W\d_]*(?:(?:[^\W\d_]|')++[\W\d_]*){1,3}")
_KEY_WORD = re.compile(r"(?:[^\W\d_]|'){3,}")
_MIN_DISTINCT_NAMES = 6
_ENDING = re.compile(r"\.(?:[a-z]{2}|com|net|org|biz|info|edu|gov|txt|csv|pdf|png|jpg|html|json)$")


class WordFlags(NamedTuple):
    first: bool
    last: bool
    word: bool
    place: bool
    country: bool

    @property
    def name(self) -> bool:
        return self.first or self.last

    @property
    def ordinary(self) -> bool:
        return self.word or self.place or self.country


def count_name_evidence(values: Counter[str]) -> Iterator[tuple[str, float]]:
    non_numeric = [text for text in values if text.strip(_NUMERIC_CHARACTERS)]
    parts = {text: _split_name(text) for text in non_numeric if len(text) <= 70 and _SHAPE.fullmatch(text)}
    handles = {
        text: splits for text in non_numeric if (splits := _split_login(re.split(r"[;,|](?!\d+$)", text)[0]))
    }
    keys = {
        text: _KEY_WORD.findall(text)
        for text in non_numeric
        if len(text) <= 48 and _COMPOSITE_KEY.fullmatch(text)
    }
    yield (
        "firm",
        sum(values[text] for text in non_numeric if len(text) > 4 and ORGANISATION_PATTERN.search(text)),
    )
    lookup_words = {*parts, *(part for name_parts in parts.values() for part in name_parts)}
    lookup_words.update(text[:cut] for text in parts if _UNSPACED.fullmatch(text) for cut in (1, 2))
    lookup_words.update(part for splits in handles.values() for split in splits for part in split)
    lookup_words.update(word for key_words in keys.values() for word in key_words)
    if not lookup_words:
        return
    from hushlake.pii.text.lexicon import look_up

    words = list(lookup_words)
    kinds = look_up(pl.Series(words))
    flags = (kinds[kind].to_list() for kind in WordFlags._fields)
    known = dict(zip(words, map(WordFlags, *flags, strict=True), strict=True))
    counts: defaultdict[str, float] = defaultdict(float)
    for text, name_parts in parts.items():
        for test in ("name shape", *_classify_name(text, name_parts, known)):
            counts[test] += values[text]
    for text, name_parts in parts.items():
        # Each value counts once, or the many "Unassigned" would speak for the few names among them.
        for test in _classify_non_person(text, known[text], [known[part] for part in name_parts]):
            counts[test] += values.total() / len(values)
    for text, splits in handles.items():
        if not known[splits[0][0]].word and any(all(known[part].name for part in split) for split in splits):
            counts["named handle"] += values[text]
    yield from counts.items()
    yield "name with id", sum(values[text] for text in _select_named_keys(keys, known))


def _select_named_keys(keys: Mapping[str, list[str]], known: Mapping[str, WordFlags]) -> list[str]:
    """The `keys` that contain a surname, if their varying words are mostly surnames and some are no words."""
    frequencies = Counter(word for words in keys.values() for word in set(words))
    varying = [word for word, count in frequencies.items() if count < len(keys)]
    surnames = {word for word in varying if known[word].last}
    ordinary_count = sum(known[word].word or known[word].country for word in surnames)
    is_credible = len(surnames) >= max(_MIN_DISTINCT_NAMES, 0.7 * len(varying))
    are_locations = sum(known[word].place for word in varying) >= 0.9 * len(varying)
    if not is_credible or are_locations or ordinary_count > 0.8 * len(surnames):
        return []
    return [text for text, words in keys.items() if not surnames.isdisjoint(words)]


def _split_name(text: str) -> list[str]:
    """The words of a name, without titles, initials and particles."""
    words = re.split(r"[ ,.()-]+", text.rstrip(".)"))
    kept = [word for word in words if word.lower() not in NAME_AFFIXES and (len(word) > 1 or word > "\u3000")]
    return kept or words


def _classify_name(text: str, parts: list[str], known: Mapping[str, WordFlags]) -> Iterator[str]:
    text_flags, words = known[text], [known[part] for part in parts]
    names = sum(word.name for word in words)
    ordinary = text_flags.ordinary or all(word.word for word in words)
    if len(words) == 1:
        joined = _UNSPACED.fullmatch(text) and (known[text[:1]].last or known[text[:2]].last)
        # Nearly any two syllables of Hangul start like a name, and nearly all names have three.
        named = bool(names or (joined and (text < "\uac00" or len(text) == 3)))
    else:
        other_words = sum(word.word and not word.name for word in words)
        named = names == len(words) or (2 * names >= len(words) and not other_words and words[0].name)
        named = named and len({part[0].islower() for part in parts}) == 1
        ordinary = ordinary or (words[0].word and not words[0].first and "," not in text)  # Lake Mark
        if named and not ordinary and any(word.first for word in words):
            yield "full name"
    if named:
        yield "name"
        if not ordinary and not (len(text) <= 3 and text.isupper()):  # EUR, ANG
            yield "only a name"
    elif ordinary or any(word.word for word in words):
        yield "no name"


def _classify_non_person(text: str, text_flags: WordFlags, words: list[WordFlags]) -> Iterator[str]:
    if text_flags.place or text_flags.country:
        yield "place"
    if len(text) == 3 and text.isalpha() and text.isupper():
        yield "three capitals"
    capitalised = not text.isupper() and all(not word[0].islower() or len(word) < 4 for word in text.split())
    if capitalised and (
        text_flags.place or ORGANISATION_PATTERN.search(text) or any(w.word and not w.name for w in words)
    ):
        yield "title"


def _split_login(text: str) -> list[tuple[str, ...]]:
    """Return the possible splits of a login into names: kim.long, klong84, kimlong. The first is unsplit."""
    match = (
        _HANDLE.fullmatch(text) if 4 <= len(text) <= 30 and not (text.istitle() and text.isalpha()) else None
    )
    if not match or _ENDING.search(text):
        return []
    head, tail = match.groups("")
    if tail:
        return [(head + tail,), tuple(part for part in (head, tail) if len(part) > 1) or (head + tail,)]
    halves = [(head[:cut], head[cut:]) for cut in range(3, len(head) - 2)]
    return [(head,), *([(head[1:],), (head[:-1],)] if len(head) > 4 else []), *halves]
