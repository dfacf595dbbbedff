"""Decides whether a request gets in, before any work is spent on it."""

import asyncio
import logging
import time
import traceback
from collections.abc import Collection

import numpy as np
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spebert_tf.apps.hosting import KEY_NEEDED, Site, has_key
from spebert_tf.apps.server.answers import error_response
from spebert_tf.apps.server.metrics import Metrics
from spebert_tf.apps.server.settings import Limits

_log = logging.getLogger(__name__)
BODY_SECONDS = 30.0  # A client that stalls would otherwise keep its place for good.
HEALTH_ROUTES = ("/health", "/ping", "/")
_NEED_NO_KEY = {*HEALTH_ROUTES, "/metrics", "/docs", "/openapi.json"}  # To GET or HEAD.
_SPARE_ITEMS = 100_000  # In a body, beyond its inputs: the token ids of /decode need them.
_HUNG_UP = 499  # As nginx counts it.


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
        if self._admitted >= self._limits.max_concurrent_requests:
            raise HTTPException(429, "The server is overloaded. Try again shortly.")
        self._admitted += 1
        try:
            unread = [{"type": "http.request", "body": await self._body(request)}]

            async def receive() -> Message:
                return unread.pop() if unread else await request.receive()

            await self._app(request.scope, receive, send)
        finally:
            self._admitted -= 1

    async def _body(self, request: Request) -> bytes:
        most, body = self._limits.payload_limit, bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > most:
                        raise HTTPException(413, f"The body is over --payload_limit={most} bytes.")
        except TimeoutError:
            raise HTTPException(400, f"The body took over {BODY_SECONDS:g} seconds.") from None
        # Parsing runs in the event loop, and takes time for each item.
        most_items = _SPARE_ITEMS + 4 * self._limits.max_client_batch_size
        if len(body) > most_items and _count_items(body) > most_items:
            raise HTTPException(
                413,
                f"The body has over {most_items:,} items, and --max_client_batch_size is "
                f"{self._limits.max_client_batch_size}.",
            )
        return bytes(body)


def _count_items(body: bytearray) -> int:
    """The commas and opening brackets of JSON that are outside its strings."""
    codes = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    outside = codes[~np.logical_xor.accumulate(codes == ord('"'))].tobytes()
    return sum(map(outside.count, b",[{"))
