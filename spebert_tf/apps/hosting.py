"""What `serve` and `label` share: the socket, the key, the guard and uvicorn."""

import contextlib
import hmac
import ipaddress
import logging
import os
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator

import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp

from spebert_tf.core.errors import SpebertError

_log = logging.getLogger(__name__)
KEY_NEEDED = "Send the API key as `Authorization: Bearer KEY`."
MAX_BODY_BYTES = 4_000_000
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Site(contextlib.AbstractContextManager["Site"]):
    """A socket that listens, and its key: the flag's, or else the environment's.

    Raises:
        SpebertError: if other computers could reach it and there is no key.
    """

    def __init__(self, host: str, port: int, api_key: str | None = None) -> None:
        key = os.environ.get("SPEBERT_API_KEY") if api_key is None else api_key
        if key is not None and not (key := key.strip()):
            raise SpebertError("The API key is empty. Give one, or unset it to serve without.")
        self.api_key = key
        self._server: uvicorn.Server | None = None
        try:
            family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            self.is_local = _is_loopback(str(address[0]))
            if not self.is_local and not key:
                raise SpebertError(
                    f"--host={host} lets other computers in, so it needs a key. Set "
                    "SPEBERT_API_KEY, or pass --api_key."
                )
            self._socket = socket.create_server(address, family=family)
        except (OSError, UnicodeError) as error:
            raise SpebertError(
                f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host."
            ) from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def __exit__(self, *error: object) -> None:
        self._socket.close()

    @property
    def url(self) -> str:
        host, port = self._socket.getsockname()[:2]
        host = "localhost" if ipaddress.ip_address(host).is_unspecified else host
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    @property
    def is_stopping(self) -> bool:
        return bool(self._server and self._server.should_exit)

    def is_misnamed(self, request: Request) -> bool:
        """A web site can point its own name at loopback, and then read what is answered there."""
        host = request.headers.get("host", "").lower()
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        return self.is_local and name != "localhost" and not _is_loopback(name.strip("[]"))

    def run(self, app: ASGIApp, *, keep_alive: int) -> None:
        """Returns after SIGTERM or Ctrl-C, once the requests in progress have their answers."""
        self._server = _server(app, keep_alive, None)
        with contextlib.suppress(KeyboardInterrupt):  # uvicorn raises the signal again at its end.
            self._server.run([self._socket])

    @contextlib.contextmanager
    def running(self, app: ASGIApp, *, keep_alive: int = 600) -> Iterator[None]:
        """Serves from a thread, since a notebook's own has an event loop already."""
        server = self._server = _server(app, keep_alive, 5)
        thread = threading.Thread(target=server.run, args=[[self._socket]], daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()


def _server(app: ASGIApp, keep_alive: int, seconds_to_finish: int | None) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,  # A URL can hold a text.
        lifespan="off",
        ws="none",
        timeout_keep_alive=keep_alive,
        timeout_graceful_shutdown=seconds_to_finish,
    )
    return uvicorn.Server(config)


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def has_key(request: Request, key: str) -> bool:
    scheme, _, sent = request.headers.get("authorization", "").partition(" ")
    is_right = hmac.compare_digest(sent.strip().encode("latin-1"), key.encode())
    return is_right and scheme.lower() == "bearer"


def _is_same(sent: str, secret: str) -> bool:
    return hmac.compare_digest(sent.encode(), secret.encode())


def refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)


class Guard:
    """Middleware that keeps a page and its routes, under /api, to the person who started it.

    Any user of a computer can reach its loopback, so a site without a key gets a random one. A
    link cannot send a key, so a browser that has shown one gets a cookie.
    """

    def __init__(self, site: Site) -> None:
        self._site = site
        self._key = site.api_key or secrets.token_urlsafe(24)
        self._tickets: set[str] = set()
        self._cookie = f"spebert_{site.url.rpartition(':')[2]}"  # A host's ports share cookies.
        self._session = secrets.token_hex(32)

    @property
    def address(self) -> str:
        """The address to print. A key that the user chose is kept out of it."""
        return self._site.url if self._site.api_key else f"{self._site.url}/?token={self._key}"

    def address_for_one_visit(self) -> str:
        """The address to hand to a browser, whose command line other users can read."""
        self._tickets.add(ticket := secrets.token_urlsafe(24))
        return f"{self._site.url}/?token={ticket}"

    async def __call__(
        self, request: Request, answer: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = self._refusal(request)
        if response is None:
            is_invited = self._takes_token(request)
            try:
                response = RedirectResponse("./", 303) if is_invited else await answer(request)
            except Exception as error:
                _log.error("%s failed with %r", request.scope["path"], error)
                response = refusal(500, "The program failed on this request. See its terminal.")
            if is_invited or has_key(request, self._key):
                response.set_cookie(self._cookie, self._session, httponly=True, samesite="strict")
        for name, value in _PAGE_HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _takes_token(self, request: Request) -> bool:
        token = request.query_params.get("token", "") if request.scope["path"] == "/" else ""
        used = {ticket for ticket in self._tickets if _is_same(token, ticket)}
        self._tickets -= used
        return bool(used) or _is_same(token, self._key)

    def _refusal(self, request: Request) -> Response | None:
        headers, host = request.headers, request.headers.get("host", "").lower()
        if self._site.is_misnamed(request):
            return refusal(403, "This page answers only at the address that it printed.")
        if headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            return refusal(403, "Requests from other sites are refused.")
        if request.scope["path"].startswith("/api/"):  # The page's own files hold no data.
            if headers.get("sec-fetch-site") in ("cross-site", "same-site"):
                return refusal(403, "Requests from other sites are refused.")
            has_cookie = _is_same(request.cookies.get(self._cookie, ""), self._session)
            if not has_cookie and not has_key(request, self._key):
                return refusal(401, f"{KEY_NEEDED} It is SPEBERT_API_KEY, or the printed token.")
        if request.method != "POST":
            return None
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return refusal(415, "Send JSON, with the header `Content-Type: application/json`.")
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return refusal(413, f"Send a Content-Length of at most {MAX_BODY_BYTES:,} bytes.")
        return None
