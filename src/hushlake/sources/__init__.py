"""Sources of events. Each reads batches and stores a checkpoint."""
