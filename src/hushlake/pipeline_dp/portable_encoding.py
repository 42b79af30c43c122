"""Encode Python objects as columns identically on every worker, without a shared code table."""

import io
import pickle
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from pkgutil import resolve_name
from typing import Any

import numpy as np
import polars as pl

from hushlake.pipeline_dp import object_encoding
from hushlake.pipeline_dp.aggregate_params import KEY, PERSON, extract_value_columns
from hushlake.pipeline_dp.data_extractors import DataExtractors
from hushlake.pipeline_dp.errors import InvalidArgumentError


@dataclass(frozen=True)
class PortableEncoding:
    extractors: DataExtractors
    public: Sequence[Hashable] | None
    """The distinct public partitions, or None."""

    @property
    def schema(self) -> pl.Schema:
        return self.encode_rows([]).schema

    @property
    def public_partitions(self) -> range | None:
        return None if self.public is None else range(len(self.public))

    def encode_rows(self, rows: Sequence[Any], batch_id: str = "") -> pl.DataFrame:
        """Encode `rows`. Without a `privacy_id_extractor`, a row's person is `batch_id` plus its index."""
        extractors = self.extractors
        assert extractors.partition_extractor
        keys = list(map(extractors.partition_extractor, rows))
        if self.public is None:
            codes, distinct = object_encoding.encode_keys(keys)
            columns = {KEY: pl.Series(list(map(_serialize_key, distinct)), dtype=pl.String).gather(codes)}
        else:
            columns = {KEY: object_encoding.encode_public_keys(keys, self.public)}
        if extractors.privacy_id_extractor:
            columns[PERSON] = _encode_people(list(map(extractors.privacy_id_extractor, rows)))
        else:
            columns[PERSON] = f"{batch_id}:" + pl.int_range(len(rows), eager=True).cast(pl.String)
        columns |= extract_value_columns(extractors.value_extractor, rows)
        return pl.DataFrame(columns)

    def decode_key(self, released: Any) -> Any:
        """Return the key object for `released`. Only text that `encode_rows` wrote is unpickled."""
        return (
            _Unpickler(io.BytesIO(bytes.fromhex(released))).load()
            if self.public is None
            else self.public[released]
        )


def _encode_people(ids: list[Hashable]) -> pl.Series:
    if set(map(type, ids)) == {int} and -(2**63) <= min(ids) <= max(ids) < 2**63:  # type: ignore[type-var,operator]
        return pl.Series(ids, dtype=pl.Int64).cast(pl.String)
    codes, distinct = object_encoding.encode_distinct(ids)
    texts = [
        None if object_encoding.is_missing(person_id) else _serialize_person(person_id)
        for person_id in distinct
    ]
    return pl.Series(texts, dtype=pl.String).gather(codes)


def _serialize_person(person: Any) -> str:
    """Return the same text for equal ids. A person with two texts could contribute twice the limit."""
    if isinstance(person, np.generic):
        person = person.item()
    if isinstance(person, str):
        return str.__repr__(person)
    if isinstance(person, Real | Decimal):
        finite = not object_encoding.is_missing(person) and person not in (np.inf, -np.inf)
        return str(Fraction(person) if finite else float(person))  # type: ignore[arg-type]
    if isinstance(person, tuple | list):
        return f"({','.join(map(_serialize_person, person))})"
    if isinstance(person, frozenset):
        return f"{{{','.join(sorted(map(_serialize_person, person)))}}}"
    if isinstance(person, datetime):
        return (person.astimezone(UTC) if person.tzinfo else person).isoformat()
    if is_dataclass(person):
        parts = [getattr(person, field.name) for field in fields(person) if field.compare]
        return type(person).__name__ + _serialize_person(parts)
    if repr(person) == object.__repr__(person):  # an address, which differs between workers
        raise InvalidArgumentError(
            f"A privacy id of type {type(person).__name__} cannot be compared between workers. "
            "Make privacy_id_extractor give text, a number or a tuple."
        )
    return repr(person)


def _serialize_key(key: Any) -> str:
    packed = io.BytesIO()
    pickler = _Pickler(packed, 4)
    pickler.fast = True  # Disable the memo, which makes the bytes depend on object identity.
    pickler.dump(key)
    return packed.getvalue().hex()


class _Pickler(pickle.Pickler):
    """Pickles a class by name without importing it, since a worker has only copies of `__main__`'s
    classes.
    """

    def persistent_id(self, value: Any) -> str | None:
        return f"{value.__module__}:{value.__qualname__}" if isinstance(value, type) else None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        try:
            return resolve_name(name)
        except ValueError, AttributeError, ImportError:
            raise InvalidArgumentError(
                f"The keys' class {name} cannot be imported. Use plain tuples as keys."
            ) from None
