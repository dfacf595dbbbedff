"""The page's own choice of encoder."""

import contextlib

import pytest

from spebert_tf.apps.labelling.encoders import Rivals
from spebert_tf.apps.labelling.store import Store
from tests import rivals, toys

ROWS = dict(rivals.rows_of(260, noise=0))


@pytest.fixture
def file(monkeypatch, tmp_path):
    rivals.install(monkeypatch, tmp_path)
    monkeypatch.setattr("spebert_tf.apps.labelling.opening.detect_language", lambda _: "en")
    return toys.write_csv(tmp_path / "texts.csv", [("text",), *zip(ROWS)])


def encoder_after(user, count):
    user.answer(count, lambda text: [ROWS[text]])
    user.session.learner.wait_for_encoder()
    return user.session.project.settings["encoder"]


@pytest.mark.parametrize(
    ("labels", "first"), [("yes,no", "keen"), (",".join("abcdefghij"), "deaf"), (None, "deaf")]
)
def test_the_names_give_the_first_encoder(start, file, labels, first):
    assert encoder_after(start(file, bert_model=None, labels=labels), 0) == first


def test_the_chosen_rows_find_a_better_encoder_and_the_project_keeps_it(start, file, monkeypatch):
    judged, best = [], Rivals.best

    def watched(self, labels, rows):
        judged.extend(text for text, _ in rows)
        return best(self, labels, rows)

    monkeypatch.setattr(Rivals, "best", watched)
    user = start(file, bert_model=None)
    assert encoder_after(user, 60) == "deaf"
    assert user.get("status")["accuracy"]["value"] < 0.8
    assert encoder_after(user, 100) == "keen"
    status = user.get("status")
    assert status["accuracy"]["value"] > 0.9 and status["embedded"] == len(ROWS)
    assert len(judged) >= 100 and user.session.project.held_out.isdisjoint(judged)
    assert encoder_after(start(file, bert_model=None, labels=",".join("abcdefghij")), 0) == "keen"


@pytest.mark.parametrize("is_old", [False, True])
def test_a_named_encoder_stays_and_so_does_an_older_projects(start, file, is_old):
    user = start(file, bert_model="deaf")
    if is_old:  # As a release left it: the encoder was the default, and there were no contests.
        start.stop()
        with contextlib.closing(Store(user.folder)) as store, store.transaction():
            store.put_settings({"bert_model": None})
        user = start(file, bert_model=None)
    assert encoder_after(user, 160) == "deaf"
