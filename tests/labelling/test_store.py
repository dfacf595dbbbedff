import contextlib
import re
import sqlite3
import subprocess

import pytest
import requests

from spebert_tf import LabelSettings, SpebertError
from spebert_tf.apps.labelling.opening import open_session
from spebert_tf.data.projects import STORE_FILE, read_project
from tests import toys
from tests.labelling.files import LABELS, gold_of, texts, write_messages


def test_the_command_needs_no_tensorflow_and_a_kill_loses_nothing(start, toy_encoder, tmp_path):
    file = write_messages(tmp_path / "messages.csv", texts(60))
    arguments = ["label", file, "--port=0", "--noopen_browser", f"--bert_model={toy_encoder}"]
    command = toys.command_line(arguments, "import sys; sys.modules['tensorflow'] = None")
    given = {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http\S+", process.stdout.readline())[0]
            for _ in range(7):
                question = requests.get(f"{url}/api/next").json()
                body = {"row": question["row"], "labels": gold_of(question["text"])}
                requests.post(f"{url}/api/labels", json=body).raise_for_status()
                given[f"T{body['row']}"] = body["labels"][0]
        finally:
            process.kill()
    user = start(file)
    rows = user.download()
    assert {row["id"]: row["label"] for row in rows if row["label_source"] == "person"} == given
    assert [question["random"] for question in user.answer(3)] == [False, False, True]


def test_a_file_that_is_grown_cut_and_sorted_keeps_its_labels_and_its_sample(start, tmp_path):
    file = write_messages(tmp_path / "messages.csv", texts(90))
    user = start(file, labels=LABELS)
    asked = [question["text"] for question in user.answer(30)]
    before = read_project(user.folder)
    messages = sorted(set(texts(180)) - {asked[0]})
    user = start(write_messages(file, messages))
    by_people = {row["message"] for row in user.download() if row["label_source"] == "person"}
    assert by_people == set(asked[1:])
    after = read_project(user.folder)
    assert after.chosen == before.chosen  # With the text that has left the file.
    assert list(after.sample.values()) == list(before.sample.values())
    assert all(messages[row - 1] == own.text for row, own in after.sample.items())
    assert after.unanswered > 0  # The new rows' share of the sample, which is asked first.
    user.answer(5 * after.unanswered)
    assert read_project(user.folder).unanswered == 0
    assert start(user.folder).get("status")["rows"] == 179


def test_a_label_that_cannot_be_stored_is_not_acknowledged(start, tmp_path):
    user = start(write_messages(tmp_path / "messages.csv", texts(9)))
    connection = user.session.project.store._connection
    connection.execute("PRAGMA query_only = ON")
    assert "is intact" in user.post("labels", 500, row=1, labels=["a"])["error"]
    connection.execute("PRAGMA query_only = OFF")
    user.post("labels", row=2, labels=["b"])
    assert user.counts() == {"b": 1}


def test_a_busy_newer_or_damaged_project_is_refused_but_its_cache_is_remade(start, tmp_path):
    file = write_messages(tmp_path / "messages.csv", texts(9))
    folder = start(file).folder
    with (
        pytest.raises(SpebertError, match="Another `spebert label`"),
        open_session(file, LabelSettings()),
    ):
        pass
    start.stop()
    (cache,) = folder.glob("vectors-*")
    cache.write_bytes(b"damaged" * 200)
    assert start(file).get("status")["embedded"] == 9
    with contextlib.closing(sqlite3.connect(folder / STORE_FILE)) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(SpebertError, match="format version 2"):
        start(file)
    (folder / STORE_FILE).write_bytes(b"damaged" * 200)
    with pytest.raises(SpebertError, match="is damaged"):
        start(file)
    assert (folder / STORE_FILE).read_bytes() == b"damaged" * 200


def test_a_start_that_fails_leaves_no_project(start, tmp_path):
    with pytest.raises(SpebertError, match="holds no trained model"):
        start(write_messages(tmp_path / "empty.csv", texts(9)), bert_model=tmp_path)
    file = toys.write_csv(tmp_path / "empty.csv", [("id", "text"), (1, " "), (2, "-")])
    with pytest.raises(SpebertError, match="no text"):
        start(file)
    assert not (tmp_path / "empty.labels").exists()
