"""Keeps the page and its routes to the people whom they are for."""

import hmac
import logging
import secrets
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from spebert_tf.apps.server.listening import KEY_NEEDED, has_key

_log = logging.getLogger(__name__)
MAX_BODY_BYTES = 4_000_000
_LOCAL_NAMES = ("localhost", "127.0.0.1", "[::1]")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)


class Guard:
    """Middleware. `local_address` is the loopback address that is listened on, if it is one.

    A site that a user visits can send requests to their own computer, and can point its own name
    there. So on loopback only local names are answered. Elsewhere the key does that job.
    """

    def __init__(self, *, local_address: str | None, api_key: str | None) -> None:
        self._names = (*_LOCAL_NAMES, local_address) if local_address else None
        self._api_key = api_key
        # A link cannot send the key, so a browser that has sent it once gets a cookie.
        self._cookie, self._token = f"spebert_{secrets.token_hex(4)}", secrets.token_hex(32)

    async def __call__(
        self, request: Request, answer: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = self._refusal(request)
        if response is None:
            try:
                response = await answer(request)
            except Exception as error:
                _log.error("%s failed with %r", request.scope["path"], error)
                response = refusal(500, "The program failed on this request. See its terminal.")
            if self._api_key and has_key(request, self._api_key):
                response.set_cookie(self._cookie, self._token, httponly=True, samesite="strict")
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _refusal(self, request: Request) -> Response | None:
        headers, host = request.headers, request.headers.get("host", "").lower()
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        if self._names and name not in self._names:
            return refusal(403, "This page answers only at the address that it printed.")
        if headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            return refusal(403, "Requests from other sites are refused.")
        if request.scope["path"].startswith("/api/"):  # The page's own files hold no data.
            if headers.get("sec-fetch-site") in ("cross-site", "same-site"):
                return refusal(403, "Requests from other sites are refused.")
            if not self._is_admitted(request):
                return refusal(401, KEY_NEEDED)
        if request.method != "POST":
            return None
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return refusal(415, "Send JSON, with the header `Content-Type: application/json`.")
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return refusal(413, f"Send a Content-Length of at most {MAX_BODY_BYTES:,} bytes.")
        return None

    def _is_admitted(self, request: Request) -> bool:
        if not self._api_key or has_key(request, self._api_key):
            return True
        cookie = request.cookies.get(self._cookie, "")
        return hmac.compare_digest(cookie.encode(), self._token.encode())
