"""`/metrics`, for Prometheus."""

import time
from collections.abc import Collection, Iterator

import jax.monitoring
import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lamda_jax.serving.workers import Workers

_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)
_CLIENT_LEFT = 499
_PROGRAMS = prometheus.Counter("lamda_programs", "Compiled, or read from the cache. Each takes memory.", registry=None)
jax.monitoring.register_event_duration_secs_listener(
    lambda event, duration_secs, **_: _PROGRAMS.inc(event.endswith("/backend_compile_duration"))
)


class Metrics(Collector):
    def __init__(self, workers: Workers) -> None:
        self._workers, self._registry = workers, prometheus.CollectorRegistry()
        self._requests = prometheus.Counter(
            "lamda_requests", "Requests that have ended.", ["route", "status"], registry=self._registry
        )
        self._seconds = prometheus.Histogram(
            "lamda_request_seconds", "To a response's end.", ["route"], buckets=_SECONDS, registry=self._registry
        )
        prometheus.ProcessCollector(registry=self._registry)
        self._registry.register(_PROGRAMS)
        self._registry.register(self)

    def collect(self) -> Iterator[Metric]:
        workers, scheduler = self._workers, self._workers.scheduler
        active, waiting = (sum(len(getattr(one, name)) for one in scheduler.orders) for name in ("active", "waiting"))
        yield GaugeMetricFamily("lamda_requests_under_way", "Running or queued.", len(workers.jobs))
        yield CounterMetricFamily("lamda_requests_abandoned", "Their clients left early.", workers.abandoned)
        yield GaugeMetricFamily("lamda_rows_running", "Sequences that are being decoded.", active)
        yield GaugeMetricFamily("lamda_rows_waiting", "Sequences that wait for room.", waiting)
        yield CounterMetricFamily("lamda_generated_tokens", "Those of all candidates too.", scheduler.tokens)
        yield CounterMetricFamily("lamda_decode_steps", "Each gives every running row a token.", scheduler.steps)

    async def response(self, request: Request) -> Response:
        return Response(prometheus.generate_latest(self._registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    def counting(self, app: ASGIApp, routes: Collection[str]) -> ASGIApp:
        """Any path but `routes` counts as `other`, so that a client cannot make new series."""

        async def counted(scope: Scope, receive: Receive, send: Send) -> None:
            route, status, started = (
                scope["path"] if scope["path"] in routes else "other",
                _CLIENT_LEFT,
                time.monotonic(),
            )

            async def noting(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                await app(scope, receive, noting)
            finally:
                self._requests.labels(route, status).inc()
                self._seconds.labels(route).observe(time.monotonic() - started)

        return counted
