"""`init` on a Kinesis stream: learn its columns from some of its records."""

from contextlib import closing

from hushlake.sources.crawler import TableProposal
from hushlake.sources.kinesis.client import KinesisClient
from hushlake.sources.streams.sample import SAMPLE_MESSAGES, propose_from_messages
from hushlake.workspace.workspace import Workspace

_MAX_SHARDS = 20


def crawl_stream(workspace: Workspace, name: str) -> TableProposal:
    """The oldest records of each shard, newest shards first, since producers change over time."""
    values: list[bytes] = []
    with closing(KinesisClient(workspace, name)) as client:
        shards = sorted(client.describe().shards, reverse=True)
        share = SAMPLE_MESSAGES // min(len(shards), _MAX_SHARDS)
        for shard in shards:
            target_count = min(len(values) + share, SAMPLE_MESSAGES)
            for records in client.iter_records(shard, None):
                values += (value for record in records for value in record.values)
                if len(values) >= target_count:
                    break
            del values[target_count:]
            if len(values) == SAMPLE_MESSAGES:
                break
        return propose_from_messages(workspace, name, f"Stream {client.stream!r}", values, client.registry)
