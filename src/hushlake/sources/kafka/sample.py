"""`init` on a topic: learn its columns from some of its messages."""

from hushlake.errors import require_extra
from hushlake.sources.crawler import TableProposal
from hushlake.sources.streams.sample import SAMPLE_MESSAGES, propose_from_messages
from hushlake.workspace.workspace import Workspace


def crawl_topic(workspace: Workspace, name: str) -> TableProposal:
    """The oldest and the newest messages of each partition, since producers change over time."""
    require_extra("confluent_kafka", "kafka")
    from hushlake.sources.kafka.client import KafkaCluster

    cluster, config = KafkaCluster(workspace, name), workspace.get_table_config(name)
    ends = cluster.get_offset_ranges(cluster.source, list(range(cluster.describe(cluster.source).partitions)))
    share = SAMPLE_MESSAGES // 2 // len(ends) + 1
    oldest = {number: (low, min(low + share, high)) for number, (low, high) in ends.items()}
    newest = {number: (max(low + share, high - share), high) for number, (low, high) in ends.items()}
    values = [
        value
        for spans in (oldest, newest)
        for messages in cluster.read(cluster.source, spans)
        for message in messages
        if (value := message.value()) and len(value) <= config.kafka.max_message_bytes
    ]
    return propose_from_messages(workspace, name, f"Topic {cluster.source!r}", values, cluster.registry)
