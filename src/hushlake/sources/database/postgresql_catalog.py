"""Describe PostgreSQL's tables from its catalog, and choose the SQL that selects each type."""

import re
from collections.abc import Callable
from typing import Any

from hushlake.sources.database.connection import Connection
from hushlake.sources.database.schema import (
    Column,
    Constraints,
    ForeignKey,
    SourceType,
    TableName,
    TableSchema,
)

type Query = Callable[..., list[Any]]
"""Called with SQL and its parameters. Returns the rows."""

# Infinity means "no limit", so it is null. The cap keeps a later year, which is rejected, from overflowing.
_FINITE = "CASE WHEN isfinite({0}) THEN least({0}, '10001-01-01') END"
_TYPES: dict[str, tuple[SourceType, str]] = {
    **dict.fromkeys(("int2", "int4", "int8", "oid"), ("int", "{0}::int8")),
    "float4": ("float", "{0}::text::float8"),  # Through text, 0.1 stays 0.1.
    "float8": ("float", "{0}::float8"),
    "numeric": ("decimal", "{0}::text"),
    "money": ("decimal", "{0}::numeric::text"),
    "bool": ("bool", "{0}::bool"),
    "date": ("date", _FINITE + "::date"),
    "time": ("time", "{0}::text"),
    "timestamp": ("timestamp", _FINITE + "::timestamp"),
    "timestamptz": ("timestamp", _FINITE + "::timestamptz"),
    **dict.fromkeys(("json", "jsonb"), ("json", "{0}::text")),
    "hstore": ("json", "to_json({0})::text"),
    "inet": ("text", "abbrev({0})"),  # A cast would append /32.
    "bytea": ("opaque", "encode({0}, 'hex')"),
}
_OPAQUE_TYPES = (
    "bytea point line lseg box path polygon circle geometry geography tsvector vector halfvec sparsevec"
)

_LIST_TABLES = """
SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^pg_' AND nspname <> 'information_schema'
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
ORDER BY nspname <> 'public', nspname, relname
"""
# The table and all its partitions.
PARTITION_TREE = """
WITH RECURSIVE tree(oid) AS (
  SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = %s AND relname = %s
  UNION ALL
  SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid JOIN pg_class c ON c.oid = inhrelid
  WHERE relispartition
)
"""
_LIST_COLUMNS = """
WITH RECURSIVE typed(number, name, type, modifier) AS (
  SELECT attnum, attname, atttypid, atttypmod FROM pg_attribute
  WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped
  UNION ALL
  SELECT number, name, typbasetype, typtypmod FROM typed JOIN pg_type t ON t.oid = type WHERE typtype = 'd'
)
SELECT name, typname, typcategory, format_type(type, modifier) FROM typed JOIN pg_type t ON t.oid = type
WHERE typtype <> 'd' ORDER BY number
"""
_COLUMN_NAMES = """ARRAY(
  SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY k(number, position)
  JOIN pg_attribute ON attrelid = {table} AND attnum = number ORDER BY position
)"""
INDEX_COLUMNS = _COLUMN_NAMES.format(numbers="(indkey::int2[])[:indnkeyatts - 1]", table="indrelid")
_READ_KEY = f"""
SELECT {INDEX_COLUMNS} FROM pg_index
WHERE indrelid = %s::regclass AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
  AND NOT EXISTS (
    SELECT FROM pg_attribute
    WHERE attrelid = indrelid AND attnum = ANY((indkey::int2[])[:indnkeyatts - 1]) AND NOT attnotnull
  )
ORDER BY NOT indisprimary, indnkeyatts, indexrelid LIMIT 1
"""
# Older schemas declare a partitioned table's foreign keys on each partition.
_LIST_FOREIGN_KEYS = f"""{PARTITION_TREE}
SELECT {_COLUMN_NAMES.format(numbers="conkey", table="conrelid")}, nspname, relname,
  {_COLUMN_NAMES.format(numbers="confkey", table="confrelid")}
FROM pg_constraint k JOIN pg_class c ON c.oid = coalesce(pg_partition_root(confrelid), confrelid)
  JOIN pg_namespace n ON n.oid = relnamespace
WHERE contype = 'f' AND conrelid IN (SELECT oid FROM tree) GROUP BY 1, 2, 3, 4 ORDER BY min(k.oid::int8)
"""
# The enabled BEFORE UPDATE row triggers that fire whichever column changes.
_LIST_UPDATE_TRIGGERS = """
SELECT prosrc, tgargs, tgtype & 4 > 0 FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
WHERE tgrelid = %s::regclass AND tgtype & 19 = 19 AND tgenabled IN ('O', 'A') AND tgattr = ''
  AND (tgqual IS NULL
    OR pg_get_triggerdef(t.oid) ~* 'WHEN \\(+(old|new)\\.\\* IS DISTINCT FROM \\w+\\.\\*\\)+ E')
"""
_LIST_DEFAULTS = """
SELECT attname, pg_get_expr(adbin, adrelid) FROM pg_attrdef
JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum WHERE adrelid = %s::regclass
"""
_CURRENT_TIME = r"(?:now\(\)|current_timestamp|localtimestamp|(?:clock|statement|transaction)_timestamp\(\))"
_TIMESTAMP_TRIGGER = re.compile(
    rf"""\s*begin\s+new\.(?:"([^"]+)"|(\w+))\s*:?=\s*\(?{_CURRENT_TIME}(?:\s+at\s+time\s+zone\s+'utc')?\)?"""
    r"\s*;\s*return\s+new\s*;\s*end\s*;?\s*",
    re.IGNORECASE,
)


def list_tables(query: Query) -> list[TableName]:
    return query(_LIST_TABLES)


def quote_table_name(name: TableName) -> str:
    return ".".join(Connection.quote_name(part) for part in name if part)


def describe_table(query: Query, name: TableName) -> TableSchema:
    sql = f"{PARTITION_TREE} SELECT oid, relfilenode, relkind FROM tree JOIN pg_class USING (oid)"
    tree = query(f"{sql} ORDER BY relispartition, oid", *name)
    table_oid, _, kind = tree[0]
    # A table that inherits from another is listed by itself, so its rows must not be read twice.
    relation = quote_table_name(name) if kind == "p" else f"ONLY {quote_table_name(name)}"
    columns = {row[0]: _describe_column(*row) for row in query(_LIST_COLUMNS, table_oid)}
    return TableSchema(name, relation, columns, str(tree))


def _describe_column(name: str, type_name: str, category: str, sql_type: str) -> Column:
    quoted = Connection.quote_name(name)
    kind, expression = _TYPES.get(type_name, ("text", "{0}::text"))
    if category in "AC":  # An array, whose type is named _ELEMENT, or a composite type.
        kind, expression = "json", "to_json({0})::text"
    if type_name.removeprefix("_") in _OPAQUE_TYPES.split():
        kind = "opaque"
    expression = expression.format(quoted)
    outlier_condition = f"length(rtrim({expression}, '0')) > 15" if kind == "decimal" else None
    return Column(name, kind, sql_type, expression, outlier_condition)


def read_constraints(query: Query, table: TableSchema) -> Constraints:
    keys = query(_READ_KEY, quote_table_name(table.name))
    foreign_keys = [
        ForeignKey(tuple(columns), (schema, target), tuple(target_columns))
        for columns, schema, target, target_columns in query(_LIST_FOREIGN_KEYS, *table.name)
    ]
    return Constraints(tuple(keys[0][0]) if keys else (), foreign_keys, _find_cursor(query, table))


def _find_cursor(query: Query, table: TableSchema) -> str | None:
    """Return the column that a trigger unconditionally sets to the current time, if inserts set it too."""
    defaults = dict(query(_LIST_DEFAULTS, quote_table_name(table.name)))
    for body, arguments, fires_on_insert in query(_LIST_UPDATE_TRIGGERS, quote_table_name(table.name)):
        if match := _TIMESTAMP_TRIGGER.fullmatch(re.sub("--.*", "", body)):
            name = match[1] or match[2].lower()
        else:
            name = arguments.rstrip(b"\0").decode() if body == "moddatetime" else ""
        is_set_on_insert = fires_on_insert or re.search(_CURRENT_TIME, defaults.get(name, ""), re.IGNORECASE)
        if name in table.columns and table.columns[name].type == "timestamp" and is_set_on_insert:
            return name
    return None
