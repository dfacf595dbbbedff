"""`--none_label`, `--min_recall`, the warning of drift and `calibrate`, as a user meets them."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.cli.main import run as cli
from spebert_tf.inference import loading
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.calibration import Calibration, Recalibration
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.models.stored.seen import Seen
from spebert_tf.trust import recalibration
from tests import toys
from tests.inference.models import EVERY_HEAD, examples_for, random_model

TOPICS = {"fit": "good and the", "late": "never but was", "lost": "in of to"}
FOREIGN = "1 2 3 4 5 6 7 8 9 ? !"


def rows_of(words, label, count, seed):
    random = np.random.default_rng(seed)
    texts = (" ".join(random.choice(words.split(), random.integers(7, 12))) for _ in range(count))
    return [(text, label) for text in texts]


def known(count, seed):
    return [row for label, words in TOPICS.items() for row in rows_of(words, label, count, seed)]


def written(path, rows):
    return f"--input_file={toys.write_csv(path, [('text', 'label'), *rows])}"


TRAFFIC = known(40, 1) + rows_of(FOREIGN, "None", 80, 1)
TEXTS, LABELS = zip(*TRAFFIC, strict=True)


@pytest.fixture(scope="module")
def run(toy_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trust") / "run"
    settings = spebert_tf.TrainSettings(bert_model=toy_encoder, output_dir=folder, fine_tune=False)
    return spebert_tf.train(settings, *zip(*known(40, 0), strict=True)).folder


@pytest.fixture(scope="module")
def export(run):
    spebert_tf.export_model(run, run.with_name("export"), format="onnx")
    return run.with_name("export")


def test_a_text_that_fits_no_label_gets_the_none_label_and_is_never_accepted(run):
    model, foreign = spebert_tf.load(run), np.array(LABELS) == "None"
    few = TEXTS[:125]  # More foreign texts would be a drift.
    plain = model.predict(few, min_precision=0.8)
    promised = model.predict(few, min_precision=0.8, none_label="none")
    named = model.predict(TEXTS, none_label="none")
    rejected = np.array([p.label == "none" for p in named])
    assert rejected[foreign].all()
    assert rejected[~foreign].mean() < 0.2
    assert rejected.tolist() == [p.familiarity < 0.5 for p in named]
    assert (
        [p.accepted for p in plain] == [p.accepted for p in promised] == (~rejected[:125]).tolist()
    )
    assert {p.familiarity for p in plain} == {None}
    (blank,) = model.predict("", none_label="none", min_recall=0.8, positive_label="fit")
    assert (blank.label, blank.flagged) == (None, False)

    scores = model.evaluate(TEXTS, LABELS, none_label="none")
    assert scores["accuracy"] == np.mean(rejected == foreign)
    assert (scores["unseen_labels"], scores["per_class"]["none"]["examples"]) == ({}, 80)
    assert scores["familiarity_auroc"] > 0.99


def test_predict_adds_only_the_columns_asked_for_and_warns_of_a_different_file(
    export, tmp_path, caplog
):
    def columns(rows, *flags):
        caplog.clear()
        given = [f"--model_dir={export}", written(tmp_path / "in.csv", rows), *flags]
        assert cli(["predict", *given, f"--output_file={tmp_path}/out.jsonl"]) == 0
        return list(json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0]))[7:]

    assert columns(known(60, 2)) == ["truncated"]
    assert "unlike" not in caplog.text
    flags = "--none_label=none", "--min_recall=0.8", "--positive_label=LATE"
    assert columns(TRAFFIC, *flags) == ["truncated", "familiarity", "flagged"]
    assert "% are unfamiliar" in caplog.text
    assert f"spebert calibrate --model_dir={export}" in caplog.text


def test_an_export_answers_as_its_run_and_holds_no_training_text(run, export, tmp_path):
    ours, theirs = (spebert_tf.load(f).predict(TEXTS, none_label="none") for f in (run, export))
    assert [p.familiarity for p in ours] == pytest.approx([p.familiarity for p in theirs], abs=1e-4)
    assert not any(known(40, 0)[0][0].encode() in path.read_bytes() for path in export.iterdir())
    assert "`references.npy` holds embeddings" in (export / "README.md").read_text()
    damaged = shutil.copytree(export, tmp_path / "damaged")
    np.save(damaged / "references.npy", -np.load(export / "references.npy"))
    with pytest.raises(SpebertError, match=r"references\.npy is damaged"):
        spebert_tf.load(damaged)


def test_calibrate_works_on_an_export_with_only_the_small_install(export, tmp_path):
    absent = ("tensorflow", "onnx", "safetensors", "sklearn", "huggingface_hub")
    prelude = f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    sample, folder = written(tmp_path / "sample.csv", TRAFFIC + TRAFFIC[:9]), tmp_path / "live"
    flags = f"--model_dir={export}", sample, f"--output_dir={folder}", "--none_label=none"
    done = toys.spebert("calibrate", *flags, prelude=prelude)
    assert done.returncode == 0, done.stderr
    assert f"Calibrated on {len(set(TEXTS))} texts" in done.stdout
    assert "This is a guarantee" in done.stdout
    assert "right" not in done.stdout.replace("right in a row", "")
    new = zip(*known(40, 3) + rows_of(FOREIGN, "none", 80, 3), strict=True)
    scores = spebert_tf.load(folder).evaluate(*new, none_label="none")
    assert scores["accuracy"] > 0.95
    assert scores["accepted"]["0.9"]["share"] > 0.4
    assert scores["accepted"]["0.9"]["precision"] >= 0.9


def test_a_calibrated_run_is_a_run_that_no_longer_warns(run, tmp_path, caplog):
    before, folder = (run / "model/model.json").read_bytes(), tmp_path / "live"
    scores = spebert_tf.calibrate(run, folder, TEXTS, LABELS, none_label="none")
    assert scores["promise"]["highest_precision"] > 0.9
    assert (run / "model/model.json").read_bytes() == before
    assert cli(["predict", f"--model_dir={folder}", written(tmp_path / "in.csv", TRAFFIC)]) == 0
    assert "unlike" not in caplog.text
    again = spebert_tf.calibrate(folder, tmp_path / "again", TEXTS, LABELS, none_label="none")
    assert again == scores
    spebert_tf.export_model(folder, tmp_path / "int8", format="onnx", quantize="int8")
    assert "an estimate" in spebert_tf.load(tmp_path / "int8").spec.head(None).calibration.standing


def test_calibrate_refuses_what_would_mislead_or_lose_files(run, tmp_path):
    def refuses(message, folder, rows=TRAFFIC, **flags):
        with pytest.raises(SpebertError, match=message):
            spebert_tf.calibrate(run, folder, *zip(*rows, strict=True), **flags)

    live = tmp_path / "live"
    refuses(r"never saw: 'None' \(80\).*--none_label", live)
    refuses("at least 10 distinct texts", live, TRAFFIC[:3] * 20)
    refuses("must not hold one another", run / "inner")
    assert not live.exists()
    spebert_tf.calibrate(run, live, *zip(*known(9, 1), strict=True))
    refuses("Pass --overwrite", live)
    spebert_tf.calibrate(run, live, *zip(*known(9, 1), strict=True), overwrite=True)
    (live / "notes.txt").write_text("mine")
    refuses("holds other files", live, overwrite=True)


def test_an_unseen_label_in_a_set_is_passed_over(toy_encoder, tmp_path):
    def sets(seed, *more):
        return zip(*((text, [label, *more]) for text, label in known(15, seed)), strict=True)

    own = {"bert_model": toy_encoder, "output_dir": tmp_path / "run", "fine_tune": False}
    settings = spebert_tf.TrainSettings(**own, problem_type="multi_label")
    folder = spebert_tf.train(settings, *sets(0)).folder
    plain = spebert_tf.calibrate(folder, tmp_path / "plain", *sets(1))
    assert spebert_tf.calibrate(folder, tmp_path / "more", *sets(1, "new")) == plain


def test_do_predict_gives_a_calibrated_copys_probabilities(toy_settings, tmp_path):
    trained = spebert_tf.train(toy_settings(tmp_path / "run", fusion="none", max_steps=1))
    texts, live = [text for text, _ in toys.demo_rows("dev")[:40]], tmp_path / "live"
    spebert_tf.calibrate(trained.folder, live, texts, ["positive"] * 37 + ["negative"] * 3)
    file = toys.write_csv(tmp_path / "new.csv", [("text",), *zip(texts)])
    assert cli(["classifier", "--do_predict", f"--test_file={file}", f"--output_dir={live}"]) == 0
    expected = [list(p.probabilities.values()) for p in spebert_tf.load(live).predict(texts)]
    np.testing.assert_allclose(np.loadtxt(live / "test_results.tsv"), expected, atol=1e-4)
    assert np.mean(expected, axis=0)[1] > 0.8


def test_a_tagger_that_is_added_later_leaves_the_references(toy_settings, tmp_path):
    file = toys.write_csv(tmp_path / "train.csv", [("text", "label"), *toys.demo_rows()])
    own = {"train_file": file, "fusion": "concat", "max_steps": 1, "num_folds": 1}
    settings = toy_settings(tmp_path / "run", spebert_tf.TrainSettings, **own)
    before = loading.open_model(str(spebert_tf.train(settings).folder))
    spebert_tf.train(dataclasses.replace(settings, tagger_tokens=200))
    after = loading.open_model(str(tmp_path / "run"))
    assert after.spec.tagger_units and not before.spec.tagger_units and len(before.references)
    np.testing.assert_array_equal(after.references, before.references)


def test_a_model_that_does_not_remember_refuses_rows_that_seem_trained_on(run, tmp_path):
    model = StoredModel.read(run / "model")
    dataclasses.replace(model, seen=Seen(is_whole=False)).save(tmp_path / "bare")
    with pytest.raises(SpebertError, match="more familiar"):
        spebert_tf.calibrate(tmp_path / "bare", tmp_path / "old", *zip(*known(40, 0), strict=True))
    assert spebert_tf.calibrate(
        tmp_path / "bare", tmp_path / "new", *zip(*known(40, 1), strict=True)
    )


def test_evaluate_ranks_and_averages_only_the_labels_that_the_file_has(run, tmp_path, capsys):
    rows = rows_of(TOPICS["fit"], "fit", 9, 5) + rows_of(TOPICS["late"], "fit", 1, 5)
    assert cli(["evaluate", f"--model_dir={run}", written(tmp_path / "one.csv", rows)]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["macro", "F1", f"{2 * 9 / 19:.4f}"] in [line[:3] for line in lines]
    assert not any(line[:1] == ["lost"] for line in lines)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"none_label": " "}, "--none_label must be a name"),
        ({"positive_label": "fit"}, "--min_recall"),
        ({"min_recall": 0.9}, "needs --positive_label"),
        ({"min_recall": 95, "positive_label": "fit"}, "between 0 and 1"),
    ],
)
def test_a_promise_that_cannot_be_meant_is_refused(export, flags, message):
    with pytest.raises(SpebertError, match=message):
        spebert_tf.load(export).predict([], **flags)


def test_a_recalibration_in_the_weights_gives_the_same_probabilities(toy_encoder):
    def recalibrated(head):
        shifts = [0.5, -1.0, 2.0][: len(head.labels)]
        return dataclasses.replace(
            head, calibration=Calibration("sample", recalibration=Recalibration(0.6, shifts))
        )

    heads = tuple(recalibrated(head) for head in EVERY_HEAD if head.labels)
    model = random_model(toy_encoder, heads, pair_encoding="separate")
    plain = tuple(dataclasses.replace(head, calibration=None) for head in heads)
    before = dataclasses.replace(model, spec=dataclasses.replace(model.spec, heads=plain))
    models = [
        loading.predictor_for(m, "auto") for m in (model, recalibration.in_weights(model), before)
    ]
    for head in heads:
        stored, folded, raw = (
            Outputs.joined(m.infer(examples_for(head), head=head.name)) for m in models
        )
        assert folded.values == pytest.approx(stored.values, abs=1e-5)
        assert np.abs(raw.values - stored.values).max() > 0.01
