"""The Flink job that can stand before `stream`: its script, and reading its results."""
