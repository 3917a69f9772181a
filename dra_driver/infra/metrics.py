"""What the process counts as it goes. docs/monitoring.md says what each metric means.

No label takes its value from a tenant, so the number of series is bounded by the config.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from dra_driver.model.devices import Route

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

_UNKNOWN_KIND = "unknown"  # the claim could not be read, or names no device that is here
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 45)


def _counter(name: str, text: str, *labels: str) -> Counter:
    return Counter(f"dra_driver_{name}", text, labels, registry=REGISTRY)


_PREPARE_SECONDS = Histogram(
    "dra_driver_prepare_duration_seconds",
    "Time to prepare a claim, or to answer a classic Allocate, whatever the result.",
    ("kind", "route"),
    buckets=_SECONDS,
    registry=REGISTRY,
)
_PREPARE_ERRORS = _counter("prepare_errors", "Prepares and Allocates that failed.", "kind", "route")
UNPREPARE_ERRORS = _counter("unprepare_errors", "Claims that could not be unprepared.")
CLEANUPS = _counter("cleanups", "Cleanup passes: complete, or postponed on doubt.", "result")
REMOVALS = _counter("cleanup_removals", "Claims, domains and artifacts removed.", "object")
DOWNLOADS = _counter("artifact_downloads", "Downloads that ended: complete, or failed.", "result")
DOWNLOADED_BYTES = _counter("artifact_downloaded_bytes", "Bytes of artifacts that have arrived.")
API_ERRORS = _counter("api_errors", "Failed API requests, by status. 0 is no answer.", "code")


def start_at_zero(kinds: Collection[str]) -> None:
    """Prometheus can't see the step by which a series begins, and would miss the first error."""
    for route in Route:
        for kind in (*kinds, _UNKNOWN_KIND):
            _PREPARE_ERRORS.labels(kind, route)
    for result in ("complete", "postponed"):
        CLEANUPS.labels(result)
    for result in ("complete", "failed"):
        DOWNLOADS.labels(result)
    for removed in ("claim", "domain", "artifact"):
        REMOVALS.labels(removed)


@contextmanager
def preparing(route: Route) -> Iterator[set[str]]:
    """Time one Prepare, and count it under each kind that the body adds to the set."""
    kinds: set[str] = set()
    started, failed = time.monotonic(), True
    try:
        yield kinds
        failed = False
    finally:
        for kind in kinds or (_UNKNOWN_KIND,):
            _PREPARE_SECONDS.labels(kind, route).observe(time.monotonic() - started)
            if failed:
                _PREPARE_ERRORS.labels(kind, route).inc()
