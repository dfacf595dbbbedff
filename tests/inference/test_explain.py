"""Explanations of real models: in Python, in files, on the server and in the report."""

import asyncio
import csv
import json
import re
import shutil
import threading
from pathlib import Path

import pyarrow.parquet
import pytest
import requests

import spebert_tf
from spebert_tf.apps.server.batching import Batcher
from spebert_tf.cli.main import run
from spebert_tf.inference.loading import predictor_for
from spebert_tf.text.spans import without
from tests import toys
from tests.inference.models import EVERY_HEAD, random_model
from tests.server.clients import post, serving

WORDS = ["food", "room", "price"]
TEXTS = [f"{WORDS[i % 3]} " * 4 + "abcdefghijklmnopqrstuvwxyz"[i // 3] for i in range(78)]
MISLABELLED = "room room room room <b>"
GIVEN = "\t  😀 a, room room room room "


@pytest.fixture(scope="module")
def folder(toy_encoder, tmp_path_factory):
    own = {"bert_model": toy_encoder, "output_dir": tmp_path_factory.mktemp("explain") / "run"}
    settings = spebert_tf.TrainSettings(**own, fine_tune=False)
    return spebert_tf.train(settings, [*TEXTS, MISLABELLED], [*WORDS * 26, "food"]).folder


@pytest.fixture(scope="module")
def trained(folder):
    return spebert_tf.load(folder)


@pytest.fixture(scope="module")
def every_head(toy_encoder):
    return predictor_for(random_model(toy_encoder, EVERY_HEAD, pair_encoding="separate"), "auto")


@pytest.mark.parametrize("head", EVERY_HEAD, ids=lambda head: head.name)
def test_a_weight_is_what_a_user_finds_by_deleting_the_phrase(every_head, head):
    texts = [" \ud800 The room was clean, but the food was cold. ", "\tThe staff were kind"]
    texts = texts[: 1 + head.is_pair]
    (whole,) = every_head.predict([texts], head=head.name, explain=True)
    assert whole.evidence and whole.nearest is None
    for phrase in whole.evidence:
        side, cut = phrase.text_index or 0, list(texts)
        assert texts[side][phrase.start : phrase.end] == phrase.text
        assert phrase.label in (whole.labels or [whole.label])
        cut[side] = without(texts[side], phrase.start, phrase.end)
        before, after = (
            each.probabilities.get(phrase.label, each.score)
            for each in (whole, *every_head.predict([cut], head=head.name))
        )
        assert phrase.weight == pytest.approx(before - after, abs=1e-5)


def test_what_the_model_does_not_read_is_never_named(every_head):
    start = " " * 300 + "the room was clean and the food was good " * 4
    (found,) = every_head.predict(start + "the staff were rude " * 999, head="rating", explain=True)
    assert found.truncated and found.evidence
    assert max(phrase.end for phrase in found.evidence) < len(start) + 20


def test_a_run_gives_its_nearest_rows_and_its_model_folder_holds_none(trained, folder):
    same, blank, foreign = trained.predict(
        [TEXTS[4], " ", "zq xj vk qq jx"], explain=True, none_label="other"
    )
    assert same.nearest[0] == spebert_tf.Neighbour(5, TEXTS[4], "room", pytest.approx(1, abs=1e-3))
    assert (blank.evidence, blank.nearest) == ((), ())
    assert (foreign.label, foreign.evidence, len(foreign.nearest)) == ("other", (), 3)
    (alone,) = spebert_tf.load(folder / "model").predict(TEXTS[4], explain=True)
    assert alone.evidence and alone.nearest is None


def test_damaged_training_rows_cost_only_the_nearest_rows(folder, tmp_path, caplog):
    path = shutil.copytree(folder, tmp_path / "run") / "training_rows.npz"
    path.write_bytes(path.read_bytes()[:500])
    (found,) = spebert_tf.load(path.parent).predict(GIVEN, explain=True)
    assert found.evidence and found.nearest == ()
    assert "training_rows.npz is damaged" in caplog.text


def predicted_file(folder, source, ending, *flags):
    out = Path(source).with_name(f"out.{ending}")
    files = [f"--model_dir={folder}", f"--input_file={source}", f"--output_file={out}"]
    assert run(["predict", *files, "--explain", *flags]) == 0
    return out


def test_files_count_offsets_in_their_own_cells(folder, trained, tmp_path):
    source = toys.write_csv(tmp_path / "in.csv", [("id", "text"), (1, GIVEN), (2, "")])
    row, blank = map(json.loads, predicted_file(folder, source, "jsonl").read_text().splitlines())
    assert list(row)[-3:] == ["truncated", "evidence", "nearest"]
    assert list(row["evidence"][0]) == ["text", "start", "end", "weight", "label"]
    assert all(GIVEN[e["start"] : e["end"]] == e["text"] for e in row["evidence"])
    assert all(near["text"].startswith("room room") for near in row["nearest"])
    assert blank["evidence"] == blank["nearest"] == []

    stored = pyarrow.parquet.read_table(predicted_file(folder, source, "parquet"))
    assert stored["evidence"].to_pylist() == [row["evidence"], []]
    with predicted_file(folder, source, "csv").open(newline="", encoding="utf-8") as file:
        cells = next(csv.DictReader(file))
    assert cells["evidence"].startswith(f"{row['evidence'][0]['text']} (+0.")
    assert cells["nearest"].startswith("row {row} ({label}): room room".format(**row["nearest"][0]))


def test_joined_columns_are_named(folder, tmp_path):
    rows = [("subject", "note", "body"), (" room room ", " ", "\troom room"), ("a", "b", "price")]
    source = toys.write_csv(tmp_path / "in.csv", rows)
    out = predicted_file(folder, source, "jsonl", "--text_column=subject,note,body")
    row = json.loads(out.read_text().splitlines()[0])
    assert {e["column"] for e in row["evidence"]} == {"subject", "body"}
    assert all(row[e["column"]][e["start"] : e["end"]] == e["text"] for e in row["evidence"])


def test_the_report_explains_a_mislabelled_row(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    text, true, predicted, nearest = re.findall(
        r"<td[^>]*>(.*?)</td>", page.split("<h2>Worst errors")[1], re.DOTALL
    )[1:5]
    assert (re.sub("</?mark>", "", text), true, predicted) == (
        "room room room room &lt;b&gt;",
        "food",
        "room",
    )
    assert "<mark>room" in text
    assert nearest.count("• room: room room") == 2 and "row 79" not in nearest


def test_the_server_explains_and_keeps_training_rows_to_itself(trained):
    (expected,) = trained.predict(GIVEN, explain=True)
    with serving(trained, max_explained_characters=99) as url:
        (first, *_), (blank, *_) = post(f"{url}/predict", inputs=[[GIVEN], [""]], explain=True)
        assert "evidence" not in post(f"{url}/predict", inputs=GIVEN * 9)[0]
        refused = requests.post(f"{url}/predict", json={"inputs": GIVEN * 9, "explain": True})
    assert refused.status_code == 413 and "--max_explained_characters=99" in refused.text
    assert first["evidence"] == [pytest.approx(p.to_json(), abs=1e-4) for p in expected.evidence]
    assert blank["evidence"] == [] and "nearest" not in first
    with serving(trained, show_training_rows=True) as url:
        nearest = post(f"{url}/predict", inputs=GIVEN, explain=True)[0]["nearest"]
    assert [each["row"] for each in nearest] == [each.row for each in expected.nearest]


def test_any_number_of_explanations_leave_a_worker_free():
    released = threading.Event()

    def slow(examples):
        return [released.wait(20)] * len(examples)

    async def main():
        batcher = Batcher(8, 8, lambda size: None)
        waiting = asyncio.gather(
            *(batcher.run(slow, [("abcd",)] * 4, gives_way=True) for _ in range(9))
        )
        await asyncio.sleep(0)
        assert await asyncio.wait_for(batcher.run(list, [("quick",)]), 10) == [("quick",)]
        released.set()
        assert await waiting == [[True] * 4] * 9

    asyncio.run(main())


def test_a_file_of_trees_gives_the_pooled_words_and_no_evidence(demo_run, tmp_path):
    words = ["1\tIt\t_\tPRON\t_\t_\t2\tnsubj\t_\t_", "2\tbroke\t_\tVERB\t_\t_\t0\troot\t_\t_"]
    (tmp_path / "one.conllu").write_text("\n".join(words) + "\n\n")
    with spebert_tf.load(demo_run.folder, parses=tmp_path / "one.conllu") as model:
        (found,) = model.predict("It broke", explain=True)
    assert found.evidence == () and 0 < found.gate_weight < 1
