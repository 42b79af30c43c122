"""Execution engines for batch functions. An engine has no knowledge of masking, privacy or windows."""

from hushlake.engines.dataset import Dataset
from hushlake.engines.dispatch import is_spark_frame, to_dataset

__all__ = ["Dataset", "is_spark_frame", "to_dataset"]
