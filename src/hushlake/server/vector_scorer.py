"""Score ready-made feature vectors with a model's live version. Nothing is stored."""

import csv
import math
import threading
import time
from itertools import compress

from hushlake.catalog.model_registry import ModelRegistry, ModelVersion
from hushlake.errors import HushlakeError
from hushlake.models import Model
from hushlake.project.facade import Project
from hushlake.server.http.routes import Caller, HttpError

_CACHE_TTL_SECONDS = 1.0


class ModelError(HttpError):
    status = 424


class VectorScorer:
    """`score` blocks, so call it off the event loop."""

    def __init__(self, project: Project) -> None:
        self._project, self._lock = project, threading.Lock()
        self._model_cache: dict[str, tuple[float, ModelVersion, Model]] = {}

    def score(self, caller: Caller, name: str, body: bytes) -> tuple[int, list[float], list[list[str]]]:
        """Return the version, and for each line of CSV a probability and the inputs whose cells are empty."""
        live = self._get_live_model(name) if name in self._project.config.models else None
        if live is None and caller.role.tables == "*":
            raise HushlakeError("Endpoint not found. An endpoint's name is that of a trained model.")
        if live is None or not caller.role.has_table(live[0].spec.table):
            raise caller.build_forbidden_error("trained model")
        version, model = live
        try:
            # Skipping an empty line would pair every later score with the wrong line.
            lines = csv.reader(body.decode("utf-8-sig").rstrip("\r\n").splitlines())
            rows = [[float(cell.strip() or "nan") for cell in line or [""]] for line in lines]
            scores = model.predict_matrix(rows).tolist()
        except ValueError, csv.Error, HushlakeError:
            raise ModelError(
                f"Send lines of {len(model.features)} numbers, in the order of the model's features."
            ) from None
        missing_inputs = [list(compress(model.features, map(math.isnan, row))) for row in rows]
        return version.number, scores, missing_inputs

    def _get_live_model(self, name: str) -> tuple[ModelVersion, Model] | None:
        with self._lock:
            cached, now = self._model_cache.get(name), time.monotonic()
            if cached is None or now - cached[0] > _CACHE_TTL_SECONDS:
                registry = ModelRegistry(self._project, name)
                if (version := registry.get_live_version()) is None:
                    return None
                model = (
                    cached[2]
                    if cached and cached[1].number == version.number
                    else registry.load_model(version.number)
                )
                cached = self._model_cache[name] = now, version, model
            return cached[1:]
