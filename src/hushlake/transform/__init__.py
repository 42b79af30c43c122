"""Convert raw rows to typed, masked batches."""
