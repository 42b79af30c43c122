"""Decide which requests can share a batch. A column gets one type, so one value could change another's."""

from collections.abc import Set
from types import NoneType
from typing import Any

from hushlake.tables.batches import MAX_NESTING

Shape = tuple[tuple[str, ...], tuple[object, ...]]
"""An event's keys, and the kinds of their values."""
_SCALAR_TYPES: dict[object, type] = {str: str, bool: bool, int: float, float: float, NoneType: NoneType}


def get_event_shapes(events: list[Any]) -> frozenset[Shape]:
    objects = [event for event in events if type(event) is dict]
    shapes: set[Shape] = {(tuple(event), tuple(map(type, event.values()))) for event in objects}
    if any(dict in kinds or list in kinds for _, kinds in shapes):
        shapes = {(tuple(event), tuple(map(_describe_value, event.values()))) for event in objects}
    return frozenset(shapes)


def _describe_value(value: Any, depth: int = 0) -> object:
    if type(value) is dict and depth < MAX_NESTING:
        return tuple((key, _describe_value(child, depth + 1)) for key, child in value.items())
    if type(value) is list and depth < MAX_NESTING:
        return frozenset(_describe_value(child, depth + 1) for child in value)
    return "long" if depth and type(value) is int and abs(value) >= 2**53 else type(value)


class BatchCompatibility:
    """Accepts the first request's shapes, and shapes whose scalar values have the same types."""

    def __init__(self, first_shapes: frozenset[Shape], typed_keys: Set[str]) -> None:
        """`typed_keys` are the keys of the columns that already have a type other than JSON."""
        self._typed_keys, self._types = typed_keys, dict[str, type]()
        self._accepts_other_shapes, self._cache = self._merge(first_shapes), {first_shapes: True}

    def is_compatible(self, shapes: frozenset[Shape]) -> bool:
        if shapes not in self._cache:
            self._cache[shapes] = self._accepts_other_shapes and self._merge(shapes)
        return self._cache[shapes]

    def _merge(self, shapes: frozenset[Shape]) -> bool:
        merged = dict(self._types)
        for keys, kinds in shapes:
            for key, kind in zip(keys, map(_SCALAR_TYPES.get, kinds), strict=True):
                if kind is None or key not in self._typed_keys:
                    return False
                if kind is not NoneType and merged.setdefault(key, kind) is not kind:
                    return False
        self._types = merged
        return True
