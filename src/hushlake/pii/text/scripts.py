"""Find Japanese, Korean, Arabic, Hebrew and Indian names by family names and adjacent titles and cues.

The tagger has no labelled prose in these scripts. Chinese has its own model, in chinese.py.
"""

from functools import cache

import numpy as np

from hushlake.jit import kernel, shared_step, step
from hushlake.pii.text import alphabet as gaps
from hushlake.pii.text import markers
from hushlake.pii.text.alphabet import UNCASED, UNSPACED
from hushlake.pii.text.lexicon import FIRST, FOREIGN, LAST, LOCATION
from hushlake.pii.text.markers import lookup_flags, match_longest_phrase, match_marker
from hushlake.pii.text.tagger import OTHER, PERSON
from hushlake.pii.text.tokens import (
    BEFORE,
    END,
    ENTRY,
    HASH,
    LABELS,
    SHAPE,
    START,
    TAIL,
    Array,
    get_code_point,
)

FAMILY, NAME_LABEL, ROLE, HONORIFIC, TITLE, GRAMMAR, WORD, PARTICLE = markers.create_flags(8)
_HAN, _KATAKANA, _HANGUL, _OTHER_SCRIPT = range(4)
_YA = ord("ي") & 0xFF  # most Arabic family names end in it
_FIRST, _LAST, _NON_NAME = markers.to_int64_constants(FIRST, LAST, FOREIGN | LOCATION)
_TWO, _THREE, _FOUR, _LONGEST = markers.to_int64_constants(2, 3, 4, 16)


def _split_characters(characters: str) -> str:
    return " ".join("".join(characters.split()))


_LISTS = {
    FAMILY: _split_characters(
        """김이박최정강조윤장임한오서신권황안송전홍유류고문양손배백허남심노하곽성차
        주우구민나진지엄채원천방공현함변염여추도소석선설"""
    )
    + " 남궁 황보 제갈 선우",
    # A name follows these labels.
    NAME_LABEL: """姓名 氏名 お名前 名前は 名義 宛名 이름은 이름 성명 성함 성함은 예금주 수령인 받는_분
    받는_사람 اسمي
    السيد السيدة الآنسة الأستاذ الأستاذة الدكتور الدكتورة المهندس المهندسة الشيخ الحاج الاسم المدعو للسيد
    للسيدة والسيد آقای خانم جناب מר גברת שמי श्री श्रीमती सुश्री""",
    # A name may follow these roles, if it starts with a listed name.
    ROLE: """患者 担当 担当の 担当者 担当は 고객 담당자 담당 환자 저는 직원 신청자 작성자 العميل العميلة
    المريض المريضة الموظف الموظفة الأخ الأخت باسم أنا عزيزي عزيزتي ग्राहक नाम הלקוח""",
    HONORIFIC: "様 さま さん ちゃん くん 殿 と申します 님 씨 고객님 회원님 선생님 환자분",
    TITLE: """先生 主任 教授 氏 君 部長 課長 社長 係長 店長 医師 です より 과장 부장 대리
    팀장 차장 사원 이사 대표 교수 기사 실장 주임""",
    GRAMMAR: _split_characters("이가은는을를과와의에께한도만입님씨"),
    WORD: """お客 客 皆 仕 同 模 多 異 貴 奥 神 王様 各位 担当 担当者 業者 患者 店員 先方 関係者 利用者 会員
    業様 苦労 馳走 고객 회원 사장 선생 손님 기사 부모 주인 여러 하나 담당자 이용자 구매자 관리자 사용자
    신청자 작성자 배송 주문 문의 정상 안내 이번 지금 오전 오후 진행 정보 전화 신규 고장 이상 이유 이미 전체
    한국 서울 주소 소장 원장 이사 차장 조금 정말 남편""",
    PARTICLE: "بن بنت ابن عبد أبو آل الدين الله בן",
}


@cache
def build_cue_table() -> Array:
    return markers.build_phrase_table(_LISTS)


@step
def _get_script(tokens: Array, index: int) -> int:
    point = get_code_point(tokens[index, HASH])
    if not tokens[index, SHAPE] & UNSPACED:
        return _OTHER_SCRIPT
    if 0x30A0 <= point < 0x3100:
        return _KATAKANA
    return _HANGUL if point >= 0xAC00 else _HAN if point >= 0x3400 or point == 0x3005 else _OTHER_SCRIPT


@shared_step
def _measure_run(tokens: Array, index: int, max_length: int) -> int:
    """Return the number of contiguous characters of one script from `index`, up to `max_length`."""
    length, script = 0, _get_script(tokens, index)
    while length < max_length and script != _OTHER_SCRIPT and _get_script(tokens, index + length) == script:
        if length and tokens[index + length, BEFORE]:
            break
        length += 1
    return length


@shared_step
def _has_title(tokens: Array, index: int, table: Array, flag_mask: int) -> bool:
    return tokens[index, BEFORE] <= gaps.SPACE and match_marker(tokens, index, table, flag_mask) > 0


@shared_step
def _match_unspaced_name(tokens: Array, index: int, run: int, cue: int, table: Array, entries: Array) -> int:
    """Return the length of the Japanese or Korean name at `index`, or 0.

    `run` is the number of contiguous characters of one script from `index`, and `cue` the preceding marker.
    """
    script = _get_script(tokens, index)
    opens = tokens[index, BEFORE] != 0 or _get_script(tokens, index - 1) != script
    if not run or (script != _HAN and not opens):
        return 0
    if script == _KATAKANA:
        if tokens[index + run, BEFORE] == gaps.SPACE and _get_script(tokens, index + run) == _KATAKANA:
            run += _measure_run(tokens, index + run, _LONGEST)
        return run if cue & NAME_LABEL or _has_title(tokens, index + run, table, HONORIFIC) else 0
    listed = match_marker(tokens, index, table, FAMILY)
    family = max(
        listed, match_longest_phrase(tokens, index, entries, _LAST, min(run, 3 if script == _HAN else 1))
    )
    word = match_marker(tokens, index, table, WORD)
    if not family:
        unlisted = (
            script == _HAN and opens and run <= 5 and not word and not tokens[index + run - 1, LABELS] & WORD
        )
        titled = (
            tokens[index + run - 1, LABELS] & HONORIFIC
            and run > 2
            and not tokens[index + run - 2, LABELS] & WORD
        )
        if unlisted and (
            titled or _has_title(tokens, index + run, table, HONORIFIC) or (cue & NAME_LABEL and run < 5)
        ):
            return run - (titled != 0)
        return 0
    forename_start = index + family
    spaced = (
        tokens[forename_start, BEFORE] == gaps.SPACE and _get_script(tokens, forename_start) == script == _HAN
    )
    max_length = _measure_run(tokens, forename_start, _FOUR) if spaced else min(run - family, 4)
    japanese = family > max(listed, 1)
    for length in range(min(max_length, 2 + japanese) + 1):
        name_length = family + length
        if word >= name_length > 1 and script == _HAN:
            break
        if word >= name_length or (script == _HANGUL and length == 1 and not listed):
            continue
        if _has_title(
            tokens, forename_start + length, table, HONORIFIC | TITLE if listed or japanese else HONORIFIC
        ):
            return name_length
    known = match_longest_phrase(
        tokens, forename_start, entries, _FIRST, min(max_length, 3 if script == _HAN else 2)
    )
    ends = max_length <= 2 or tokens[forename_start + 2, LABELS] & GRAMMAR
    if script == _HANGUL:
        fits = (
            listed
            and max_length >= 2
            and ends
            and not word
            and match_longest_phrase(tokens, index, entries, _NON_NAME, _THREE) < 3
        )
        noun = (
            match_longest_phrase(tokens, index, entries, _NON_NAME, _TWO) == 2
            and tokens[forename_start + 1, LABELS] & GRAMMAR
        )
        return (
            family + 2
            if fits and not noun and (cue & NAME_LABEL or known == 2 or (cue and max_length == 2))
            else 0
        )
    if japanese:
        rest = known or (max_length if max_length <= 3 else 0)
        return family + rest if cue or known > 1 or known == max_length > 0 else 0
    return family + max_length if cue & NAME_LABEL and 0 < max_length <= 2 else 0


@shared_step
def _match_spaced_name(tokens: Array, index: int, cue: int) -> int:
    """Return the number of words from `index` that form a name in Arabic, Hebrew or an Indian script."""
    entry = tokens[index, ENTRY]
    if not (
        entry & FIRST
        or tokens[index, LABELS] & PARTICLE
        or (cue & NAME_LABEL and not tokens[index, LABELS] & NAME_LABEL)
    ):
        return 0
    length, rare = 1, not entry & FOREIGN
    while (
        length < 6
        and tokens[index + length, SHAPE] == UNCASED
        and tokens[index + length, BEFORE] == gaps.SPACE
    ):
        word = index + length
        named = (
            tokens[word, ENTRY] & (FIRST | LAST)
            or (tokens[word, LABELS] | tokens[word - 1, LABELS]) & PARTICLE
        )
        unlisted = length == 1 and not tokens[word, ENTRY] and (cue or tokens[word, TAIL] & 0xFF == _YA)
        if not (named or unlisted):
            break
        rare |= not tokens[word, ENTRY] & FOREIGN or tokens[word, ENTRY] & FIRST != 0
        length += 1
    return length if cue & NAME_LABEL or (cue and entry & FIRST) or (length > 1 and rare) else 0


@kernel
def find_script_names(tokens: Array, table: Array, entries: Array) -> Array:
    """Return rows of start and end in symbols, and 0, for each name. Overwrites the LABELS column."""
    for index in range(len(tokens)):
        tokens[index, LABELS] = lookup_flags(table, tokens[index, HASH])
    spans, count = np.empty((len(tokens), 3), np.int64), 0
    cue = cue_ends = resume = run_ends = 0
    for index in range(2, len(tokens) - 2):
        if index < resume or not tokens[index, SHAPE] & (UNSPACED | UNCASED):
            continue
        near = index == cue_ends and not tokens[index, BEFORE] & ~(gaps.SPACE | gaps.ASSIGN | gaps.SLASH)
        if tokens[index, SHAPE] & UNSPACED:
            opens = index >= run_ends
            run_ends = index + _measure_run(tokens, index, len(tokens)) if opens else run_ends
            likely = opens | near | (run_ends - index < 7)  # a longer run of Han characters is Chinese
            length = (
                _match_unspaced_name(tokens, index, run_ends - index, cue if near else 0, table, entries)
                if likely
                else 0
            )
        else:
            length = _match_spaced_name(tokens, index, cue if near else 0)
        if length:
            resume = index + length
            spans[count, 0], spans[count, 1], spans[count, 2] = (
                tokens[index, START],
                tokens[resume - 1, END],
                0,
            )
            count += 1
        elif match_marker(tokens, index, table, NAME_LABEL | ROLE):
            size = match_marker(tokens, index, table, NAME_LABEL | ROLE)
            cue = NAME_LABEL if match_marker(tokens, index, table, NAME_LABEL) == size else ROLE
            cue_ends = resume = index + size
    return spans[:count]


@kernel
def drop_clauses(tokens: Array, candidates: Array, labels: Array, table: Array, entries: Array) -> None:
    """Keep a tagged name in Han, Hangul or kana only between gaps. Han and Hangul must also be listed."""
    first = 0
    for i in range(len(candidates)):
        if not tokens[candidates[i], SHAPE] & UNSPACED:
            first = i + 1
            continue
        continues = (
            i + 1 < len(candidates) and candidates[i + 1] == candidates[i] + 1 and labels[i + 1] == labels[i]
        )
        if continues and not (tokens[candidates[i], SHAPE] ^ tokens[candidates[i + 1], SHAPE]) & UNSPACED:
            continue
        low, high = candidates[first], candidates[i]
        script = _get_script(tokens, low)
        if labels[i] == PERSON and script in (_HAN, _HANGUL):
            joined = not tokens[low, BEFORE] and _get_script(tokens, low - 1) == script
            joined |= not tokens[high + 1, BEFORE] and _get_script(tokens, high + 1) == script
            size = high - low + 1
            family = match_longest_phrase(tokens, low, entries, _LAST, min(size, 3))
            usual = family > 1 or size > 2 or lookup_flags(table, tokens[low, HASH]) & FAMILY
            named = family and usual and size - family <= 2 + (family > 1) and (size > 2 or script == _HAN)
            if joined or not (
                named or match_longest_phrase(tokens, low, entries, _FIRST, min(size, 4)) == size
            ):
                for j in range(first, i + 1):
                    labels[j] = OTHER
        elif labels[i] == PERSON and tokens[low, SHAPE] & UNSPACED:
            joined = not (tokens[low, BEFORE] and tokens[high + 1, BEFORE])
            if joined and get_code_point(tokens[low, HASH]) > 0x3040:  # Thai puts no gap after a title
                labels[first : i + 1] = OTHER
        first = i + 1
