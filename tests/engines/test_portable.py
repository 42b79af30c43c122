from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import numpy as np
import pytest

from hushlake import HushlakeError
from hushlake.pipeline_dp import DataExtractors
from hushlake.pipeline_dp.portable_encoding import PortableEncoding

Shop = namedtuple("Shop", "town street")
NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)


@dataclass(frozen=True)
class Account:
    number: float


def test_ids_encode_equally_iff_equal():
    ids = [
        1,
        1.0,
        True,
        np.int64(1),
        Decimal("1.0"),
        Fraction(1),
        "1",
        np.str_("1"),
        b"1",
        0.5,
        Decimal("0.5"),
    ]
    ids += [
        2**70,
        2.0**70,
        -0.0,
        0,
        (1, "a"),
        Shop(1.0, "a"),
        ("1", "a"),
        frozenset([1, 9]),
        frozenset([9, 1]),
    ]
    ids += [NOON, NOON.astimezone(timezone(timedelta(hours=2))), Account(1), Account(1.0), UUID(int=1)]
    encoding = PortableEncoding(DataExtractors(lambda row: row, lambda _: 0), None)
    texts = [encoding.encode_rows([id])["privacy_id"][0] for id in ids]
    assert texts == encoding.encode_rows(ids)["privacy_id"].to_list()
    assert [texts.index(text) for text in texts] == [_find_first_index(ids, id) for id in ids]
    assert encoding.encode_rows([None, float("nan")])["privacy_id"].null_count() == 2
    with pytest.raises(HushlakeError, match="cannot be compared between workers"):
        encoding.encode_rows([object()])


def _find_first_index(ids, target):
    return {id: index for index, id in reversed(list(enumerate(ids)))}[target]


def test_partition_keys_round_trip():
    twice = "".join(["a", "b"])
    keys = ["a", 1, 2.5, None, b"x", date(2024, 1, 2), ("ab", twice), (twice, twice), Shop("a", 1), 1.0]
    encoding = PortableEncoding(DataExtractors(None, lambda row: row), None)
    texts = [encoding.encode_rows([key])["partition"][0] for key in keys]
    assert [encoding.decode_key(text) for text in texts] == keys
    assert len(set(texts)) == len(set(keys)) and type(encoding.decode_key(texts[8])) is Shop
