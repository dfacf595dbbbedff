import contextlib
import csv
import io

import pytest
import requests

from spebert_tf.apps.labelling.api import serving
from spebert_tf.apps.labelling.settings import LabelSettings
from tests.labelling.files import gold_of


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
        return list(csv.DictReader(io.StringIO(self.http.get(f"{self.url}/api/{name}").text)))

    def counts(self):
        return {label["name"]: label["count"] for label in self.get("status")["labels"]}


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
            user.session.learner.wait(30, for_embedding=True)
            return user

        open_page.stop = stack.close
        yield open_page
