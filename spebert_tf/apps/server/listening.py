"""What any of our servers needs: a socket, and the API key."""

import hmac
import os
import socket

from starlette.requests import Request

from spebert_tf.core.errors import SpebertError

KEY_NEEDED = "Send the API key as `Authorization: Bearer KEY`."


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_ = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError) as error:
        raise SpebertError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_loopback(listener: socket.socket) -> bool:
    address = listener.getsockname()[0]
    return bool(address.startswith("127.") or address == "::1")


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def chosen_key(flag: str | None) -> str | None:
    """The flag's key, or else the environment's."""
    key = os.environ.get("SPEBERT_API_KEY") if flag is None else flag
    if key is not None and not (key := key.strip()):
        raise SpebertError("The API key is empty. Give one, or unset it to serve without.")
    return key


def has_key(request: Request, api_key: str) -> bool:
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    is_right = hmac.compare_digest(key.strip().encode("latin-1"), api_key.encode())
    return is_right and scheme.lower() == "bearer"
