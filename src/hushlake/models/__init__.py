"""Trains a classifier with a time-based split, and scores, explains and serialises it. Independent of the
lake.
"""

from hushlake.models.metrics import Metrics
from hushlake.models.model import Model
from hushlake.models.training import Settings, train

__all__ = ["Metrics", "Model", "Settings", "train"]
