"""Parse an Avro schema into a graph of nodes, with named types resolved."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hushlake.errors import HushlakeError
from hushlake.tables.batches import MAX_ROW_BYTES

FIXED, BOOLEAN, LONG, BYTES, ENUM, UNION, RECORD, ARRAY = range(8)
_KINDS = {
    **dict.fromkeys(("null", "float", "double", "fixed"), FIXED),
    **dict.fromkeys(("int", "long"), LONG),
    **dict.fromkeys(("bytes", "string"), BYTES),
    **dict.fromkeys(("array", "map"), ARRAY),
    "boolean": BOOLEAN,
    "enum": ENUM,
    "union": UNION,
    "record": RECORD,
}
_PRIMITIVE_SIZES = {"null": 0, "float": 4, "double": 8} | dict.fromkeys(
    ("boolean", "int", "long", "bytes", "string"), 0
)


@dataclass(eq=False, repr=False)
class Node:
    """One type. A map is encoded as an array of key-value records, so its child is such a record."""

    index: int
    type: str
    size: int = 0
    """A fixed-width value's byte count, or the number of symbols, branches or fields."""
    names: list[str] = field(default_factory=list)
    """Field names or enum symbols."""
    aliases: dict[str, list[str]] = field(default_factory=dict)
    """The former names of each renamed field."""
    children: list[Node] = field(default_factory=list)
    logical_type: str | None = None
    precision: int = 0
    scale: int = 0


class AvroSchema:
    """`references` define the named types that `text` uses, each after those that it uses itself."""

    def __init__(self, text: str | bytes, references: Sequence[str] = ()) -> None:
        self._nodes: list[Node] = []
        self._named: dict[str, Node] = {}
        try:
            *_, self.root = (self._parse(json.loads(part), "") for part in (*references, text))
        except ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError:
            raise HushlakeError("its Avro schema is not valid.") from None
        first_children = np.cumsum([0, *(len(node.children) for node in self._nodes)])
        self.nodes = np.array(
            [(_KINDS[node.type], node.size, first_children[node.index]) for node in self._nodes], np.int64
        )
        self.children = np.array([child.index for node in self._nodes for child in node.children], np.int64)

    def _add_node(self, type_name: str, size: int = 0, children: Sequence[Node] = ()) -> Node:
        if not 0 <= size <= MAX_ROW_BYTES:
            raise ValueError
        self._nodes.append(Node(len(self._nodes), type_name, size, children=list(children)))
        return self._nodes[-1]

    def _parse(self, schema: Any, namespace: str) -> Node:
        if isinstance(schema, list):
            return self._add_node("union", len(schema), [self._parse(branch, namespace) for branch in schema])
        attributes = {"type": schema} if isinstance(schema, str) else schema
        match type_name := attributes["type"]:
            case list() | dict():
                return self._parse(type_name, namespace)
            case "record" | "error" | "enum" | "fixed" if attributes is schema:
                node = self._parse_named_type(attributes, namespace)
            case "array" if attributes is schema:
                node = self._add_node("array", 0, [self._parse(attributes["items"], namespace)])
            case "map" if attributes is schema:
                entry = [self._add_node("string"), self._parse(attributes["values"], namespace)]
                node = self._add_node("map", 0, [self._add_node("record", 2, entry)])
            case _ if type_name in _PRIMITIVE_SIZES:
                node = self._add_node(type_name, _PRIMITIVE_SIZES[type_name])
            case _:
                return self._named.get(f"{namespace}.{type_name}") or self._named[type_name]
        node.logical_type = str(attributes.get("logicalType") or attributes.get("connect.name") or "") or None
        node.precision, node.scale = int(attributes.get("precision", 0)), int(attributes.get("scale", 0))
        return node

    def _parse_named_type(self, attributes: dict[str, Any], namespace: str) -> Node:
        name_prefix, _, name = attributes["name"].rpartition(".")
        namespace = name_prefix or attributes.get("namespace", namespace) or ""
        if attributes["type"] == "fixed":
            node = self._add_node("fixed", int(attributes["size"]))
        elif attributes["type"] == "enum":
            node = self._add_node("enum", len(attributes["symbols"]))
            node.names = list(map(str, attributes["symbols"]))
        else:
            node = self._add_node("record", len(attributes["fields"]))
            node.names = [str(member["name"]) for member in attributes["fields"]]
            node.aliases = {
                str(member["name"]): list(map(str, member["aliases"]))
                for member in attributes["fields"]
                if isinstance(member.get("aliases"), list)
            }
        if len({name.encode() for name in node.names}) < len(node.names):
            raise ValueError
        self._named[f"{namespace}.{name}".lstrip(".")] = node  # Before its fields, which may refer to it.
        if node.type == "record":
            node.children = [self._parse(member["type"], namespace) for member in attributes["fields"]]
        return node
