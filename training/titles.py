"""Generate titles of works, headings and lists of technical terms, none of which is a name."""

import re
from random import choice, choices, randint, random

from hushlake.pii.text.tagger import THING
from training.values import mark_span

_SUFFIXES = ("",) * 12 + (" (Live)", ", Pt. 2", " [Remix]", " Vol. 1", " (Disc 2)", " No. 5", " II", " Blues")


def make_title(prose, vocabulary):
    """Return a lower-case phrase of `prose`, or a few words of `vocabulary`, in title case."""
    phrases = re.findall(
        r"(?<![\w\ue001-\ue005])[a-zà-ÿ']+(?: [a-zà-ÿ']+\b)*", re.sub("[\ue001-\ue005][^\ue000]*", ".", prose)
    )
    if phrases and random() < 0.55:
        words = choice(phrases).split()
        start = randint(0, max(len(words) - 2, 0))
        words = words[start : start + randint(1, 5)]
    else:
        samplers = choices((vocabulary.sample_noun, vocabulary.sample_word), (3, 1), k=choice((1, 2, 2, 3)))
        words = [sample() for sample in samplers]
    return " ".join(word.capitalize() for word in words) + choice(_SUFFIXES)


def make_term_list(vocabulary):
    """Return a list of products or technologies after a heading."""
    heading = choice(
        ("Skills: ", "Stack: ", "Tags: ", "Experience with ", "We use ", "Brands: ", "Supports ", "")
    )
    *terms, last = (mark_span(THING, vocabulary.sample_proper()) for _ in range(randint(3, 6)))
    return heading + ", ".join(terms) + choice((", ", " and ", " or ")) + last
