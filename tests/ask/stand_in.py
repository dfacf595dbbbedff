"""A chat server on loopback that does what a test tells it to."""

import contextlib
import http.server
import json
import threading
import time
from typing import NamedTuple


class Request(NamedTuple):
    path: str
    headers: dict
    body: dict
    time: float

    @property
    def text(self):
        return self.body["messages"][-1]["content"].rpartition("<text>\n")[2][: -len("\n</text>")]


class Raw(NamedTuple):
    """A response other than a chat reply. Status 0 drops the connection."""

    status: int
    body: str = ""
    headers: tuple = ()


def refusal(status, message, **headers):
    named = tuple((name.replace("_", "-"), value) for name, value in headers.items())
    return Raw(status, json.dumps({"error": {"message": message}}), named)


def honest(request):
    return json.dumps({"label": "good" if "good" in request.text.lower() else "bad"})


class StandIn(http.server.ThreadingHTTPServer):
    """`behave` turns a request into a reply's content, or into a `Raw` response."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.behave, self.requests, self.only_model = honest, [], None
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def texts(self):
        return [request.text for request in self.requests]

    def hang(self):
        self.closing.wait(60)
        return Raw(0)

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError, json.JSONDecodeError):  # The client has gone.
            super().handle()

    def do_GET(self):
        self._send(Raw(200, json.dumps({"data": [{"id": self.server.only_model}]})))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append(request := Request(self.path, headers, body, time.monotonic()))
        reply = self.server.behave(request)
        if not isinstance(reply, Raw):
            completion = {
                "model": self.server.only_model or body["model"],
                "choices": [{"message": {"role": "assistant", "content": reply}}],
                "usage": {"prompt_tokens": 10, "completion_tokens": 2},
            }
            reply = Raw(200, json.dumps(completion))
        self._send(reply)

    def _send(self, raw):
        if not raw.status:
            self.close_connection = True
            return
        self.send_response(raw.status)
        for name, value in (("Content-Length", len(raw.body.encode())), *raw.headers):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(raw.body.encode())

    def log_message(self, *arguments):
        pass
