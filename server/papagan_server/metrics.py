"""What `/metrics` reports."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from papagan.engine.request import Stats

if TYPE_CHECKING:
    from papagan_server.service import Service

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics(Collector):
    def __init__(self, service: "Service") -> None:
        self._service = service
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.requests = self._counter("http_requests", "API requests; 499: the client left.", "route", "status")
        self.finished = self._counter("sequences_finished", "Answers, by how they ended.", "reason")
        self.prompt_tokens = self._counter("prompt_tokens", "Prompt tokens of the answers that began.")
        self.cached_tokens = self._counter("prompt_tokens_cached", "Prompt tokens that were reused from the cache.")
        self.generated_tokens = self._counter("generated_tokens", "Tokens generated.")
        self.first_token = self._histogram("time_to_first_token", "From a request's arrival to its first token.")
        self.between_tokens = self._histogram("time_between_tokens", "From one token of an answer to the next.")
        self.duration = self._histogram("request_duration", "From a request's arrival to the end of its answer.")

    def _counter(self, name: str, help: str, *labels: str) -> Counter:
        return Counter(name, help, labels, namespace="papagan", registry=self.registry)

    def _histogram(self, name: str, help: str) -> Histogram:
        return Histogram(name, help, namespace="papagan", unit="seconds", buckets=_SECONDS, registry=self.registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        service, model = self._service, self._service.model
        stats = model.engine.stats if model else Stats()
        for name, help, value in (
            ("ready", "1 while requests are taken.", service.status == "ready"),
            ("http_requests_open", "API requests that are not answered in full yet.", service.open_requests),
            ("sequences_waiting", "Answers in the queue.", stats.waiting),
            ("sequences_running", "Answers being written.", stats.running),
            ("cache_used_tokens", "Cache that running answers hold.", stats.cache_used),
            ("cache_idle_tokens", "Cache kept only for reuse, and given up on demand.", stats.cache_idle),
            ("cache_capacity_tokens", "The size of the cache.", model.info.cache_tokens if model else 0),
        ):
            yield GaugeMetricFamily(f"papagan_{name}", help, value)
