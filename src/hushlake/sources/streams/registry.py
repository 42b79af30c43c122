"""Look up a message's writer schema in a Confluent-compatible or AWS Glue schema registry."""

import base64
import json
import ssl
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen
from uuid import UUID

from hushlake.config.stream import GLUE_URL, RegistryConfig
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.sources.streams import aws
from hushlake.tables.avro.schema import AvroSchema
from hushlake.tables.json.columns import decode_json
from hushlake.tables.json.connect import Converter, compile_converter
from hushlake.workspace.workspace import Workspace

_TIMEOUT_SECONDS = 4.0
_MAX_REFERENCES = 1000
type SchemaId = int | UUID
"""Confluent's id, or Glue's schema version id."""


class RegistryError(HushlakeError):
    """The registry's settings or content prevent decoding, so the fault is not one message's."""


class UnknownSchemaError(RegistryError):
    def __init__(self, reason: str, fix: str) -> None:
        super().__init__(
            f"A message cannot be decoded: {reason}. {fix} No checkpoint passed it. To reject such messages "
            "and continue, run `hushlake stream --accept-loss`; `--retry` reads them again later."
        )
        self.reason = reason


@dataclass(frozen=True)
class JsonSchema:
    convert: Converter | None


def open_registry(workspace: Workspace, table: str) -> SchemaRegistry | None:
    config = workspace.get_table_config(table).registry.resolve()
    if config.url is None:
        return None
    return SchemaRegistry(config, config.ca_location and workspace.resolve_path(config.ca_location))


class SchemaRegistry:
    """A schema never changes once it has an id, so each is fetched once."""

    def __init__(self, config: RegistryConfig, ca_path: str | None = None) -> None:
        self._url, self._name = str(config.url).rstrip("/"), f"The schema registry at {config.url}"
        self._schemas: dict[SchemaId, AvroSchema | JsonSchema] = {}
        self._authorization = None
        if config.token:
            self._authorization = f"Bearer {config.token.strip()}"
            if not (self._authorization.isascii() and self._authorization.isprintable()):
                raise HushlakeError("The schema registry's `token` must be one line of ASCII text.")
        elif config.username:
            login = f"{config.username}:{config.password or ''}".encode(errors="surrogateescape")
            self._authorization = f"Basic {base64.b64encode(login).decode()}"
        try:
            self._tls = ssl.create_default_context(cafile=ca_path) if self._url.startswith("https") else None
        except OSError:
            raise HushlakeError(f"The registry's `ca_location`, {ca_path}, is not a PEM file.") from None

    def get_schema(self, schema_id: SchemaId) -> AvroSchema | JsonSchema:
        if schema_id not in self._schemas:
            self._schemas[schema_id] = self._load_schema(schema_id)
        return self._schemas[schema_id]

    def _load_schema(self, schema_id: SchemaId) -> AvroSchema | JsonSchema:
        is_glue = isinstance(schema_id, UUID)
        if is_glue != (self._url == GLUE_URL):
            raise UnknownSchemaError(
                f"it has the header of {'the Glue' if is_glue else 'a Confluent'} schema registry",
                "Correct `registry.url`.",
            )
        entry = self._fetch_glue_entry(schema_id) if is_glue else self._fetch(f"schemas/ids/{schema_id}")
        if entry is None:
            # A corrupt message's id is a few bytes of its content, so the stored reason omits it.
            raise UnknownSchemaError(
                "its schema id is not in the registry",
                "Check that `registry.url` is the producers' registry.",
            )
        match entry.get("schemaType", "AVRO"):
            case "JSON":
                return JsonSchema(compile_converter(decode_json(entry["schema"].encode())))
            case "AVRO":
                references: dict[tuple[str, int], str] = {}
                self._fetch_references(entry, references, set())
                try:
                    return AvroSchema(entry["schema"], list(references.values()))
                except HushlakeError:
                    reason = f"its schema, {schema_id}, is not valid Avro"
                    raise UnknownSchemaError(reason, "Correct the producer's schema.") from None
            case schema_type:
                reason = f"its schema, {schema_id}, is {str(schema_type).title()}, which is not supported"
                raise UnknownSchemaError(reason, "Produce Avro or JSON.")

    def _fetch_references(
        self, entry: dict[str, Any], texts: dict[tuple[str, int], str], visited: set[tuple[str, int]]
    ) -> None:
        """Add each referenced schema to `texts`, after those that it references."""
        for reference in entry.get("references") or ():
            key = subject, version = reference["subject"], reference["version"]
            if key not in visited and len(visited) < _MAX_REFERENCES:
                visited.add(key)
                referenced = self._fetch(
                    f"subjects/{quote(subject, '')}/versions/{int(version)}?deleted=true"
                )
                if referenced is None:
                    reason = f"its schema references version {version} of {subject!r}, which is missing"
                    raise UnknownSchemaError(reason, "Restore it in the registry.")
                self._fetch_references(referenced, texts, visited)
                texts[key] = referenced["schema"]

    def _fetch(self, path: str) -> dict[str, Any] | None:
        request = Request(f"{self._url}/{path}", headers={"Accept": "application/json"})
        if self._authorization:
            request.add_unredirected_header("Authorization", self._authorization)
        try:
            with urlopen(request, timeout=_TIMEOUT_SECONDS, context=self._tls) as response:
                entry = json.load(response)
        except HTTPError as error:
            error.close()
            if error.code == 404:
                return None
            if error.code >= 500 or error.code in (408, 429):
                raise UnavailableError(f"{self._name} answered HTTP {error.code}.") from None
            raise RegistryError(
                f"{self._name} answered HTTP {error.code}. Check `url`, and `username` and `password` or "
                "`token`, in the table's `registry` settings."
            ) from None
        except (OSError, HTTPException) as error:
            raise UnavailableError(
                f"{self._name} does not answer: {getattr(error, 'reason', error)}."
            ) from None
        except ValueError:
            entry = None
        if not isinstance(entry, dict) or not isinstance(entry.get("schema"), str):
            raise RegistryError(f"{self._name} answered without a schema. Check `registry.url`.")
        return entry

    @cached_property
    def _glue_client(self) -> Any:
        return aws.create_client("glue")

    def _fetch_glue_entry(self, schema_id: SchemaId) -> dict[str, Any] | None:
        try:
            client = self._glue_client
            with aws.translate_errors("The Glue Schema Registry"):
                version = client.get_schema_version(SchemaVersionId=str(schema_id))
        except UnavailableError:
            raise
        except HushlakeError as error:
            if isinstance(error, aws.AwsRequestError) and error.code == "EntityNotFoundException":
                return None
            raise RegistryError(str(error)) from None
        return {"schemaType": version["DataFormat"], "schema": version["SchemaDefinition"]}
