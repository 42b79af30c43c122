"""Read all shards of a stream in parallel, each only after its parents are stored to their end."""

import time
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import polars as pl

from hushlake.sources.kinesis import checkpoints
from hushlake.sources.kinesis.client import KinesisClient
from hushlake.sources.kinesis.shard_reader import ShardReader
from hushlake.sources.streams.aws import MAX_CONNECTIONS
from hushlake.sources.streams.messages import Messages
from hushlake.transform.transformer import NO_REJECTS

_MAX_WAIT_SECONDS = 0.1
_FETCH_POOL = ThreadPoolExecutor(MAX_CONNECTIONS, "kinesis")


class StreamReader:
    """Reads the shards that the stream has now. After a resharding, `is_outdated` asks for a new reader.

    `partitions` are the table state's checkpoints.
    """

    def __init__(
        self, client: KinesisClient, partitions: Mapping[str, Mapping[str, Any]], accept_loss: bool = False
    ) -> None:
        self._client, self._accept_loss, self.description = client, accept_loss, client.describe()
        self._stored = checkpoints.get_stored_checkpoints(partitions, client.stream)
        self._checkpoints, self.initial_losses = checkpoints.resume(
            client.stream, self.description, self._stored, accept_loss
        )
        self._readers: dict[str, ShardReader] = {}
        self._open_shards()

    @property
    def fetched_offsets(self) -> dict[str, int]:
        """The next offset to fetch, by source, for every shard of the stream."""
        positions = self._checkpoints | {shard: reader.position for shard, reader in self._readers.items()}
        return {
            position.source: position.offset
            for shard, position in positions.items()
            if shard in self.description.shards
        }

    def list_lagging(self) -> list[str]:
        return [reader.position.source for reader in self._readers.values() if reader.is_lagging]

    @property
    def is_caught_up(self) -> bool:
        """Whether the collected checkpoints cover what the stream held when this reader was created."""
        return all(
            reader.initial_end is not None
            and self._checkpoints[shard].offset >= reader.initial_end
            and not self.description.shards[shard].is_closed
            for shard, reader in self._readers.items()
        )

    @property
    def is_outdated(self) -> bool:
        """Whether a shard has ended that was open, so that its children are not known."""
        return any(
            self._checkpoints[name].is_finished and not shard.is_closed
            for name, shard in self.description.shards.items()
        )

    def poll(self, paused: Collection[str] = ()) -> tuple[Messages | None, pl.DataFrame]:
        """Fetch a page from each shard that is due. Return the messages, and the entries for any loss."""
        readers = sorted(
            (
                r
                for r in self._readers.values()
                if not r.position.is_finished and r.position.source not in paused
            ),
            key=lambda reader: reader.next_fetch_time,
        )
        delay = readers[0].next_fetch_time - time.monotonic() if readers else _MAX_WAIT_SECONDS
        time.sleep(min(max(delay, 0), _MAX_WAIT_SECONDS))
        due = [reader for reader in readers[:MAX_CONNECTIONS] if reader.next_fetch_time <= time.monotonic()]
        values, positions, losses = [], [], [NO_REJECTS]
        for reader, (fetched, loss) in zip(due, _FETCH_POOL.map(ShardReader.fetch, due), strict=True):
            end = reader.position.offset
            positions.append(build_positions(reader.position.source, np.arange(end - len(fetched), end)))
            values += fetched
            losses.append(loss)
        return Messages(values, pl.concat(positions)) if values else None, pl.concat(losses)

    def collect_checkpoints(self, offsets: Mapping[str, int]) -> dict[str, dict[str, Any]]:
        """Return the changed checkpoints, which the caller must store with all events before `offsets`."""
        for shard, reader in self._readers.items():
            self._checkpoints[shard] = reader.get_checkpoint(offsets[reader.position.source])
        self._open_shards()
        changed = {
            shard: checkpoint.create_successor(self._stored.get(shard))
            for shard, checkpoint in self._checkpoints.items()
            if checkpoint.needs_commit(self._stored.get(shard))
        }
        self._stored |= changed
        return {checkpoint.name: asdict(checkpoint) for checkpoint in changed.values()}

    def _open_shards(self) -> None:
        for name, shard in self.description.shards.items():
            checkpoint = self._checkpoints[name]
            parents = [self._checkpoints[parent] for parent in shard.parents if parent in self._checkpoints]
            if checkpoint.is_finished:
                self._readers.pop(name, None)
            elif name not in self._readers and all(parent.is_finished for parent in parents):
                if not checkpoint.offset and checkpoint.read_until is None:
                    # A child's records arrive after its parents'.
                    known_times = (parent.read_until for parent in parents if parent.read_until)
                    checkpoint = replace(checkpoint, read_until=max(known_times, default=None))
                self._checkpoints[name] = checkpoint
                self._readers[name] = ShardReader(
                    self._client, checkpoint, self.description, self._accept_loss
                )


def build_positions(source: str, offsets: np.typing.NDArray[np.int64]) -> pl.DataFrame:
    return pl.DataFrame({"_source": pl.repeat(source, len(offsets), eager=True), "_row": offsets})
