"""Read a Kinesis data stream, with a checkpoint for each shard."""
