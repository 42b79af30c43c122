"""Read Avro files and messages into columns."""
