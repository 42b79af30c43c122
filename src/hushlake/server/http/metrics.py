"""Counters in Prometheus's text format. Labels are routes and the project's own names, never a value."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate

from hushlake.server.http.routes import Route

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)
Series = Mapping[tuple[str, ...], float]


class Metrics:
    """The server's counters. Not thread-safe: only the event loop's thread uses them."""

    def __init__(self) -> None:
        self._requests: Counter[tuple[Route | None, int, int]] = Counter()
        self._seconds: dict[Route | None, float] = defaultdict(float)
        self.events: Counter[tuple[str, ...]] = Counter()
        self.batches: Counter[tuple[str, ...]] = Counter()
        self.flagged: Counter[tuple[str, ...]] = Counter()
        self.incomplete_vectors: Counter[str] = Counter()
        """By model, the vectors sent to SageMaker's route that had an empty cell."""

    def record_response(self, route: Route | None, status: int, seconds: float) -> None:
        self._requests[route, status, bisect_left(_BUCKETS, seconds)] += 1
        self._seconds[route] += seconds

    def render(
        self,
        undrained: Series,
        failing_jobs: Series,
        incomplete_decisions: Counter[str],
        unapplied_count: int,
    ) -> str:
        incomplete: Series = {
            (model,): n for model, n in (incomplete_decisions + self.incomplete_vectors).items()
        }
        statuses: Counter[tuple[str, ...]] = Counter()
        for (route, status, _), count in self._requests.items():
            statuses[_format_route(route), str(status)] += count
        lines = [
            *_render_family("requests_total", "Requests answered.", ("route", "status"), statuses),
            *self._render_durations(),
            *_render_family("events_total", "Events sent over HTTP.", ("table", "outcome"), self.events),
            *_render_family("batches_total", "Syncs that those events shared.", ("table",), self.batches),
            *_render_family("flagged_total", "Answers that flagged their event.", ("model",), self.flagged),
            *_render_family("missing_inputs_total", "Scores that lacked an input.", ("model",), incomplete),
            *_render_family(
                "unapplied_settings", "Edited settings that need a restart.", (), {(): unapplied_count}
            ),
            *_render_family(
                "undrained_events", "Durable events that the lake lacks yet.", ("table",), undrained
            ),
            *_render_family(
                "trouble", "1 while a background job is failing.", ("table", "job"), failing_jobs
            ),
        ]
        return "\n".join(lines) + "\n"

    def _render_durations(self) -> Iterator[str]:
        name = "hushlake_request_duration_seconds"
        yield f"# HELP {name} Time from a request's headers to its answer.\n# TYPE {name} histogram"
        for route, seconds in self._seconds.items():
            counts, label = [0] * (len(_BUCKETS) + 1), f'route="{_format_route(route)}"'
            for (counted_route, _, bucket), count in self._requests.items():
                counts[bucket] += count * (counted_route is route)
            for bound, count in zip((*_BUCKETS, "+Inf"), accumulate(counts), strict=True):
                yield f'{name}_bucket{{{label},le="{bound}"}} {count}'
            yield f"{name}_sum{{{label}}} {seconds}\n{name}_count{{{label}}} {sum(counts)}"


def _render_family(name: str, help_text: str, labels: tuple[str, ...], series: Series) -> Iterator[str]:
    yield f"# HELP hushlake_{name} {help_text}"
    yield f"# TYPE hushlake_{name} {'counter' if name.endswith('_total') else 'gauge'}"
    for values, number in series.items():
        pairs = ",".join(f'{label}="{value}"' for label, value in zip(labels, values, strict=True))
        yield f"hushlake_{name}{{{pairs}}} {number}" if pairs else f"hushlake_{name} {number}"


def _format_route(route: Route | None) -> str:
    return f"{route.method} {route.path}" if route else "unknown"
