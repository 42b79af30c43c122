"""What Kafka and Kinesis share: message decoding, schema registries, event-time alignment, and `stream`."""
