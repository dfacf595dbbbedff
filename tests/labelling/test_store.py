import contextlib
import random
import re
import shutil
import sqlite3
import subprocess
from pathlib import Path

import numpy as np
import pytest
import requests

from spebert_tf import LabelSettings, SpebertError
from spebert_tf.apps.labelling.opening import open_session
from spebert_tf.data.project_view import read_project
from spebert_tf.data.projects import STORE_FILE
from tests import toys
from tests.labelling.files import LABELS, gold_of, texts, write_messages

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_the_command_needs_no_tensorflow_and_a_kill_loses_nothing(start, toy_encoder, tmp_path):
    file = write_messages(tmp_path / "messages.csv", texts(60))
    arguments = ["label", file, "--port=0", "--noopen_browser", f"--bert_model={toy_encoder}"]
    command = toys.command_line(arguments, "import sys; sys.modules['tensorflow'] = None")
    given = {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url, token = re.search(r"(http\S+)/\?token=(\S+)", process.stdout.readline()).groups()
            key = {"Authorization": f"Bearer {token}"}
            for _ in range(7):
                question = requests.get(f"{url}/api/next", headers=key).json()
                body = {"row": question["row"], "labels": gold_of(question["text"])}
                requests.post(f"{url}/api/labels", json=body, headers=key).raise_for_status()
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
        connection.execute("PRAGMA user_version = 3")
    with pytest.raises(SpebertError, match="format version 3"):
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


def test_a_damaged_project_is_refused_or_else_whole(start, file):
    user = start(file, labels=LABELS)
    user.answer(20)
    user.post("undo")
    user.post("label_list/edit", name="food", new_name="meals")
    assert user.session.project.store._connection.execute("PRAGMA synchronous").fetchone() == (3,)
    start.stop()

    def contents():
        view = read_project(user.folder)
        return view.labels, view.chosen, view.sample, view.held_out

    path, whole, draw, refused = user.folder / STORE_FILE, contents(), random.Random(0), 0
    sound = path.read_bytes()
    for place in draw.sample([at for at, byte in enumerate(sound) if byte], 400):
        flipped = (
            sound[:place] + bytes([sound[place] ^ 1 << draw.randrange(8)]) + sound[place + 1 :]
        )
        zeroed = sound[:place] + bytes(64) + sound[place + 64 :]
        path.write_bytes(draw.choice([flipped, flipped, zeroed, sound[:place]]))
        try:
            assert contents() == whole
        except SpebertError:
            refused += 1
    assert refused > 300


@pytest.mark.parametrize("damage", ["zeroblob(length(vector))", "substr(vector, 3)", "NULL", "7"])
def test_damaged_vectors_are_made_again(start, file, caplog, damage):
    user = start(file)
    sound = user.session.learner.vectors.matrix
    start.stop()
    with contextlib.closing(sqlite3.connect(next(user.folder.glob("vectors-*")))) as cache, cache:
        cache.execute(f"UPDATE vectors SET vector = {damage} WHERE rowid = 5")
    np.testing.assert_allclose(start(file).session.learner.vectors.matrix, sound, atol=2e-3)
    assert "embedded again" in caplog.text


def test_a_full_disk_stops_neither_the_embedding_nor_later_labels(start, file, monkeypatch, caplog):
    def connect(path, real=sqlite3.connect, **options):
        connection = real(path, **options)
        if "vectors" in Path(path).name:
            connection.execute("PRAGMA max_page_count = 1")  # SQLite then finds the disk full.
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect)
    user = start(file, labels=LABELS)
    assert user.get("status")["embedded"] == 120 and caplog.text.count("disk is full") == 1
    store, body = user.session.project.store._connection, {"rows": [*range(1, 121)], "labels": []}
    store.execute("PRAGMA max_page_count = 1")
    assert "disk is full" in user.post("labels", 500, **body)["error"]
    assert user.get("status")["labelled"] == 0
    store.execute("PRAGMA max_page_count = 9999")
    assert user.post("labels", **body)["labelled"] == len(user.stored()) == 120


@pytest.mark.parametrize(("release", "labelled"), [("v3", 12), ("v4", 11)])
def test_a_stored_project_opens_whole_and_goes_on(start, tmp_path, monkeypatch, release, labelled):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FIXTURES / "v3" / "texts.csv", ".")
    before = read_project(shutil.copytree(FIXTURES / release / "project", "project"))
    user = start("project")
    after = read_project("project")
    assert (after.labels, after.chosen, after.sample) == (
        before.labels,
        before.chosen,
        before.sample,
    )
    assert user.get("status")["labelled"] == labelled
    user.answer(1, lambda text: ["a"])
    assert len(start("project").stored()) == labelled + 1
    with contextlib.closing(sqlite3.connect(Path("project", STORE_FILE))) as store, store:
        assert store.execute("PRAGMA user_version").fetchone() == (2,)
        store.execute("DELETE FROM decisions WHERE id = 1")
    with pytest.raises(SpebertError, match="checksum"):
        read_project("project")


def test_a_project_that_took_a_guarding_apostrophe_for_text_keeps_its_labels(start, tmp_path):
    guarded = [f"'@user {text}" for text in texts(60)]
    (lines := tmp_path / "tweets.txt").write_text("\n".join(guarded))  # Read as CSV once was.
    user = start(lines)
    user.answer(10, lambda text: ["a"])
    before = read_project(user.folder)
    status = start(write_messages(tmp_path / "m.csv", guarded), project_dir=user.folder).get(
        "status"
    )
    assert status["labelled"] == 10 and read_project(user.folder).sample == before.sample
