"""Predictions over HTTP, from whatever model a file holds now."""

import asyncio
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import prometheus_client as prometheus
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from starlette.requests import ClientDisconnect

from fedxai_core import limits
from fedxai_core.codec import Value, digest, from_json
from fedxai_core.errors import FedxaiError, require
from fedxai_core.explain import narration
from fedxai_core.explain.attribution import predict_with_rules
from fedxai_core.model.file import Model, decode_model
from fedxai_core.tables.memory import as_table
from fedxai_core.tables.review import inputs_to_predict
from fedxai_services.logs import log

BODY_BYTES = limits.MESSAGE_BYTES
BODY_SECONDS = 30.0
REQUEST_ROWS = 10_000
CONNECTIONS = 256
# A request this small takes less time to answer than to hand to a thread.
_INLINE_BYTES = 2**14
_STATUSES = (200, 408, 413, 422, 503)


class Question(Value, frozen=True):
    """Each row names every input. null is a missing value, and other names are ignored."""

    rows: Annotated[list[dict[str, int | float | str | bool | None]], msgspec.Meta(min_length=1)]


class Prediction(Value, frozen=True, gc=False):
    """Rules count from 1, and a network has none. A prediction that overflows is null."""

    prediction: float | None
    rule: int | None


class Answer(Value, frozen=True):
    """`model` is the SHA-256 of the model file. `rules` has the text of the rules that spoke."""

    model: str
    predictions: list[Prediction]
    rules: dict[int, str]
    notes: list[str]


@dataclass(frozen=True)
class Served:
    model: Model
    sha256: str
    overview: dict[str, Any]

    def answer(self, body: bytes) -> bytes:
        rows = from_json(body, Question, "the request").rows
        if len(rows) > REQUEST_ROWS:
            raise HTTPException(413, f"{len(rows):,} rows is over the limit of {REQUEST_ROWS:,}")
        schema = self.model.schema
        x, doubtful = inputs_to_predict(as_table(rows, schema), schema)
        for seen in doubtful:
            require(seen.column.levels, seen.complaint)
        values, rules = predict_with_rules(self.model, x)
        texts = {rule: self.overview["rules"][rule] for rule in sorted(filter(None, set(rules)))}
        notes = [f'{seen.complaint}, and counts as "other"' for seen in doubtful]
        predictions = list(map(Prediction, values, rules))
        return msgspec.json.encode(Answer(self.sha256, predictions, texts, notes))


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
            "model_loaded_timestamp_seconds", "When the model was loaded; 0 if none was.", **common
        )
        self.refused = prometheus.Counter("model_load_failures", "Unusable model files.", **common)
        for status in _STATUSES:
            self.requests.labels(status)


class Follower:
    """The last good model that the file held. A damaged or removed file does not stop it."""

    def __init__(self, path: Path, metrics: Metrics) -> None:
        self._path = path
        self._metrics = metrics
        self._seen: tuple[int, ...] = ()
        self._served: Served | None = None

    def reload(self) -> None:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return
        stamp = (status.st_ino, status.st_ctime_ns, status.st_size)
        if stamp != self._seen:
            self._seen = stamp
            data = self._path.read_bytes()
            model = decode_model(data, f"the model file {self._path}")
            self._served = Served(model, digest(data).hex(), narration.overview(model))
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
            raise HTTPException(503, "there is no model yet")
        return served


async def _body(request: Request) -> bytes:
    too_large = HTTPException(413, f"the request is over the limit of {BODY_BYTES:,} bytes")
    if int(request.headers.get("content-length", 0)) > BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > BODY_BYTES:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "the request did not arrive in time") from None
    return bytes(body)


def _json(content: bytes) -> Response:
    return Response(content, media_type="application/json")


def create_app(path: Path) -> FastAPI:
    """Raises if the file is there and unusable. If it is not there, the app waits for it."""
    metrics = Metrics()
    follower = Follower(path, metrics)
    follower.reload()
    # The interactive pages would load scripts from a third party into a page that sees rows.
    app = FastAPI(title="fedxai predictions", version="1", docs_url=None, redoc_url=None)
    shapes, components = msgspec.json.schema_components(
        [Question, Answer], ref_template="#/components/schemas/{name}"
    )
    question, answer = ({"content": {"application/json": {"schema": shape}}} for shape in shapes)

    @app.post(
        "/predict",
        openapi_extra={"requestBody": question | {"required": True}},
        responses={
            200: answer,
            413: {"description": f"Over {REQUEST_ROWS:,} rows or {BODY_BYTES:,} bytes"},
            422: {"description": "A row lacks an input, or has text for a number"},
            503: {"description": "There is no model yet"},
        },
    )
    async def predict(request: Request) -> Response:
        """One prediction for each row, in order, with the rule that gave it."""
        try:
            with metrics.duration.time():
                body = await _body(request)
                served = follower.required()
                try:
                    small = len(body) <= _INLINE_BYTES
                    reply = served.answer(body) if small else await on_thread(served, body)
                except FedxaiError as error:
                    raise HTTPException(422, str(error)) from None
        except HTTPException as refusal:
            metrics.requests.labels(refusal.status_code).inc()
            raise
        metrics.requests.labels(200).inc()
        return _json(reply)

    one_at_a_time = asyncio.Lock()

    async def on_thread(served: Served, body: bytes) -> bytes:
        # Decoded rows take many times the memory of their bytes.
        async with one_at_a_time:
            return await asyncio.to_thread(served.answer, body)

    @app.get("/model")
    async def model() -> Response:
        """The inputs that a row needs, the rules, the guarantee and the holdout error."""
        served = follower.required()
        return _json(msgspec.json.encode({"model": served.sha256} | served.overview))

    @app.get("/healthz")
    async def healthz() -> str:
        return "ok"

    @app.get("/readyz")
    async def readyz() -> str:
        """Ready once a model has been loaded."""
        follower.required()
        return "ok"

    @app.get("/metrics", response_class=Response)
    async def scrape() -> Response:
        follower.latest()
        content = prometheus.generate_latest(metrics.registry)
        return Response(content, media_type=prometheus.CONTENT_TYPE_LATEST)

    app.openapi()["components"] = {"schemas": components}
    return app


def run(path: Path, host: str, port: int) -> None:
    app = create_app(path)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise FedxaiError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    log.info("listening", predict=f"{url}/predict", openapi=f"{url}/openapi.json")
    if not path.exists():
        log.warning(f"not ready: waiting for {path}")
    config = uvicorn.Config(
        app, log_level="warning", limit_concurrency=CONNECTIONS, timeout_graceful_shutdown=10
    )
    uvicorn.Server(config).run([listener])
