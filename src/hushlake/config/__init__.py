"""What the owner declares: hushlake.toml and the keys."""
