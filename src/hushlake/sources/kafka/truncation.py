"""Detect a partition whose log was truncated, even if it has since grown past the checkpoint.

An unclean leader election raises the leader epoch (KIP-320). A cluster restored from a backup reuses its
epochs, so the checkpoint also holds the timestamp of the last message read.
"""

from contextlib import closing

from confluent_kafka import Message

from hushlake.sources.kafka.checkpoints import MessageIdentity, PartitionCheckpoint
from hushlake.sources.kafka.client import KafkaCluster

_SEARCH_GROWTH = 64


def identify_message(message: Message) -> MessageIdentity:
    offset, epoch = message.offset(), message.leader_epoch()
    assert offset is not None
    return MessageIdentity(offset, -1 if epoch is None else epoch, message.timestamp()[1])


def is_truncated(cluster: KafkaCluster, checkpoint: PartitionCheckpoint, low: int, high: int) -> bool:
    """Whether the log, which now spans `low` to `high`, lost messages that the checkpoint had read."""
    last_read = checkpoint.last_read
    if checkpoint.offset > high or (last_read and last_read.offset >= high):
        return True
    if last_read is None or (current := _find_preceding(cluster, checkpoint, low, last_read.offset)) is None:
        return False
    if current.offset == last_read.offset:
        return current != last_read
    # Compaction removed the message. Epochs never decrease along a log.
    return current.leader_epoch > last_read.leader_epoch


def find_divergence(cluster: KafkaCluster, checkpoint: PartitionCheckpoint, low: int, high: int) -> int:
    """Return the offset in a truncated log from which messages may be unread, or `low` if unknown."""
    last_read, end = checkpoint.last_read, min(checkpoint.offset, high)
    if last_read is None:
        return low

    def is_newer(identity: MessageIdentity) -> bool:
        return identity.leader_epoch > last_read.leader_epoch or identity.timestamp > last_read.timestamp

    if last_read.offset < high:
        replacement = _find_preceding(cluster, checkpoint, low, last_read.offset)
        if replacement and not is_newer(replacement):  # Epochs were reused, and timestamps are backdated.
            return low
    with closing(cluster.read(checkpoint.topic, {checkpoint.partition: (low, end)})) as batches:
        identities = (identify_message(message) for batch in batches for message in batch)
        return next((identity.offset for identity in identities if is_newer(identity)), max(low, end))


def _find_preceding(
    cluster: KafkaCluster, checkpoint: PartitionCheckpoint, low: int, offset: int
) -> MessageIdentity | None:
    """The last message at or before `offset` that the partition still holds."""
    end, width = offset + 1, 1
    while end > low:
        start = max(low, end - width)
        batches = cluster.read(checkpoint.topic, {checkpoint.partition: (start, end)})
        if identities := [identify_message(batch[-1]) for batch in batches]:
            return identities[-1]
        end, width = start, width * _SEARCH_GROWTH
    return None
