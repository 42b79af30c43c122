"""Read JSON files and messages into columns."""
