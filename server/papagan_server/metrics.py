"""What `/metrics` reports."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from papagan_server.catalog import Catalog

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics(Collector):
    """Counts of sequences, cache and tokens are totals over the language models."""

    def __init__(self, catalog: Catalog, ready: Callable[[], bool], open_requests: Callable[[], int]) -> None:
        self._catalog, self._ready, self._open_requests = catalog, ready, open_requests
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.requests = self._counter("http_requests", "API requests; 499: the client left.", "route", "status")
        self.key_requests = self._counter("key_requests", "API requests, by the key's name.", "key", "status")
        self.key_tokens = self._counter("key_tokens", "Tokens of finished requests.", "key", "model", "kind")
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
        models = self._catalog.language_models
        stats = [model.engine.stats for model in models]
        for name, help, value in (
            ("ready", "1 while requests are taken.", self._ready()),
            ("http_requests_open", "API requests that are not answered in full yet.", self._open_requests()),
            ("sequences_waiting", "Answers in the queue.", sum(each.waiting for each in stats)),
            ("sequences_running", "Answers being written.", sum(each.running for each in stats)),
            ("cache_used_tokens", "Cache that running answers hold.", sum(each.cache_used for each in stats)),
            ("cache_idle_tokens", "Cache kept only for reuse.", sum(each.cache_idle for each in stats)),
            ("cache_capacity_tokens", "The size of the cache.", sum(model.info.cache_tokens for model in models)),
        ):
            yield GaugeMetricFamily(f"papagan_{name}", help, value)
