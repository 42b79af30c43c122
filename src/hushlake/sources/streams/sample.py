"""`init` on a topic or stream: infer the table from sampled messages."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.errors import HushlakeError
from hushlake.sources.change_detection import detect_debezium
from hushlake.sources.crawler import TableProposal, propose_table
from hushlake.sources.streams.framing import has_registry_header
from hushlake.sources.streams.messages import Messages, to_source_batch
from hushlake.sources.streams.registry import SchemaRegistry
from hushlake.workspace.workspace import Workspace

SAMPLE_MESSAGES = 20_000


def propose_from_messages(
    workspace: Workspace,
    name: str,
    description: str,
    values: Sequence[bytes],
    registry: SchemaRegistry | None,
) -> TableProposal:
    config = workspace.get_table_config(name)
    if registry is None and sum(map(has_registry_header, values)) * 100 > len(values):
        raise HushlakeError(
            f"{description} holds messages with a schema registry's header. Give the registry with "
            "--registry URL, or --registry glue."
        )
    plan = TablePlan.from_config(name, config, workspace.config.pii, {}, {})
    positions = pl.select(_row=pl.int_range(len(values))).select(pl.lit("").alias("_source"), "_row")
    sample = to_source_batch(Messages(values, positions), plan, registry, rejects_unknown_schemas=True)
    if (config := detect_debezium(config, sample.frame)).change_format:
        sample = to_source_batch(
            Messages(values, positions), replace(plan, config=config), registry, rejects_unknown_schemas=True
        )
    if not sample.frame.height:
        cause = (
            f"The first was rejected: {sample.rejected['reason'][0]}." if values else "Send it some first."
        )
        raise HushlakeError(f"{description} holds no JSON objects or Avro records to sample. {cause}")
    return propose_table(name, config, workspace.config.pii, sample.frame)
