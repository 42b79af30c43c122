import pickle

import polars as pl
import pytest

from hushlake.errors import HushlakeError
from hushlake.pii.detector import Detector, Recogniser
from hushlake.pii.text import find, find_spans
from tests.pii.text.marked import assert_findings


def test_types_and_countries_narrow_the_search():
    assert_findings("Ann Lee, ⟦EMAIL ann@example.com⟧, SSN 536-22-8741", Detector(types=["email"]))
    assert_findings("SSN ⟦US_SSN 536-22-8741⟧, CPF 529.982.247-25", Detector(countries="us"))
    assert_findings("SSN 536-22-8741, CPF ⟦BR_CPF 529.982.247-25⟧", Detector(countries=["BR"]))


def test_sensitivity_decides_what_needs_context():
    assert_findings("4111 1111 1111 1112; 020 7946 0958", Detector(sensitivity="low"))
    assert_findings("4111 1111 1111 1112; ⟦PHONE 020 7946 0958⟧")
    assert_findings("⟦CARD 4111 1111 1111 1112⟧; ⟦PHONE 020 7946 0958⟧", Detector(sensitivity="high"))


def test_custom_regex_offsets():
    detector = Detector(custom=[Recogniser("badge", r"\bE\d{4}\b")])
    assert_findings("é ⟦BADGE E1234⟧ 😀 ⟦BADGE E9999⟧ E12345", detector)
    assert find([None, "x", "E1234", "", "é E1234"], detector).select("row", "start").rows() == [
        (2, 0),
        (4, 2),
    ]


def test_custom_context_must_be_near_and_in_same_row():
    detector = Detector(custom=[Recogniser("LOCKER", r"\d{3}", context=["locker number"])])
    assert_findings("LOCKER_NUMBER: ⟦LOCKER 123⟧ and then far too many other words come before 456", detector)
    assert find(["locker number", "123", "locker number"], detector).is_empty()


def test_custom_words_match_complete_words_ignoring_case():
    detector = Detector(types=[], custom=[Recogniser("PROJECT", words=["Blue Falcon", "McKay", "café"])])
    assert_findings(
        "⟦PROJECT BLUE  FALCON⟧, blue falcons, ⟦PROJECT MCKAY⟧, ⟦PROJECT McKay⟧, ⟦PROJECT cafe⟧, blue",
        detector,
    )


def test_allow_list_does_not_exempt_larger_spans():
    detector = Detector(allow=["help@example.com", "Ann", "+1 415 555 2671", "Martin Baker Award"])
    assert_findings("HELP@example.com, ⟦EMAIL self.help@example.com⟧, ⟦EMAIL help@example.com.au⟧", detector)
    assert_findings(
        "Ask Ann or ⟦PERSON Ann Kowalski⟧ on +1 415-555-2671 about the Martin Baker award", detector
    )


def test_spans_are_in_bytes_and_findings_in_characters():
    texts = pl.Series(["né 😀 kim@example.com"])
    spans = find_spans(texts, Detector())
    assert (spans.start.tolist(), spans.types[spans.type[0]]) == ([9], "EMAIL")
    assert find(texts).rows() == [(0, 5, 20, "EMAIL", "reads as an email address")]


def test_numbers_and_empty_columns():
    assert find(pl.Series([7, 4111111111111111]))["row"].to_list() == [1]
    assert find(pl.Series([], dtype=pl.String)).columns == ["row", "start", "end", "type", "reason"]
    assert find(pl.Series([None, None])).is_empty()


def test_a_column_named_like_a_pattern_is_read():
    column, detector = pl.Series("^a$", [None, "x1"]), Detector(custom=[Recogniser("X", r"x\d")])
    assert find_spans(column, detector).row.tolist() == find(column, detector)["row"].to_list() == [1]


def test_a_used_detector_pickles():
    detector = Detector(custom=[Recogniser("X", words=["x"])], allow=["y"])
    assert find(["x"], pickle.loads(pickle.dumps(detector))).equals(find(["x"], detector))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Detector(types=["EMIAL"]), "Did you mean 'EMAIL'"),
        (lambda: Detector(types=[]), "nothing would be found"),
        (lambda: Detector(countries=["XX"]), "no country"),
        (lambda: Detector(types=["US_SSN"], countries=["DE"]), "not among the chosen countries"),
        (lambda: Detector(sensitivity="max"), "low, normal, high"),
        (lambda: Detector(allow=[123]), "Quote numbers"),
        (lambda: Detector(custom=["x"]), "must be a Recogniser"),
        (lambda: Recogniser("X"), "needs a pattern or"),
        (lambda: Recogniser("my type", "x"), "letters, digits and _"),
        (lambda: Recogniser("X", "(?<=a)b"), "look-around"),
        (lambda: Recogniser("X", "a*"), "matches empty text"),
        (lambda: Recogniser("X", words=["++"]), "letter or digit"),
        (lambda: find(pl.DataFrame({"a": ["x"], "b": ["y"]})), "one column"),
    ],
)
def test_invalid_settings_error_messages(make, message):
    with pytest.raises(HushlakeError, match=message):
        make()
