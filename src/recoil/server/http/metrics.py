"""Prometheus metrics. Any token reads them, so they are totals and name no owner or session."""

from collections.abc import Callable

import prometheus_client as prometheus
from starlette.responses import Response

_CALL_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 1, 5, 30, 120, 600)


class Metrics:
    """The server's counters and gauges, and the response that shows them."""

    def __init__(self) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter(
            "recoil_http_requests", "HTTP requests.", ["route", "code"], registry=registry
        )
        self.calls = prometheus.Counter(
            "recoil_tool_calls", "Tool calls.", ["tool", "status"], registry=registry
        )
        self.call_seconds = prometheus.Histogram(
            "recoil_tool_call_seconds",
            "Time until a tool call was answered.",
            ["tool"],
            buckets=_CALL_SECONDS,
            registry=registry,
        )

    def add_gauge(self, name: str, meaning: str, measure: Callable[[], float]) -> None:
        prometheus.Gauge(name, meaning, registry=self._registry).set_function(measure)

    def response(self) -> Response:
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_PLAIN_0_0_4)
