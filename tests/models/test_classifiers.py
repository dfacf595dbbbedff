"""Sequence classifiers and cross-encoders keep their heads. The answers are the libraries'."""

import dataclasses
import json
import math
import shutil

import pytest
import safetensors.numpy

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.cli.main import run
from spebert_tf.core import files
from spebert_tf.data.lists import table_of
from spebert_tf.inference import loading
from spebert_tf.recipes.timing import Machine
from spebert_tf.recipes.train import continuing
from spebert_tf.recipes.train.plan import plan_training
from tests import families, toys
from tests.families import PAIRS
from tests.server.clients import post, serving

QUERY = "The staff were lovely."


def changed_copy(name, tmp_path, **changes):
    folder = shutil.copytree(families.folder(name), tmp_path / "copy")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


def scores_of(model, pairs=PAIRS):
    return [prediction.score for prediction in model.predict(pairs)]


@pytest.mark.parametrize("name", families.CLASSIFIERS)
def test_a_classifier_answers_texts_and_pairs_as_transformers_does(name):
    model = spebert_tf.load(families.folder(name))
    for example, expected in zip(
        families.EXAMPLES, families.answer(f"classify {name}"), strict=True
    ):
        (prediction,) = model.predict([example])
        found = prediction.probabilities or {"LABEL_0": prediction.score}
        assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["one-logit", "cross-encoder"])
def test_a_cross_encoder_keeps_its_activation_and_reranks(name):
    model, expected = spebert_tf.load(families.folder(name)), families.answer(f"scores {name}")
    assert scores_of(model) == pytest.approx(expected, abs=1e-5)
    with serving(model) as url:
        (rank,) = post(f"{url}/rerank", query=PAIRS[0][0], texts=[PAIRS[0][1]])
    logit = families.answer("scores cross-encoder")[0]
    assert rank["score"] == pytest.approx(1 / (1 + math.exp(-logit)), abs=1e-5)


def test_an_older_cross_encoder_names_its_activation_in_its_configuration(tmp_path):
    stated = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    model = spebert_tf.load(changed_copy("one-logit", tmp_path, **stated))
    assert scores_of(model) == pytest.approx(families.answer("scores cross-encoder"), abs=1e-5)
    with pytest.raises(SpebertError, match="a pair of strings"):
        model.predict(QUERY)


def test_a_head_is_never_lost_without_a_word(tmp_path, caplog):
    folder = changed_copy("bert-labels", tmp_path, problem_type="regression")
    assert spebert_tf.load(folder).heads == ("similarity",)
    assert "it gives 3 numbers" in caplog.text
    shutil.copy(families.folder("bert-labels") / "config.json", folder)
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    for lost in ("classifier.weight", "bert.pooler."):
        kept = {name: value for name, value in weights.items() if not name.startswith(lost)}
        safetensors.numpy.save_file(kept, folder / "model.safetensors")
        with pytest.raises(SpebertError, match="lacks the weights"):
            spebert_tf.load(folder)


@pytest.mark.parametrize("columns", [("text",), ("sentence1", "sentence2")])
def test_the_commands_read_a_files_texts_or_pairs(columns, tmp_path, capsys):
    folder, examples = families.folder("distilbert-labels"), [p[: len(columns)] for p in PAIRS]
    expected = spebert_tf.load(folder).predict(examples)
    rows = [(*example, p.label) for example, p in zip(examples, expected, strict=True)]
    rows[0] = (*examples[0], list(expected[0].probabilities).index(expected[0].label))  # By its id.
    file = toys.write_csv(tmp_path / "rows.csv", [(*columns, "label"), *rows])
    flags = [f"--model_dir={folder}", f"--input_file={file}"]
    assert run(["evaluate", *flags, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1
    assert run(["predict", *flags, f"--output_file={tmp_path / 'out.tsv'}"]) == 0
    found = [float(row["p_mixed"]) for row in toys.read_tsv(tmp_path / "out.tsv")]
    assert found == pytest.approx([p.probabilities["mixed"] for p in expected], abs=1e-5)


@pytest.mark.parametrize("name", ["mean-pooled", "one-logit"])
def test_an_export_answers_as_its_classifier(name, tmp_path):
    spebert_tf.export_model(families.folder(name), tmp_path / "export", format="onnx")
    own, exported = map(spebert_tf.load, (families.folder(name), tmp_path / "export"))
    for examples in (PAIRS, [QUERY]):
        for ours, theirs in zip(own.predict(examples), exported.predict(examples), strict=True):
            assert theirs.probabilities == pytest.approx(ours.probabilities, abs=1e-5)
            assert theirs.score == pytest.approx(ours.score, abs=1e-5)


@pytest.mark.parametrize("name", ["roberta-labels", "modernbert-labels"])
def test_training_starts_from_the_head_of_its_own_task_alone(name):
    texts, labels = zip(*toys.demo_rows()[:24], strict=True)
    settings = spebert_tf.TrainSettings(bert_model=families.folder(name), fine_tune=False)

    def planned(labels):
        tables = {"train": table_of(texts, labels)}
        return plan_training(settings, tables, lambda: Machine(False, "none", 1e10))

    plan = planned([label.upper() for label in labels])
    assert plan.spec.heads[0].labels == ("negative", "positive", "mixed")
    start = loading.pretrained_model(plan.encoder, plan.spec)
    kernel, bias = continuing.kept_head(plan.encoder, plan.spec)
    weights = start.weights | {"heads.train.weight": kernel, "heads.train.bias": bias}
    model = loading.predictor_for(dataclasses.replace(start, weights=weights), "auto")
    expected = spebert_tf.load(families.folder(name)).predict(QUERY)[0].probabilities
    assert model.predict(QUERY)[0].probabilities == pytest.approx(expected, abs=1e-5)
    other = planned([label[0] for label in labels])
    assert (other.spec.pooling, continuing.kept_head(other.encoder, other.spec)) == ("mean", None)


def test_a_run_that_began_before_heads_were_loaded_resumes_without_one(tmp_path):
    settings = spebert_tf.TrainSettings(
        bert_model=families.folder("roberta-labels"), output_dir=tmp_path
    )
    tables = {"train": table_of(*zip(*toys.demo_rows()[:24], strict=True))}

    def planned():
        return plan_training(settings, tables, lambda: Machine(False, "none", 1e10))

    config = planned().config
    del config.recipe["began_in_format"]
    files.write_json(tmp_path / "config.json", dataclasses.asdict(config) | {"format_version": 2})
    (tmp_path / "checkpoints" / "fold-1" / "step-000000001").mkdir(parents=True)
    spec = planned().spec
    assert (spec.pooling, spec.heads[0].labels) == ("mean", ("negative", "positive"))


def test_a_classifier_is_calibrated_on_labels_given_by_their_ids(tmp_path):
    folder, texts = families.folder("distilbert-labels"), [t for t, _ in toys.demo_rows()[:90]]
    ids = [0] * 72 + [1, 2] * 9
    spebert_tf.calibrate(folder, tmp_path / "copy", texts, ids[::-1])
    spebert_tf.calibrate(folder, tmp_path / "copy", texts, ids, overwrite=True)
    predictions = spebert_tf.load(tmp_path / "copy").predict(texts, min_precision=0.5)
    assert sum(p.probabilities["negative"] for p in predictions) == pytest.approx(72, abs=6)
    assert [p.confidence for p in predictions] == [
        max(p.probabilities.values()) for p in predictions
    ]


def test_search_reranks_the_nearest_rows(toy_encoder, tmp_path, capsys):
    corpus = [text for text, _ in toys.demo_rows()[:20]]
    file = toys.write_csv(tmp_path / "corpus.csv", [("text",), *((text,) for text in corpus)])
    reranker, out = families.folder("cross-encoder"), tmp_path / "out.tsv"
    flags = [
        "search",
        f"--model_dir={toy_encoder}",
        f"--corpus_file={file}",
        f"--output_file={out}",
    ]
    assert run([*flags, "--top_k=8", QUERY]) == 0
    nearest = [row["text"] for row in toys.read_tsv(out)]
    scores = scores_of(spebert_tf.load(reranker), [(QUERY, text) for text in nearest])
    best = sorted(zip(scores, nearest, strict=True), reverse=True)[:5]
    assert run([*flags, f"--rerank_model={reranker}", "--rerank_candidates=8", QUERY]) == 0
    found = [(float(row["score"]), row["text"]) for row in toys.read_tsv(out)]
    assert found == [(pytest.approx(score, abs=1e-5), text) for score, text in best]
    assert run([*flags, f"--rerank_model={families.folder('bert-labels')}", QUERY]) == 2
    assert "--positive_label" in capsys.readouterr().err
