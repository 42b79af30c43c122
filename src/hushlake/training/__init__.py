"""Train a model on the lake."""
