"""Predictions over HTTP, from whatever model a file holds now."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import prometheus_client as prometheus
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.openapi.utils import get_openapi
from fastapi.responses import HTMLResponse
from starlette.requests import ClientDisconnect

from fedxai_core import limits
from fedxai_core.codec import from_json, to_json
from fedxai_core.errors import FedxaiError
from fedxai_services.logs import log
from fedxai_services.serving import questions
from fedxai_services.serving.connections import Connection
from fedxai_services.serving.follower import Follower, Metrics
from fedxai_services.serving.page import Page
from fedxai_services.serving.questions import Question

BODY_BYTES = limits.MESSAGE_BYTES
BODY_SECONDS = 30.0
# In progress at once. Probes and scrapes are answered at once, and never count.
REQUESTS = 256
# A request this small takes less time to answer than to hand to a thread.
_INLINE_BYTES = 2**14
# The page shows what was typed into it.
_PAGE_HEADERS = {"Cache-Control": "no-store", "Content-Security-Policy": "frame-ancestors 'none'"}

T = TypeVar("T")


class _Workload:
    """Keeps slow work off the event loop, which answers the probes, and bounds what waits."""

    def __init__(self) -> None:
        self._admitted = 0
        self._turn = asyncio.Lock()

    @contextmanager
    def admitted(self) -> Iterator[None]:
        if self._admitted >= REQUESTS:
            raise HTTPException(503, f"{REQUESTS} requests are in progress: try again")
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    async def on_thread(self, work: Callable[[], T]) -> T:
        """One at a time: decoded rows take many times the memory of their bytes, and shap and
        matplotlib both change global state."""
        async with self._turn:
            return await asyncio.to_thread(work)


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


def _content(shape: str) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/{shape}"}}}}


async def _answer(served: questions.Served, body: bytes, workload: _Workload) -> bytes:
    def question() -> Question:
        return from_json(body, Question, "the request")

    try:
        if len(body) <= _INLINE_BYTES and not ((small := question()).explain or small.shap):
            return served.answer(small)
        return await workload.on_thread(lambda: served.answer(question()))
    except FedxaiError as error:
        raise HTTPException(422, str(error)) from None


def create_app(path: Path) -> FastAPI:
    """Raises if the file is there and unusable. If it is not there, the app waits for it."""
    metrics, workload, page_of = Metrics(), _Workload(), lru_cache(1)(Page)
    follower = Follower(path, metrics)
    follower.reload()
    # FastAPI's own pages would load scripts from a third party into a page that sees rows.
    app = FastAPI(openapi_url=None)

    @app.post(
        "/predict",
        openapi_extra={"requestBody": _content("Question") | {"required": True}},
        responses={
            200: _content("Answer"),
            413: {"description": f"Too many rows, or over {BODY_BYTES:,} bytes"},
            422: {"description": "A row lacks an input, or has a value that cannot be read"},
            503: {"description": "There is no model, or the server is busy"},
        },
    )
    async def predict(request: Request) -> Response:
        """One prediction for each row, in order, with the rule that gave it."""
        try:
            with workload.admitted(), metrics.duration.time():
                body = await _body(request)
                reply = await _answer(follower.required(), body, workload)
        except HTTPException as refusal:
            metrics.requests.labels(refusal.status_code).inc()
            raise
        metrics.requests.labels(200).inc()
        return _json(reply)

    @app.api_route("/", methods=["GET", "POST"], include_in_schema=False)
    async def page(request: Request) -> Response:
        with workload.admitted():
            body = await _body(request) if request.method == "POST" else None
            served, url = follower.required(), str(request.base_url)
            text, status = await workload.on_thread(lambda: page_of(served).render(url, body))
        return HTMLResponse(text, status, _PAGE_HEADERS)

    @app.get("/model")
    async def model() -> Response:
        """The inputs that a row needs, the rules, the guarantee and the holdout error."""
        served = follower.required()
        return _json(to_json({"model": served.sha256} | served.overview))

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi() -> Response:
        api = get_openapi(title="fedxai predictions", version="1", routes=app.routes)
        api["components"] = {"schemas": questions.components(follower.latest())}
        return _json(msgspec.json.encode(api))

    @app.get("/healthz")
    async def healthz() -> str:
        return "ok"

    @app.get("/readyz")
    async def readyz() -> str:
        """Ready while there is a model."""
        follower.required()
        return "ok"

    @app.get("/metrics", response_class=Response)
    async def scrape() -> Response:
        follower.latest()
        content = prometheus.generate_latest(metrics.registry)
        return Response(content, media_type=prometheus.CONTENT_TYPE_LATEST)

    return app


def server_for(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app, http=Connection, ws="none", log_level="warning", timeout_graceful_shutdown=10
    )
    return uvicorn.Server(config)


def run(path: Path, host: str, port: int) -> None:
    app = create_app(path)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise FedxaiError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    log.info("listening", page=f"{url}/", predict=f"{url}/predict", openapi=f"{url}/openapi.json")
    if not path.exists():
        log.warning(f"not ready: waiting for {path}")
    server_for(app).run([listener])
