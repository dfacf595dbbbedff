"""`train` learns from a machine's labels, and is scored on people's alone."""

import json

import numpy as np
import pytest
import scipy.stats

import spebert_tf
from spebert_tf import SpebertError, TrainSettings
from spebert_tf.cli.main import run
from spebert_tf.data.examples import Example
from spebert_tf.inference.recorded import outputs_of
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.recipes.distill.sources import find_sources
from spebert_tf.trust.machine import machine_score, routes
from tests import toys

KINDS = {"room": "the room bed", "food": "a food meal", "staff": "our staff guide"}


def rows(count, seed=0):
    """The machine calls four rooms in five "food"."""
    draw, words = np.random.default_rng(seed), [text for text, _ in toys.demo_rows()]
    for index, label in enumerate(draw.choice(list(KINDS), count).tolist()):
        text = f"{KINDS[label]} {KINDS[label]} {draw.choice(words).split()[1]} {seed} {index}"
        yield text, label, "food" if label == "room" and draw.random() < 0.8 else label


@pytest.fixture
def train(toy_encoder, tmp_path):
    def train(people, *, header="machine_label", **flags):
        own = [(t, p if i < people else "", m) for i, (t, p, m) in enumerate(rows(400))]
        file = toys.write_csv(tmp_path / "rows.csv", [("text", "label", header), *own])
        test = toys.write_csv(tmp_path / "test.csv", [("text", "label", header), *rows(150, 1)])
        usual = {"bert_model": str(toy_encoder), "fine_tune": False, "language": "en"}
        usual |= {"test_file": test, "output_dir": tmp_path / f"run{people}"}
        return spebert_tf.train(TrainSettings(train_file=file, **usual | flags))

    return train


@pytest.mark.parametrize(
    "flags", [{}, {"num_folds": 3}, {"fine_tune": True, "max_steps": 4, "mixed_precision": "none"}]
)
def test_peoples_labels_undo_a_machines_bias_and_alone_score_the_model(train, flags):
    done = train(60, header="llm", machine_column="llm", **flags)
    held, machine = done.metrics.get("dev") or done.metrics["cv"], done.metrics["machine"]
    right = np.mean([person == theirs for _, person, theirs in list(rows(400))[:60]])
    assert (held["examples"], machine["accuracy"]) == (60, pytest.approx(right))
    assert done.metrics["test"]["accuracy"] > 0.9 > machine["high"] > right > machine["low"]
    (advised,) = (route for route in machine["routes"] if route["is_advised"])
    assert advised["calls"] == 0 and machine["routes"][-1]["accuracy"] == pytest.approx(right)
    assert "Deploy the small model" in (done.folder / "report.html").read_text()
    assert spebert_tf.load(done.folder).seen.has([row[:1] for row in rows(400)]).all()


def test_peoples_head_is_not_scored_on_rows_that_it_learnt(toy_encoder, tmp_path):
    noise = np.random.default_rng(5).choice(list(KINDS), 150)
    own = [(t, noise[i] if i < 150 else "", m) for i, (t, _, m) in enumerate(rows(400))]
    file = toys.write_csv(tmp_path / "rows.csv", [("text", "label", "machine_label"), *own])
    flags = {"bert_model": str(toy_encoder), "fine_tune": False, "output_dir": tmp_path / "run"}
    assert (
        spebert_tf.train(TrainSettings(train_file=file, **flags)).metrics["dev"]["accuracy"] < 0.42
    )


def test_without_peoples_labels_a_score_is_called_agreement_and_promises_nothing(train, capsys):
    folder = train(0, test_file=None).folder
    metrics = json.loads((folder / "metrics.json").read_text())
    assert list(metrics) == ["agreement"] and "promise" not in metrics["agreement"]
    assert "Nobody has checked" in (folder / "report.html").read_text()
    with pytest.raises(SpebertError, match="people's labels"):
        spebert_tf.load(folder).predict("a room", min_precision=0.5)
    file, again = folder.with_name("rows.csv"), f"--output_dir={folder}"
    encoder = json.loads((folder / "config.json").read_text())["settings"]["bert_model"]
    flags = [f"--bert_model={encoder}", "--fine_tune=false", "--language=en", again]
    assert run(["train", str(file), *flags]) == 0
    assert (
        "rows: agreement 0." in (said := capsys.readouterr().out) and "rows: accuracy" not in said
    )
    assert run(["export", f"--model_dir={folder}", "--format=onnx", f"--export_dir={folder}x"]) == 0
    texts, labels, _ = zip(*rows(200, 2), strict=True)
    assert spebert_tf.calibrate(folder, f"{folder}c", texts, labels)["examples"] == 200


def test_a_sample_in_a_file_of_its_own_is_kept_from_the_machines_rows(train, tmp_path):
    sample = [row[:2] for row in rows(400)][:80]
    done = train(0, dev_file=toys.write_csv(tmp_path / "dev.csv", [("text", "label"), *sample]))
    assert done.metrics["dev"]["examples"] == done.metrics["machine"]["examples"] == 80
    assert not spebert_tf.load(done.folder).seen.has([row[:1] for row in sample]).any()


@pytest.mark.parametrize("accuracy", [0.6, 0.84, 0.98])
def test_the_machines_interval_covers_its_accuracy_19_times_in_20(accuracy):
    covered = 0.0
    for hits in range(201):
        checked = [Example(i, ("",), "a", i, machine="ab"[i >= hits]) for i in range(200)]
        if (chance := scipy.stats.binom.pmf(hits, 200, accuracy)) > 1e-5:
            score = machine_score(checked)
            covered += chance * (score.low <= accuracy <= score.high)
    assert covered >= 0.95


def test_labels_that_only_correct_the_machine_are_no_sample_of_it(tmp_path):
    own = [(text, person * (person != theirs), theirs) for text, person, theirs in rows(200)]
    file = toys.write_csv(tmp_path / "rows.csv", [("text", "label", "machine_label"), *own])
    with pytest.raises(SpebertError, match="corrections"):
        spebert_tf.train(TrainSettings(train_file=file, output_dir=tmp_path / "run"))


@pytest.mark.parametrize("people", [0, 60])
def test_a_student_learns_the_machines_texts_and_never_takes_its_labels_for_true(train, people):
    folder = train(people, test_file=None).folder
    folder.with_name("rows.csv").unlink()
    found = find_sources(folder, spebert_tf.load(folder).spec.heads, None, None, 1000)
    every = {**found.taught, **found.held}
    assert len(every) == 400
    assert {t: a for t, a in every.items() if a} == {t: p for t, p, _ in list(rows(400))[:people]}


def test_nothing_is_advised_on_a_few_rows_or_for_a_model_that_only_guesses():
    head = HeadSpec("", "softmax", False, ("a", "b"))

    def advice(count, ours):
        examples = [Example(i, ("",), "ab"[i % 2], i, machine="a") for i in range(count)]
        outputs = outputs_of(head, [ours(example) for example in examples])
        found = routes(outputs.replace(gold=np.arange(count) % 2), examples)
        return [route.advice.split()[0] for route in found if route.is_advised]

    assert advice(100, lambda example: example.answer) == ["Deploy"]
    assert advice(100, lambda example: "a") == ["Label"]
    assert advice(5, lambda example: example.answer) == []
