"""One server's Prometheus metrics."""

import prometheus_client as prometheus

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_SIZES = tuple(2**power for power in range(11))


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter(
            "spebert_requests", "POST requests.", ["route", "status"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "spebert_request_seconds",
            "The time to a successful answer.",
            ["route"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.in_progress = prometheus.Gauge(
            "spebert_requests_in_progress", "Admitted and not yet answered.", registry=registry
        )
        self.batch_size = prometheus.Histogram(
            "spebert_batch_size", "Inputs that ran together.", buckets=_SIZES, registry=registry
        )
