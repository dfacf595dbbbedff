"""Decides whether a request gets in, ends it if its client goes, and counts it."""

import asyncio
import logging
import time
import traceback
from collections.abc import AsyncIterator, Collection

import numpy as np
import prometheus_client as prometheus
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spebert_tf.apps.hosting import KEY_NEEDED, Site, has_key
from spebert_tf.apps.server.bodies import error_response
from spebert_tf.apps.server.settings import Limits

_log = logging.getLogger(__name__)
BODY_SECONDS = 30.0
_PAUSE_SECONDS = 2.0  # A server that is stopping waits no longer for the next part of a body.
_SMALL_BODY = 65_536  # In bytes. It gets in however much of others' bodies is half sent.
HEALTH_ROUTES = ("/health", "/ping", "/")
_NEED_NO_KEY = {*HEALTH_ROUTES, "/metrics", "/docs", "/openapi.json"}  # To GET or HEAD.
_SPARE_ITEMS = 100_000  # In a body, beyond its inputs: the token ids of /decode need them.
_OVERLOADED = "The server is overloaded. Try again shortly."
_HUNG_UP = 499  # As nginx counts it.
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
        self.truncated = prometheus.Counter(
            "spebert_truncated_inputs", "Inputs that were cut.", registry=registry
        )
        self.drifted = prometheus.Gauge(
            "spebert_drifted",
            "1 while recent texts are unlike the held-out ones, so that none is accepted.",
            ["head"],
            registry=registry,
        )


class Admission:
    """ASGI middleware for the API key, the bounds on requests and bodies, and their metrics."""

    def __init__(
        self,
        app: ASGIApp,
        *,
        limits: Limits,
        site: Site,
        metrics: Metrics,
        routes: Collection[str],
    ) -> None:
        self._app = app
        self._limits = limits
        self._site = site
        self._metrics = metrics
        self._routes = routes
        self._admitted = 0
        self._arriving = 0  # Bytes of the bodies that are not whole yet.
        metrics.in_progress.set_function(lambda: self._admitted)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, began, status = Request(scope, receive), time.perf_counter(), _HUNG_UP
        route = scope["path"] if scope["path"] in self._routes else "other"

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            self._check_client(request)
            if request.method != "POST":
                return await self._app(scope, receive, send)
            await self._admit(request, send_and_note)
        except ClientDisconnect:
            pass
        except HTTPException as error:
            response = error_response(route, error.status_code, error.detail)
            await response(scope, receive, send_and_note)
        except Exception as error:  # Its message is left out of the log, since it may quote a text.
            frames = "".join(traceback.format_tb(error.__traceback__))
            _log.error("A request to %s failed with %s:\n%s", route, type(error).__name__, frames)
            response = error_response(route, 500, "The model failed on this request. See the log.")
            await response(scope, receive, send_and_note)
        self._metrics.requests.labels(route, status).inc()
        if status == 200:
            self._metrics.seconds.labels(route).observe(time.perf_counter() - began)
        return None

    def _check_client(self, request: Request) -> None:
        is_public = request.method in ("GET", "HEAD") and request.scope["path"] in _NEED_NO_KEY
        if key := self._site.api_key:  # Then any name will do, such as a proxy's.
            if not is_public and not has_key(request, key):
                raise HTTPException(401, KEY_NEEDED)
        elif self._site.is_misnamed(request):
            raise HTTPException(
                403, "Without a key, only localhost is answered. Set SPEBERT_API_KEY on the server."
            )

    async def _admit(self, request: Request, send: Send) -> None:
        """A request takes a place only once its body is whole, and only while its client stays."""
        unread = [{"type": "http.request", "body": await self._body(request)}]
        if self._admitted >= self._limits.max_concurrent_requests:
            raise HTTPException(429, _OVERLOADED)
        hung_up = asyncio.ensure_future(request.receive())  # Nothing else follows a body.

        async def receive() -> Message:
            return unread.pop() if unread else await asyncio.shield(hung_up)

        work = asyncio.ensure_future(self._app(request.scope, receive, send))
        self._admitted += 1
        try:
            await asyncio.wait((work, hung_up), return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                work.result()
        finally:
            self._admitted -= 1
            work.cancel()
            hung_up.cancel()

    async def _body(self, request: Request) -> bytes:
        most, body = self._limits.payload_limit, bytearray()
        room = most * self._limits.max_concurrent_requests
        try:
            async for part in self._parts(request):
                body += part
                self._arriving += len(part)
                if len(body) > most:
                    raise HTTPException(413, f"The body is over --payload_limit={most} bytes.")
                if len(body) > _SMALL_BODY and self._arriving > room:
                    raise HTTPException(429, _OVERLOADED)
        finally:
            self._arriving -= len(body)
        # Parsing runs in the event loop, and takes time for each item.
        most_items = _SPARE_ITEMS + 4 * self._limits.max_client_batch_size
        if len(body) > most_items and _count_items(body) > most_items:
            raise HTTPException(
                413,
                f"The body has over {most_items:,} items, and --max_client_batch_size is "
                f"{self._limits.max_client_batch_size}.",
            )
        return bytes(body)

    async def _parts(self, request: Request) -> AsyncIterator[bytes]:
        deadline, has_more = time.monotonic() + BODY_SECONDS, True
        while has_more:
            if (left := deadline - time.monotonic()) <= 0:
                raise HTTPException(400, f"The body took over {BODY_SECONDS:g} seconds.")
            try:
                async with asyncio.timeout(min(left, _PAUSE_SECONDS)):
                    message = await request.receive()
            except TimeoutError:
                if self._site.is_stopping:
                    raise HTTPException(429, "The server is stopping. Try again shortly.") from None
                continue
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            has_more = message.get("more_body", False)
            yield message.get("body", b"")


def _count_items(body: bytearray) -> int:
    """The commas and opening brackets of JSON that are outside its strings."""
    codes = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    outside = codes[~np.logical_xor.accumulate(codes == ord('"'))].tobytes()
    return sum(map(outside.count, b",[{"))
