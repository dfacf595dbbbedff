import contextlib
import csv
import io
import shutil
import sqlite3

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from spebert_tf.apps.labelling.api import serving
from spebert_tf.apps.labelling.settings import LabelSettings
from spebert_tf.data import projects
from tests.labelling.files import gold_of, texts, write_messages

# A message stays, however slowly a test runs.
_NO_LONG_TIMERS = """{ const real = setTimeout;
  window.setTimeout = (act, ms, ...values) => (ms >= 8000 ? 0 : real(act, ms, ...values)); }"""


class User:
    """Plays a person, through the routes of a real server."""

    def __init__(self, guard, session):
        self.guard, self.session, self.http = guard, session, requests.Session()
        self.url = guard.address.partition("/?")[0]
        self.http.get(guard.address_for_one_visit())  # For the cookie.
        self.folder = session.project.store.folder

    def close(self):
        self.http.close()
        assert self.session.learner.failure is None

    def get(self, route, **query):
        if route == "status":  # However slow the machine is.
            self.session.learner.wait(600)
        response = self.http.get(f"{self.url}/api/{route}", params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def post(self, route, status=200, **body):
        response = self.http.post(f"{self.url}/api/{route}", json=body)
        assert response.status_code == status, response.text
        return response.json()

    def answer(self, count, gold=gold_of):
        asked = []
        while len(asked) < count and (question := self.get("next"))["row"]:
            self.post("labels", row=question["row"], labels=gold(question["text"]))
            asked.append(question)
        return asked

    def download(self, name="export.csv"):
        self.session.learner.wait(600)
        return list(csv.DictReader(io.StringIO(self.http.get(f"{self.url}/api/{name}").text)))

    def counts(self):
        return {label["name"]: label["count"] for label in self.get("status")["labels"]}

    def stored(self):
        """Each labelled text's labels, as they are on the disk."""
        path = self.folder / projects.STORE_FILE
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as connection:
            _, labels, decisions, _ = projects.read_stored(connection, path)
        last = {each.text: each.labels for each in decisions}
        ids = {
            t: projects.current_labels(labels, own) for t, own in last.items() if own is not None
        }
        return {t: {labels[i].name for i in own} for t, own in ids.items() if own is not None}

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])


@pytest.fixture
def file(tmp_path):
    return write_messages(tmp_path / "messages.csv", texts(120))


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium or Chrome on PATH")
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[only_loopback])


@pytest.fixture
def page(browser):
    """Fails the test if a script of any tab throws, or if anything is asked of another address."""
    with browser.new_context() as context:
        errors, urls = [], []
        context.set_default_timeout(60_000)
        context.add_init_script(_NO_LONG_TIMERS)
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("request", lambda request: urls.append(request.url))
        yield context.new_page()
    assert not errors
    assert all(url.removeprefix("blob:").startswith("http://127.0.0.1:") for url in urls)


@pytest.fixture
def start(toy_encoder, request):
    """Opens a file as `spebert label` does, after closing the one before.

    A test's browser `page` is let in, so that it can go to `user.url`.
    """
    with contextlib.ExitStack() as stack:

        def open_page(file, **flags):
            stack.close()
            encoder = {} if "model_dir" in flags else {"bert_model": toy_encoder}
            settings = LabelSettings(**{"port": 0, **encoder, **flags})
            user = User(*stack.enter_context(serving(file, settings)))
            stack.callback(user.close)
            if "page" in request.fixturenames and not settings.api_key:
                request.getfixturevalue("page").request.get(user.guard.address_for_one_visit())
            user.session.learner.wait(600, for_embedding=True)
            return user

        open_page.stop = stack.close
        yield open_page
