"""The requests that read a Kinesis data stream."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hushlake.errors import UnavailableError
from hushlake.sources.streams import aws
from hushlake.sources.streams.registry import open_registry
from hushlake.tables.kpl import deaggregate
from hushlake.workspace.workspace import Workspace

MAX_RECORDS = 10_000
_BACKOFF_SECONDS = (0.2, 0.4, 0.8, 1.6, 3.2, 5.0)  # A 10 MB response throttles its shard for 5 seconds.


@dataclass(frozen=True)
class Shard:
    parents: frozenset[str]
    is_closed: bool


@dataclass(frozen=True)
class StreamDescription:
    id: str
    """The creation time, which distinguishes a stream from a deleted one of the same name."""
    retention_seconds: int
    shards: dict[str, Shard]


@dataclass(frozen=True)
class Record:
    sequence_number: str
    arrival_time: float
    values: list[bytes]
    """Its user records: several if a producer aggregated them."""


@dataclass(frozen=True)
class Page:
    records: list[Record]
    next_iterator: str | None
    """None at the end of a closed shard."""
    lag_seconds: float
    request_time: float

    @property
    def is_latest(self) -> bool:
        """Whether the shard had no later record. An empty page alone does not show that."""
        return self.next_iterator is None or not (self.records or self.lag_seconds)


class KinesisClient:
    def __init__(self, workspace: Workspace, table: str) -> None:
        stream = workspace.get_table_config(table).kinesis_stream
        assert stream is not None
        self.stream, self.registry = stream.name, open_registry(workspace, table)
        self._client = aws.create_client("kinesis", stream.region)

    def describe(self) -> StreamDescription:
        summary = self._request("describe_stream_summary", StreamName=self.stream)["StreamDescriptionSummary"]
        shards, arguments = {}, {"StreamName": self.stream}
        while True:
            listing = self._request("list_shards", **arguments)
            for shard in listing["Shards"]:
                parents = filter(None, (shard.get("ParentShardId"), shard.get("AdjacentParentShardId")))
                is_closed = bool(shard["SequenceNumberRange"].get("EndingSequenceNumber"))
                shards[shard["ShardId"]] = Shard(frozenset(parents), is_closed)
            if not listing.get("NextToken"):
                break
            arguments = {"NextToken": listing["NextToken"]}
        created = summary["StreamCreationTimestamp"].timestamp()
        return StreamDescription(f"{created:.3f}", summary["RetentionPeriodHours"] * 3600, shards)

    def get_iterator(self, shard: str, sequence_number: str | None) -> str:
        """Start at the record with `sequence_number`, or at the oldest one."""
        start = (
            {"ShardIteratorType": "AT_SEQUENCE_NUMBER", "StartingSequenceNumber": sequence_number}
            if sequence_number
            else {"ShardIteratorType": "TRIM_HORIZON"}
        )
        return str(
            self._request("get_shard_iterator", StreamName=self.stream, ShardId=shard, **start)[
                "ShardIterator"
            ]
        )

    def get_page(self, iterator: str) -> Page | None:
        """Return None if `iterator` has expired, which it does after five minutes."""
        request_time = time.time()
        try:
            response = self._request("get_records", ShardIterator=iterator, Limit=MAX_RECORDS)
        except aws.AwsRequestError as error:
            if error.code == "ExpiredIteratorException":
                return None
            raise
        records = [
            Record(
                record["SequenceNumber"],
                record["ApproximateArrivalTimestamp"].timestamp(),
                deaggregate(record["Data"]),
            )
            for record in response["Records"]
        ]
        return Page(
            records, response.get("NextShardIterator"), response["MillisBehindLatest"] / 1000, request_time
        )

    def iter_records(self, shard: str, sequence_number: str | None) -> Iterator[list[Record]]:
        """Yield the non-empty pages from `sequence_number`, or from the oldest record, to the latest."""
        iterator: str | None = self.get_iterator(shard, sequence_number)
        while iterator:
            if (page := self.get_page(iterator)) is None:
                raise UnavailableError(f"An iterator of Kinesis stream {self.stream!r} expired. Try again.")
            if page.records:
                yield page.records
            iterator = None if page.is_latest else page.next_iterator

    def _request(self, operation: str, **arguments: Any) -> Any:
        delays = iter(_BACKOFF_SECONDS)
        while True:
            try:
                with aws.translate_errors(f"Kinesis stream {self.stream!r}"):
                    return getattr(self._client, operation)(**arguments)
            except aws.ThrottledError:
                if (delay := next(delays, None)) is None:
                    raise
                time.sleep(delay)

    def close(self) -> None:
        self._client.close()
