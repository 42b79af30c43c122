"""Passwords, user names and names that are detected only from their context."""

import random

import numba
import polars as pl
import pytest
from faker import Faker

from hushlake.pii.text import find, markers
from hushlake.pii.text.tokens import get_utf8_buffers, tokenize
from tests.pii.text.marked import assert_findings, strip_markup

POSITIVE_CASES = [
    "my password is ⟦SECRET sunshine⟧",
    "The password for the portal was ⟦SECRET dragonfly⟧, please change it",
    "I changed my pw to ⟦SECRET letmein⟧ yesterday",
    "my passphrase is ⟦SECRET correct horse battery staple⟧",
    "пароль: ⟦SECRET qwerty⟧ 密码是⟦SECRET sunshine⟧",
    "login: ⟦USERNAME jsmith⟧",
    "user=⟦USERNAME hunter⟧ action=view",
    "username is ⟦USERNAME coolcat⟧ and it fails",
    r"/home/⟦USERNAME jsmith⟧/.ssh and C:\Users\⟦USERNAME tnguyen⟧\Temp",
    "thanks @⟦USERNAME sunny_daze⟧, see instagram.com/⟦USERNAME lena.k⟧",
    '⟦IP 203.0.113.9⟧ - ⟦USERNAME zorp⟧ [10/Oct/2023:13:55:36 -0700] "GET /a HTTP/1.0" 200',
    "Failed password for ⟦USERNAME pgarcia⟧ from the office",
    "my name is ⟦PERSON will⟧ and my order is late",
    "cv_⟦PERSON maria_lopez⟧.pdf",
    "⟦PERSON MariaLopez⟧_contract",
    "PASSPORT_SCAN_⟦PERSON PRIYA_SHARMA⟧.JPG",
    "⟦PERSON Mark_Brown⟧_review.docx on ⟦PERSON johns⟧-macbook",
    "客户⟦PERSON 王小明⟧今天来电，⟦PERSON 刘⟧经理已处理",
    "⟦PERSON 佐々木⟧様より、⟦PERSON 中村⟧部長に連絡",
    "⟦PERSON 최준호⟧씨가 어제 전화했어요",
    "اسمي ⟦PERSON فاطمة الزهراء⟧ وأريد إلغاء الطلب",
]
STAYS = [
    "my password is not working, the password is too short, password is hashed with bcrypt",
    "password reset link sent. Enter password to continue",
    "user=root login: failed user_id=48213 user = find(name)",
    "User: Where is my parcel?",
    "@param x @media print @types/node",
    "/home/index.html /api/users/search /users/123",
    "mark_as_read max_price rose_gold_ring new-york-city-guide.html getMaxLength",
    "王府井附近的门店周末不营业，马上处理",
    "お客様からの問い合わせ。皆さんお疲れ様です。仕様を変更します",
    "이번 주문은 정상적으로 처리되었습니다. 사장님 감사합니다",
    "POS 4821 TESCO STORES 3297 LONDON GB",
    "The Huffman decoder",
]


@pytest.mark.parametrize("marked", POSITIVE_CASES + STAYS, ids=lambda marked: marked[:40])
def test_findings_are_exactly_those_marked(marked):
    assert_findings(marked)


@pytest.mark.parametrize(
    ("locale", "template"),
    [
        ("zh_CN", "请联系{}处理退款"),
        ("ja_JP", "本日、{}様から電話"),
        ("ko_KR", "어제 {} 고객님이 전화했습니다"),
    ],
)
def test_recall_on_generated_names(locale, template):
    fake = Faker(locale)
    fake.seed_instance(0)
    names, start = [fake.name() for _ in range(200)], template.index("{")
    findings = find([template.format(name) for name in names]).rows()
    assert sum(low <= start and high >= start + len(names[row]) for row, low, high, *_ in findings) >= 180


def test_label_does_not_apply_to_next_row():
    pick, texts = random.Random(0), []
    for text in map(strip_markup, POSITIVE_CASES * 10):
        cut = pick.randrange(len(text))
        texts += [text[:cut], text[cut:]]
    alone = [(row, *span) for row, text in enumerate(texts) for _, *span in find([text]).rows()]
    assert find(texts).rows() == alone


def test_longest_phrase_matches_brute_force():
    pick, listed = random.Random(0), {1: "a a_b b_c_d", 2: "a_b_c d"}
    table, longest = markers.build_phrase_table(listed), numba.njit(markers.match_longest_phrase)
    for _ in range(100):
        words, bit = pick.choices("abcd", k=4), pick.choice([1, 2])
        sizes = [size for size in range(1, 5) if "_".join(words[:size]) in listed[bit].split()]
        tokens = tokenize(*get_utf8_buffers(pl.Series([" ".join(words)]))).tokens
        assert longest(tokens, 2, table, bit, 4) == max(sizes, default=0)
