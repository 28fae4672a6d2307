"""The model that a file holds now, and the server's metrics."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import prometheus_client as prometheus
from fastapi import HTTPException
from prometheus_client.registry import Collector

from fedxai_core.codec import digest
from fedxai_core.errors import FedxaiError
from fedxai_core.model.file import decode_model
from fedxai_services.logs import log
from fedxai_services.serving.drift import Drift
from fedxai_services.serving.questions import Served

_STATUSES = (200, 408, 413, 422, 503)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        common: dict[str, Any] = {"namespace": "fedxai_serve", "registry": registry}
        self.requests = prometheus.Counter("requests", "Prediction requests.", ["code"], **common)
        self.duration = prometheus.Histogram(
            "request_duration_seconds",
            "Time to answer a prediction request.",
            buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5),
            **common,
        )
        self.loaded = prometheus.Gauge(
            "model_loaded_timestamp_seconds", "When the model was loaded; 0 without one.", **common
        )
        self.refused = prometheus.Counter("model_load_failures", "Unusable model files.", **common)
        for status in _STATUSES:
            self.requests.labels(status)


class Follower(Collector):
    """The last good model that the file held. A damaged file does not stop it, and a file that is
    gone does: that is how a model is withdrawn."""

    def __init__(self, path: Path, metrics: Metrics) -> None:
        self._path = path
        self._metrics = metrics
        self._seen: tuple[int, ...] = ()
        self._served: Served | None = None
        metrics.registry.register(self)

    def reload(self) -> None:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            if self._served:
                log.warning(f"not ready: {self._path} is gone")
            self._seen, self._served = (), None
            self._metrics.loaded.set(0)
            return
        stamp = (status.st_ino, status.st_ctime_ns, status.st_size)
        if stamp != self._seen:
            self._seen = stamp
            data = self._path.read_bytes()
            model = decode_model(data, f"the model file {self._path}")
            self._served = Served(model, digest(data).hex(), Drift(model))
            self._metrics.loaded.set_to_current_time()
            log.info("model loaded", sha256=self._served.sha256)

    def latest(self) -> Served | None:
        try:
            self.reload()
        except (FedxaiError, OSError) as error:
            self._metrics.refused.inc()
            log.error(f"the new model is not used: {error}")
        return self._served

    def required(self) -> Served:
        if (served := self.latest()) is None:
            raise HTTPException(503, "there is no model")
        return served

    def collect(self) -> Iterator[prometheus.Metric]:
        if self._served:
            yield from self._served.drift.families()
