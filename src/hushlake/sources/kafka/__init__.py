"""Consume Kafka topics, and produce decisions."""
