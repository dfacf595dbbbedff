import dataclasses
import json
import os
import shutil

import numpy as np
import pytest
import safetensors.numpy
from google.protobuf import text_format
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.projector import ProjectorConfig
from tensorboard.util.tensor_util import make_ndarray

import spebert_tf
from spebert_tf import ClassifierSettings, SimilaritySettings, SpebertError
from spebert_tf.cli.main import run as cli
from spebert_tf.engine.loop import Loop
from spebert_tf.runs import folder as run_folder
from spebert_tf.runs.config import read_config
from tests import toys


def events(run):
    reader = EventAccumulator(str(run.folder / "tensorboard"), tensor_size_guidance={"scalars": 0})
    reader.Reload()
    return {tag: reader.Tensors(tag) for tag in reader.Tags()["tensors"]}


def values(found):
    return [make_ndarray(event.tensor_proto).item() for event in found]


@pytest.fixture
def copy(demo_run, tmp_path):
    return shutil.copytree(demo_run.folder, tmp_path / "run")


def test_the_run_folder_has_the_documented_files(demo_run):
    folder, dev = demo_run.folder, demo_run.metrics["dev"]
    assert json.loads((folder / "metrics.json").read_text()) == demo_run.metrics
    rows = toys.read_tsv(folder / "eval" / "dev.tsv")
    assert [row["gold"] for row in rows] == [label for _, label in toys.demo_rows("dev")]
    assert np.mean([row["gold"] == row["prediction"] for row in rows]) == dev["accuracy"]
    lines = (folder / "eval_results.txt").read_text().splitlines()
    assert lines == sorted(lines)
    assert {
        f"eval_accuracy = {dev['accuracy']}",
        f"eval_loss = {dev['loss']}",
        "global_step = 24",
        f"loss = {dev['loss']}",
    } <= set(lines)
    config = json.loads((folder / "config.json").read_text())
    assert (config["settings"]["parts"], config["parser"]["name"]) == ("other", "spacy")
    assert sorted(path.name for path in (folder / "model").iterdir()) == [
        "model.json",
        "model.safetensors",
        "seen.npz",
        "tokenizer.json",
        "vocab.txt",
    ]


@pytest.mark.parametrize(("corrected", "size"), [(True, 1), (False, 0.1 / 0.001**0.5)])
def test_adams_first_step_is_the_rate_unless_it_is_uncorrected(
    toy_settings, tmp_path, corrected, size
):
    own = {"fusion": "none", "max_steps": 1, "adam_bias_correction": corrected}
    run = spebert_tf.train(toy_settings(tmp_path, **own))
    stored = safetensors.numpy.load_file(run.folder / "model" / "model.safetensors")
    (bias,) = (v for k, v in stored.items() if k.startswith("heads.") and k.endswith(".bias"))
    assert np.abs(bias) == pytest.approx([1e-2 * size] * 2, rel=0.01)  # It starts at zero.


def test_tensorboards_reader_finds_everything(demo_run):
    found = events(demo_run)
    assert {
        "train/examples_per_second",
        "dev/gate",
        "dev/confusion_matrix",
        "_hparams_/session_start_info",
    } <= set(found)
    assert [event.step for event in found["dev/accuracy"]] == list(range(2, 25, 2))
    assert values(found["dev/accuracy"])[-1] == pytest.approx(demo_run.metrics["dev"]["accuracy"])
    assert values(found["train/learning_rate"])[0] == pytest.approx(1e-2 * (1 - 4 / 24))
    assert values(found["train/loss"])[-1] < values(found["train/loss"])[0]
    assert b"**" in values(found["dev/samples"])[0]


def test_the_projector_has_the_dev_rows_before_and_after_fusion(demo_run):
    folder = demo_run.folder / "tensorboard"
    config = text_format.Parse((folder / "projector_config.pbtxt").read_text(), ProjectorConfig())
    found = {e.tensor_name: np.loadtxt(folder / e.tensor_path) for e in config.embeddings}
    texts, labels = zip(*toys.demo_rows("dev"), strict=True)
    rows = toys.read_tsv(folder / config.embeddings[0].metadata_path)
    assert tuple(row["label"] for row in rows) == labels
    fused = spebert_tf.load(demo_run.folder).encode(texts)
    np.testing.assert_allclose(found["dev_fused"], fused, atol=1e-3)
    weights, both = toys.weights_of(demo_run.folder), [found["dev_cls"], found["dev_parts"]]
    gate = 1 / (1 + np.exp(-np.hstack(both) @ weights["gate.weight"].T - weights["gate.bias"]))
    np.testing.assert_allclose(gate * both[0] + (1 - gate) * both[1], fused, atol=1e-3)


def test_an_empty_mask_is_marked_and_a_full_one_is_not(demo_run, capsys):
    texts = ["Dogs bark", "The grain was terrible", "Very slowly"]
    assert cli(["parts", "--parser=spacy", "--json", *texts]) == 0
    lines = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [line["empty_masks"] for line in lines[:2]] == [["other"], []]
    answers = spebert_tf.load(demo_run.folder).predict(texts, explain=True)
    assert [a.empty_mask for a in answers] == ["other" in line["empty_masks"] for line in lines]
    assert answers[0].pooled_words == ("Dogs", "bark")
    assert cli(["parts", "--parser=spacy", *texts[:2]]) == 0
    assert capsys.readouterr().out.count("--parts=other pools every token") == 1


def test_eval_and_predict_alone_in_a_new_process_give_the_trained_results(demo_run, copy, tmp_path):
    (copy / "metrics.json").unlink()
    assert toys.spebert("classifier", f"--output_dir={copy}", "--do_eval=true").returncode == 0
    assert json.loads((copy / "metrics.json").read_text()) == demo_run.metrics

    texts = [text for text, _ in toys.demo_rows("dev")]
    test_file = toys.write_csv(tmp_path / "new.csv", [("prediction", "text"), *enumerate(texts)])
    spebert_tf.train(ClassifierSettings(output_dir=copy, do_predict=True, test_file=test_file))
    rows = toys.read_tsv(copy / "predictions.tsv")
    assert list(rows[0]) == [
        "row",
        "input_prediction",
        "text",
        "prediction",
        "p_negative",
        "p_positive",
        "truncated",
    ]
    assert [r["prediction"] for r in rows] == [
        r["prediction"] for r in toys.read_tsv(copy / "eval" / "dev.tsv")
    ]
    assert np.loadtxt(copy / "test_results.tsv")[:, 1] == pytest.approx(
        [float(r["p_positive"]) for r in rows], abs=1e-6
    )


def test_a_finished_run_says_so_and_notices_changed_source(demo_run, toy_settings, copy, caplog):
    config = json.loads((copy / "config.json").read_text())
    config["versions"]["source"] = "earlier"
    (copy / "config.json").write_text(json.dumps(config))
    assert spebert_tf.train(toy_settings(copy)).metrics == demo_run.metrics
    assert "is finished" in caplog.text
    assert "source has changed" in caplog.text


def test_other_settings_are_refused_and_overwrite_spares_foreign_files(toy_settings, copy):
    changed = toy_settings(copy, seed=7, max_train_examples=64, fusion="none")
    with pytest.raises(
        SpebertError, match=r"(?s)--seed: 42 there, 7 now.*the train data.*--overwrite"
    ):
        spebert_tf.train(changed)
    mine = [
        copy / name
        for name in ("notes.txt", "model/card.md", "eval/mine.tsv", "checkpoints/train/why")
    ]
    for path in mine:
        path.write_text("mine")
    spebert_tf.train(dataclasses.replace(changed, overwrite=True))
    assert all(path.read_text() == "mine" for path in mine)
    assert [p.name for p in copy.glob("checkpoints/*/step-*")] == ["step-000000006"]
    with pytest.raises(SpebertError, match="which this run would replace"):
        spebert_tf.train(toy_settings(copy, bert_model=copy, overwrite=True))


def test_a_folder_of_someone_elses_files_is_never_overwritten(toy_settings, tmp_path):
    (tmp_path / "metrics.json").write_text("mine")
    with pytest.raises(SpebertError, match="no run's folder"):
        spebert_tf.train(toy_settings(tmp_path, overwrite=True))
    assert (tmp_path / "metrics.json").read_text() == "mine"


def test_two_runs_cannot_share_a_folder(toy_settings, copy):
    settings = toy_settings(copy)
    with run_folder.claim(copy, read_config(copy), settings, is_chief=True):
        done = toys.spebert(*toys.as_arguments(settings))
    assert (done.returncode, "Another run is using" in done.stderr) == (2, True)


def test_the_default_folder_is_named_after_the_settings(toy_settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, other = (
        spebert_tf.train(toy_settings(None, max_steps=0, fusion="none", head_dropout=p))
        for p in (0.1, 0.2)
    )
    assert first.folder != other.folder
    assert str(first.folder)[:-8] == str(other.folder)[:-8] == "runs/demo-toy0-none-seed42-"


def test_pretrained_tiny_learns_the_demo_from_lists_in_memory(spacy, tmp_path):
    (texts, labels), (dev_texts, dev_labels) = (
        zip(*toys.demo_rows(s), strict=True) for s in ("train", "dev")
    )
    settings = ClassifierSettings(
        bert_model="tiny",
        parser="spacy",
        output_dir=tmp_path,
        num_train_epochs=10,
        parts="learned",
        tagger_tokens=0,
    )
    run = spebert_tf.train(settings, texts, labels, dev_texts=dev_texts, dev_labels=dev_labels)
    assert run.metrics["dev"]["accuracy"] >= 0.65
    learned = json.loads((tmp_path / "config.json").read_text())["training"]["part_weights"]
    assert sum(learned.values()) == pytest.approx(1)
    assert max(learned.values()) > 0.15
    assert values(events(run)["part_weights/adverbial"])[-1] == pytest.approx(learned["adverbial"])


def test_similarity_on_the_padded_path(toy_settings, tmp_path):
    settings = toy_settings(
        tmp_path / "run",
        SimilaritySettings,
        train_file=toys.write_pairs(tmp_path / "p.csv"),
        padding="max_length",
        max_seq_length=48,
    )
    run = spebert_tf.train(settings)
    rows = toys.read_tsv(run.folder / "eval" / "dev.tsv")
    pearson = np.corrcoef([[float(row[name]) for row in rows] for name in ("gold", "prediction")])[
        0, 1
    ]
    assert run.metrics["dev"]["pearson"] == pytest.approx(pearson, abs=1e-3)
    assert "dev/predicted_against_gold" in events(run)


def test_cross_validation_scores_each_row_once_and_never_chooses_on_it(
    toy_settings, tmp_path, monkeypatch
):
    seen, original = {}, Loop.run

    def watching(loop):
        seen[loop._stage.name] = set(loop._stage.objectives[0].rows + 1)
        return original(loop)

    monkeypatch.setattr(Loop, "run", watching)
    run = spebert_tf.train(toy_settings(tmp_path, num_folds=3, keep="best", num_train_epochs=2))
    rows, cv = toys.read_tsv(tmp_path / "eval" / "cv.tsv"), run.metrics["cv"]
    assert sorted(int(row["id"]) for row in rows) == list(range(1, 241))
    folds = [[row for row in rows if row["fold"] == str(fold)] for fold in (1, 2, 3)]
    accuracies = [np.mean([row["gold"] == row["prediction"] for row in fold]) for fold in folds]
    assert (cv["accuracy"], cv["accuracy_std"]) == pytest.approx(
        (np.mean(accuracies), np.std(accuracies, ddof=1))
    )
    for number, fold in enumerate(folds, 1):
        assert len(seen[f"fold-{number}"]) == 144  # 16 more rows choose the epoch.
        assert not seen[f"fold-{number}"] & {int(row["id"]) for row in fold}
        assert all(
            round(v * 16, 4).is_integer()
            for v in values(events(run)[f"fold-{number}-dev/accuracy"])
        )
    texts = [toys.demo_rows()[int(row["id"]) - 1][0] for row in folds[0]]
    assert [p.label for p in spebert_tf.load(tmp_path).predict(texts)] == [
        row["prediction"] for row in folds[0]
    ]


def test_keep_best_and_early_stopping_go_by_the_dev_set(toy_settings, tmp_path):
    run = spebert_tf.train(
        toy_settings(tmp_path, keep="best", early_stopping_patience=2, num_train_epochs=40)
    )
    *by_epoch, final = values(e for e in events(run)["dev/accuracy"] if e.step % 8 == 0)
    assert len(by_epoch) == np.argmax(by_epoch) + 3 < 40
    assert final == max(by_epoch) == pytest.approx(run.metrics["dev"]["accuracy"])


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_trains_to_within_a_point(precision, toy_settings, tmp_path):
    rows = [
        (f"{text} {'good' if label == 'positive' else 'it was'}", label)
        for text, label in toys.demo_rows()
    ]
    texts, labels = zip(*rows, strict=True)
    runs = [
        spebert_tf.train(
            toy_settings(
                tmp_path / name, task=None, fusion="none", mixed_precision=name, num_train_epochs=12
            ),
            texts,
            labels,
            dev_texts=[f"the {text}" for text in texts],  # A text that it learnt is not scored.
            dev_labels=labels,
        )
        for name in ("none", precision)
    ]
    full, mixed = (run.metrics["dev"]["accuracy"] for run in runs)
    assert full > 0.9
    assert mixed == pytest.approx(full, abs=0.01)
    assert toys.largest_difference(runs[0].folder, runs[1].folder) > 0


def test_a_new_file_is_read_on_its_own_terms_without_the_training_data(toy_settings, tmp_path):
    rows = [(f"note {i}", text, "x", label) for i, (text, label) in enumerate(toys.demo_rows())]
    header = ("title", "body", "text", "verdict")
    titled = toys.write_csv(tmp_path / "titled.csv", [("Export",), (), header, *rows[:64]])
    plain = toys.write_csv(tmp_path / "plain.csv", [header, *rows[64:94]])
    layout = {"header_row": 3, "text_column": "title,body", "label_column": "verdict"}
    run = spebert_tf.train(
        toy_settings(tmp_path / "run", task=None, train_file=titled, dev_file=plain, **layout)
    )
    assert run.metrics["dev"]["examples"] == 30
    os.remove(titled)
    again = spebert_tf.train(
        ClassifierSettings(output_dir=run.folder, do_eval=True, do_predict=True, test_file=plain)
    )
    assert again.metrics == {"test": run.metrics["dev"]}
    assert json.loads((run.folder / "metrics.json").read_text()) == run.metrics
    out = tmp_path / "out.tsv"
    assert (
        cli(
            [
                "predict",
                f"--model_dir={run.folder}",
                f"--input_file={plain}",
                f"--output_file={out}",
            ]
        )
        == 0
    )
    served, stored = (
        [float(r["p_positive"]) for r in toys.read_tsv(p)]
        for p in (out, run.folder / "predictions.tsv")
    )
    assert served == pytest.approx(stored, abs=1e-5)
    assert len(set(served)) > 10  # It did not read the constant column named text.


def test_a_missing_tree_is_found_before_overwrite_removes_anything(toy_settings, copy, tmp_path):
    (tmp_path / "one.conllu").write_text("1\tHi\t_\tINTJ\t_\t_\t0\troot\t_\t_\n")
    with pytest.raises(SpebertError, match="has no tree"):
        spebert_tf.train(toy_settings(copy, parses=tmp_path / "one.conllu", overwrite=True))
    assert (copy / "model" / "model.json").is_file()


def test_a_start_that_trained_nothing_does_not_hold_its_folder(toy_settings, tmp_path):
    with pytest.raises(SpebertError, match="not a number"):
        spebert_tf.train(toy_settings(tmp_path, learning_rate=1e20, fusion="none"))
    assert (
        spebert_tf.train(toy_settings(tmp_path, max_steps=1, fusion="none")).metrics["dev"][
            "examples"
        ]
        == 60
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {
                "records_dir": toys.ROOT / "tests/fixtures/v1/records",
                "task": None,
                "dev_share": 0.5,
            },
            "decides --dev_share",
        ),
        (
            {
                "kind": spebert_tf.MultitaskSettings,
                "heads": "sentiment",
                "fusion": "wmean",
                "sentiment_train_file": toys.DEMO / "train.tsv",
            },
            "weights untrained",
        ),
    ],
)
def test_a_flag_that_could_do_nothing_is_refused(changes, message, toy_settings, tmp_path):
    with pytest.raises(SpebertError, match=message):
        spebert_tf.train(toy_settings(tmp_path, **changes))


def test_a_whole_table_is_not_taken_for_its_column_names(demo_run):
    with pytest.raises(SpebertError, match="must be a list, not a dict"):
        spebert_tf.load(demo_run.folder).predict({"text": ["Fine"]})


def test_a_last_step_that_diverges_leaves_no_model(toy_settings, tmp_path):
    settings = toy_settings(tmp_path, max_steps=1, warmup_proportion=0, learning_rate=1e30)
    with pytest.raises(SpebertError, match="not numbers"):
        spebert_tf.train(settings)
    assert not (tmp_path / "model").exists()


def test_balanced_class_weights_undo_a_skewed_prior(toy_settings, tmp_path):
    texts, labels = ["it was"] * 40, ["rare"] * 4 + ["usual"] * 36

    def chance(weight):
        own = {"task": None, "fusion": "none", "train_batch_size": 40, "max_steps": 60}
        settings = toy_settings(tmp_path / weight, class_weight=weight, dev_share=0, **own)
        run = spebert_tf.train(settings, texts, labels)
        return spebert_tf.load(run.folder).predict("it was")[0].probabilities["rare"]

    assert (chance("none"), chance("balanced")) == pytest.approx((0.1, 0.5), abs=0.05)


def test_a_finished_run_gains_the_tagger_that_it_lacks(toy_settings, tmp_path):
    before = spebert_tf.train(toy_settings(tmp_path, max_steps=2))
    weights = toys.weights_of(tmp_path)
    after = spebert_tf.train(toy_settings(tmp_path, max_steps=2, tagger_tokens=500))
    assert after.metrics == before.metrics
    assert all(np.array_equal(toys.weights_of(tmp_path)[k], v) for k, v in weights.items())
    assert spebert_tf.load(tmp_path, parser="builtin").predict("Fine.")[0].label
