"""Serialises a record's features as a MessagePack map, so that a group can add and remove features."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import msgspec

from hushlake.errors import HushlakeError
from hushlake.features.records.group import RecordGroup
from hushlake.features.records.values import get_python_type


class RecordCodec:
    def __init__(self, group: RecordGroup) -> None:
        self.name = group.name
        fields = [
            (f"f{i}", get_python_type(group.schema[name]), None) for i, name in enumerate(group.features)
        ]
        # msgspec allows no quotes, backslashes or control characters in a name.
        names = {f"f{i}": quote(name) for i, name in enumerate(group.features)}
        self.struct = msgspec.defstruct("Record", fields, rename=names, omit_defaults=True, gc=False)
        self.encoder, self.decoder = msgspec.msgpack.Encoder(), msgspec.msgpack.Decoder(self.struct)

    def encode(self, columns: Sequence[Iterable[Any]], row_count: int) -> list[bytes]:
        """One payload per row, from one list per feature."""
        records = map(self.struct, *columns, strict=True) if columns else [self.struct()] * row_count
        return list(map(self.encoder.encode, records))

    def decode(self, payload: bytes) -> tuple[Any, ...]:
        try:
            return msgspec.structs.astuple(self.decoder.decode(payload))
        except msgspec.DecodeError:
            raise HushlakeError(
                f"A stored record of {self.name!r} does not fit the group's types. If one was changed, clear "
                "the group and put its records again."
            ) from None


get_codec = lru_cache(maxsize=256)(RecordCodec)
