"""Checksums of national identifiers: python-stdnum's, and those that it lacks."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module


@dataclass(frozen=True)
class Check:
    """Passes a value that any of the named checks accepts. The value must match its identifier's pattern."""

    names: tuple[str, ...]
    has_checksum: bool
    """False where they only rule out impossible numbers, so that many random ones pass."""

    def __call__(self, value: str) -> bool:
        compact = re.sub(r"[ ()./-]", "", value).upper()
        return any(
            _LOCAL_CHECKS[name](compact) if name in _LOCAL_CHECKS else _load_stdnum_validator(name)(value)
            for name in self.names
        )


@cache
def _load_stdnum_validator(name: str) -> Callable[[str], bool]:
    is_valid: Callable[[str], bool] = import_module(f"stdnum.{name}").is_valid
    return is_valid


def _sum_weighted(characters: Iterable[str], weights: Iterable[int]) -> int:
    """Letters count from A = 10."""
    return sum(int(character, 36) * weight for character, weight in zip(characters, weights, strict=False))


def _check_de_kvnr(value: str) -> bool:
    digits = f"{int(value[0], 36) - 9:02}{value[1:]}"
    return _load_stdnum_validator("luhn")(digits)


def _check_sg_nric(value: str) -> bool:
    total = _sum_weighted(value[1:8], (2, 7, 6, 5, 4, 3, 2)) + {"T": 4, "G": 4, "M": 3}.get(value[0], 0)
    letters = {"S": "JZIHGFEDCBA", "T": "JZIHGFEDCBA", "M": "XWUTRQPNJLK"}.get(value[0], "XWUTRQPNMLK")
    return value[8] == letters[total % 11]


def _check_tw_id(value: str) -> bool:
    region = 10 + "ABCDEFGHJKLMNPQRSTUVXYWZIO".index(value[0])
    return _sum_weighted(f"{region}{value[1:]}", (1, 9, 8, 7, 6, 5, 4, 3, 2, 1, 1)) % 10 == 0


def _check_hk_hkid(value: str) -> bool:
    missing_letter = 36 * 9 if len(value) == 8 else 0
    return (missing_letter + _sum_weighted(reversed(value), range(1, 10))) % 11 == 0


_LOCAL_CHECKS: dict[str, Callable[[str], bool]] = {
    "digits_luhn": lambda value: _load_stdnum_validator("luhn")(value),
    "au_medicare": lambda value: _sum_weighted(value, (1, 3, 7, 9) * 2) % 10 == int(value[8]),
    # stdnum's cn.ric also looks the birthplace up, and fails on those that it does not know.
    "cn_ric": lambda value: _load_stdnum_validator("iso7064.mod_11_2")(value),
    "de_kvnr": _check_de_kvnr,
    "es_dni": lambda value: _load_stdnum_validator("es.dni")(value),  # which refuses the usual dots
    "es_nuss": lambda value: int(value[10:]) in (int(value[:10]) % 97, int(value[:2] + value[3:10]) % 97),
    "hk_hkid": _check_hk_hkid,
    "hu_taj": lambda value: _sum_weighted(value, (3, 7) * 4) % 10 == int(value[8]),
    "hu_tax": lambda value: _sum_weighted(value, range(1, 10)) % 11 == int(value[9]),
    "lu_matricule": lambda value: _load_stdnum_validator("luhn")(value[:12]),
    "mx_clabe": lambda value: _sum_weighted(value, (3, 7, 1) * 6) % 10 == 0,
    "sg_nric": _check_sg_nric,
    "tw_id": _check_tw_id,
    "us_dea": lambda value: _sum_weighted(value[2:], (1, 2) * 3) % 10 == int(value[8]),
    "us_npi": lambda value: _load_stdnum_validator("luhn")("80840" + value),
}
