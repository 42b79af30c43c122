import random

import polars as pl
import pytest

from hushlake.verify.values import SensitiveValueMatcher


@pytest.mark.parametrize("count", [0, 3, 600])  # Small and large inputs use different code paths.
def test_search_returns_exactly_the_embedded_values(count):
    rng = random.Random(count)
    values = sorted({"".join(rng.choices("xyé漢", k=rng.randint(2, 14))) for _ in range(1000)})
    values.sort(key=len)
    short, long = ([value for value in values if (len(value) > 12) == is_long] for is_long in (False, True))
    embedded_values = {*rng.sample(short, count), *short[: min(count, 1)], *long[: min(count, 1)]}
    texts = pl.Series([f"sent to {value.upper()}" for value in embedded_values], dtype=pl.String)
    substring_values = {value for value in long if any(value in embedded for embedded in embedded_values)}
    assert SensitiveValueMatcher([pl.Series(values)]).find_in(texts) == embedded_values | substring_values
