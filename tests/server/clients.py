"""A server on loopback, and calls to it."""

import contextlib
import threading

import requests

from spebert_tf.apps.server import app, listening
from spebert_tf.apps.server.settings import Defaults, Limits
from tests.inference.models import TEXTS

A, B, C = TEXTS[3:6]


@contextlib.contextmanager
def serving(predictor, **options):
    limits, defaults = (
        kind(**{each.name: options.pop(each.name, each.default) for each in kind.options()})
        for kind in (Limits, Defaults)
    )
    server = app.make_server(
        app.make_app(predictor, limits, name="toy", defaults=defaults, **options)
    )
    with listening.listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def post(url, **body):
    response = requests.post(url, json=body, timeout=30)
    assert response.status_code == 200, response.text
    return response.json()
