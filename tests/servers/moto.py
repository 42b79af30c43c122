"""A stand-in for Kinesis and the Glue Schema Registry: moto, on a thread of this process."""

import copy
import logging
import secrets
from collections import OrderedDict

from tests.servers.base import HOST, find_free_port

REGION = "eu-west-1"


class Moto:
    """Keeps its data across `stop()` and `start()`."""

    def __init__(self):
        self.port, self._server = find_free_port(), None
        self.client_env = {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self.port}",
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        from moto.server import ThreadedMotoServer

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = ThreadedMotoServer(HOST, self.port, verbose=False)
        self._server.start()

    def stop(self, kill=False):
        if self._server:
            self._server.stop()
            self._server = None

    def create_client(self, service):
        import boto3

        session = boto3.Session("testing", "testing", region_name=REGION)
        return session.client(service, endpoint_url=self.client_env["AWS_ENDPOINT_URL"])


class KinesisFeed:
    """A new stream. It writes to moto's memory, which also works while the server is stopped."""

    def __init__(self, shard_count=1):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.kinesis.models import kinesis_backends

        self.name = f"payments-{secrets.token_hex(4)}"
        self.url = f"kinesis://{self.name}"
        self._backend, self._shard_count = kinesis_backends[DEFAULT_ACCOUNT_ID][REGION], shard_count
        self.recreate()

    def recreate(self):
        self._backend.streams.pop(self.name, None)
        self._backend.create_stream(self.name, self._shard_count)
        self.stream = self._backend.streams[self.name]

    def get_shard(self, number):
        return self.stream.shards[f"shardId-{number:012}"]

    def send(self, values, shard=0):
        """moto's shards are not thread-safe, so the records are added to a copy."""
        target = self.get_shard(shard)
        assert target.is_open
        staged = copy.copy(target)
        staged.records = OrderedDict(target.records)
        for value in values:
            data = value.encode() if isinstance(value, str) else value
            staged.put_record("key", data, "")
        target.records = staged.records

    def list_open_shards(self):
        return [number for number, shard in enumerate(self.stream.shards.values()) if shard.is_open]

    def reshard(self, parents, child_count):
        """Close `parents` and add children. moto's own split and merge move records, and AWS's do not."""
        from moto.kinesis.models import Shard

        shards, parent_ids = dict(self.stream.shards), [self.get_shard(n).shard_id for n in parents]
        for _ in range(child_count):
            child = Shard(len(shards), 0, 0, *parent_ids)
            shards[child.shard_id] = child
        self.stream.shards = shards
        for parent_id in parent_ids:
            shards[parent_id].is_open = False

    def trim(self, count, shard=0):
        """Delete the oldest `count` records, as retention does."""
        target = self.get_shard(shard)
        target.records = OrderedDict(list(target.records.items())[count:])
