"""A server on loopback, and calls to it."""

import contextlib

import requests

from spebert_tf.apps.hosting import Site
from spebert_tf.apps.server.app import make_app
from spebert_tf.apps.server.settings import Defaults, Limits
from tests.inference.models import TEXTS

A, B, C = TEXTS[3:6]


@contextlib.contextmanager
def serving(predictor, api_key=None, **options):
    limits, defaults = (
        kind(**{each.name: options.pop(each.name, each.default) for each in kind.options()})
        for kind in (Limits, Defaults)
    )
    with Site("127.0.0.1", 0, api_key) as site:
        app = make_app(predictor, limits, site, name="toy", defaults=defaults, **options)
        with site.running(app, keep_alive=limits.keep_alive_seconds):
            yield site.url


def post(url, **body):
    response = requests.post(url, json=body, timeout=30)
    assert response.status_code == 200, response.text
    return response.json()
