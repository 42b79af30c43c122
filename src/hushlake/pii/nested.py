"""Apply a function to the scalar values inside lists, arrays, structs and maps."""

from collections.abc import Callable

import numpy as np
import polars as pl

from hushlake.pii.cells import is_text, map_text, strip_name
from hushlake.pii.headers import qualify_field_name
from hushlake.pii.key_columns import find_key_columns, read_labels

Leaf = Callable[[pl.Series, pl.Series | None], pl.Series]
"""Given plain values and the name of the field that holds each; a map's keys have none."""
Rename = Callable[[list[str]], list[str]]


def map_leaves(cells: pl.Series, leaf: Leaf, rename: Rename = list) -> pl.Series:
    """The same shapes and nulls, with `leaf` applied to the values and `rename` to the names of fields."""
    fields = _build_constant(cells.name, len(cells)) if cells.dtype.is_nested() else None
    return _map(strip_name(cells), leaf, rename, fields).alias(cells.name)


def _map(cells: pl.Series, leaf: Leaf, rename: Rename, fields: pl.Series | None) -> pl.Series:
    dtype = cells.dtype
    if isinstance(dtype, pl.BaseExtension):
        return _map(cells.ext.storage(), leaf, rename, fields)
    if isinstance(dtype, pl.Struct) and dtype.fields:
        names = [field.name for field in dtype.fields]
        source = cells.struct.unnest().to_dict()
        parts = {
            new: _map(strip_name(part), leaf, rename, _get_field_labels(fields, part, source))
            for new, part in zip(rename(names), source.values(), strict=True)
        }
        rebuilt = pl.DataFrame(parts).to_struct()
        return pl.select(pl.when(cells.is_not_null()).then(rebuilt)).to_series().alias(cells.name)
    if isinstance(dtype, pl.Array):
        lists = _map(cells.arr.to_list(), leaf, rename, fields)
        return lists.list.to_array(dtype.size)
    if isinstance(dtype, pl.List):
        items, owner = _flatten(cells)
        inherited = None if fields is None else fields.gather(owner)
        return _group_like(_map(items, leaf, rename, inherited), cells)
    if isinstance(dtype, pl.Map):
        entries = cells.map.entries()
        items, owner = _flatten(entries)
        keys, values = items.struct.unnest()
        names_of_values = keys.cast(pl.String) if is_text(keys.dtype) else None
        pairs = {
            "key": _deduplicate_keys(_map(keys, leaf, rename, None), keys, owner),
            "value": _map(values, leaf, rename, names_of_values),
        }
        return _group_like(pl.DataFrame(pairs).to_struct(), entries).list.to_map()
    return leaf(cells, fields)


def _get_field_labels(outer: pl.Series | None, part: pl.Series, siblings: dict[str, pl.Series]) -> pl.Series:
    """The label that a sibling gives to each value of a struct's field, or else the field's name."""
    keys = find_key_columns(tuple(siblings)).get(part.name, ())
    labels, names = read_labels([siblings[key] for key in keys], part), _qualify_names(outer, part)
    return names if labels is None else labels.fill_null(names)


def _qualify_names(outer: pl.Series | None, part: pl.Series) -> pl.Series:
    if outer is None:
        return _build_constant(part.name, len(part))
    return map_text(outer.fill_null(""), lambda name: qualify_field_name(name, part.name))


def _build_constant(text: str, count: int) -> pl.Series:
    return pl.Series([text]).new_from_index(0, count)


def _flatten(lists: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The items, and the row of each."""
    owner = np.repeat(np.arange(len(lists)), lists.list.len().fill_null(0).to_numpy())
    return lists.explode(empty_as_null=False, keep_nulls=False), pl.Series(owner)


def _group_like(items: pl.Series, template: pl.Series) -> pl.Series:
    """The items in lists as long as those of `like`."""
    lengths = template.list.len().fill_null(0).to_numpy()
    owned = pl.DataFrame({"owner": np.repeat(np.arange(len(template)), lengths), "item": items})
    filled = owned.group_by("owner", maintain_order=True).agg("item")["item"]
    list_indices = pl.Series(np.cumsum(lengths > 0) * (lengths > 0)).set(template.is_null(), None)
    return pl.concat([items.clear().implode(), filled]).gather(list_indices).alias(template.name)


def _deduplicate_keys(masked: pl.Series, keys: pl.Series, owner: pl.Series) -> pl.Series:
    """A map's keys can be neither null nor equal, so masked ones are numbered."""
    table = pl.DataFrame({"key": masked, "owner": owner})
    key, occurrence = pl.col("key"), pl.int_range(1, pl.len() + 1).over("owner", "key")
    if masked.dtype == pl.String:
        return table.select(
            pl.when(occurrence > 1).then(pl.format("{}_{}", key, occurrence)).otherwise(key)
        ).to_series()
    return table.select(key.fill_null(-occurrence)).to_series().cast(keys.dtype, wrap_numerical=True)
