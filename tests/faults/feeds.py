"""Topics and streams as the campaign's source. Each takes events, also during an outage of its server."""

import json

from tests.faults.harness import TIMEOUT_SECONDS
from tests.servers.moto import KinesisFeed
from tests.stream.topics import PaymentFeed
from tests.tables.test_avro import create_schema, encode_value

_FIELDS = dict.fromkeys(("payment_id", "card", "paid_at", "email"), "string") | {"amount": "double"}
_SCHEMAS = [create_schema(**_FIELDS, fraud_label=label_type) for label_type in ("int", ["null", "long"])]


class KafkaEvents(PaymentFeed):
    """With `registry`, the events are Avro in two versions of their schema."""

    sends_decisions, is_read_by_run = True, False

    def __init__(self, kafka, partitions, registry=None):
        super().__init__(kafka, partitions)
        self._registry, self.client_env = registry, {}
        self._headers = registry and [registry.register(schema) for schema in _SCHEMAS]

    def list_settings(self):
        settings = [f'kafka = {{ decisions = "{self.decisions_topic}", key = "card" }}']
        return settings + ([f'registry.url = "{self._registry.url}"'] if self._registry else [])

    def send_events(self, events):
        for index, event in enumerate(events):
            value = (
                self._headers[index % 2] + encode_value(_SCHEMAS[index % 2], event)
                if self._registry
                else json.dumps(event)
            )
            self.producer.produce(self.topic, value, event["card"])
        self.producer.poll(0)

    def flush(self):
        assert self.producer.flush(TIMEOUT_SECONDS) == 0


class KinesisEvents(KinesisFeed):
    """The shard is replaced by a child after every seventh batch."""

    sends_decisions, is_read_by_run = False, True

    def __init__(self, moto):
        super().__init__()
        self.client_env, self._batch_count = moto.client_env, 0

    def list_settings(self):
        return []

    def send_events(self, events):
        shard = self._batch_count // 7
        self.send(map(json.dumps, events), shard)
        self._batch_count += 1
        if self._batch_count % 7 == 0:
            self.reshard([shard], 1)

    def flush(self):
        pass
