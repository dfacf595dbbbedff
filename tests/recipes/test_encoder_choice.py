"""`train` lets the rows choose among encoders. Toys stand in the table, but for the last tests."""

import json
import logging
import types

import numpy as np
import pytest
import safetensors.numpy

import spebert_tf
from spebert_tf.cli.main import run
from spebert_tf.core.arrays import unit
from spebert_tf.data.questions.label import Label
from spebert_tf.learning import folds
from spebert_tf.learning.contest import choose_encoder, presumed
from spebert_tf.learning.heads import Learner
from spebert_tf.models.hub import download
from spebert_tf.models.hub.encoders import EncoderFiles
from spebert_tf.models.hub.presets import PRESETS, Preset
from spebert_tf.recipes.train import candidates, encoders
from tests import toys
from tests.ask.projects import write_project
from tests.rivals import install, rows_of


@pytest.fixture
def table(monkeypatch, tmp_path):
    install(monkeypatch, tmp_path)


@pytest.fixture
def train(table, tmp_path, caplog):
    def trained(rows, name="run", **flags):
        caplog.set_level(logging.INFO, "spebert_tf")
        file = toys.write_csv(tmp_path / f"{name}.csv", [("text", "label"), *rows])
        own = {"train_file": file, "output_dir": tmp_path / name, "language": "en"}
        return spebert_tf.train(spebert_tf.TrainSettings(**own | flags))

    return trained


def recipe_of(done):
    return json.loads((done.folder / "config.json").read_text())["recipe"]


def test_the_rows_choose_the_encoder_and_the_log_and_the_report_say_why(train, caplog):
    done = train(rows_of(150), fine_tune=False)
    scores, losses = (recipe_of(done)["standings"][key] for key in ("scores", "losses"))
    assert recipe_of(done)["bert_model"] == "keen"
    assert scores["keen"] > 0.8 > 0.65 > scores["deaf"]
    for said in (caplog.text, (done.folder / "report.html").read_text()):
        assert f"{scores['keen']:.3f}, against {scores['deaf']:.3f} for deaf" in said
        assert f"is {losses['keen']:.3f}, against {losses['deaf']:.3f} for deaf" in said
        assert "takes 2.0 times the arithmetic" in said
    # The contest's vectors were used again, and gave what the encoder's own name gives.
    named = train(rows_of(150), "named", fine_tune=False, bert_model="keen")
    assert toys.largest_difference(done.folder, named.folder) < 1e-2
    assert recipe_of(named)["standings"] is None
    model = spebert_tf.load(done.folder)
    assert (model.vocabulary.prompt, model.spec.encoder.num_hidden_layers) == ("a: ", 2)


def test_of_two_that_tie_the_faster_wins():
    random, gold = np.random.default_rng(0), np.arange(200) % 2
    good, noise = gold[:, None] + random.normal(size=(200, 4)), random.normal(size=(200, 4))
    learner, fold_of = Learner(Label(("a", "b"))), folds.deal(np.arange(200), gold, 3, 0)

    def winner(**features):
        return choose_encoder(learner, features, learner.targets(gold), fold_of).winner

    assert winner(fast=good, slow=good) == winner(fast=good, slow=noise) == "fast"
    assert winner(fast=noise, slow=good) == "slow"


@pytest.mark.parametrize(("slow", "is_tie"), [(0.29, True), (0.4, False)])
def test_a_winner_whose_loss_is_not_the_lowest_is_said_to_tie(slow, is_tie):
    scores, losses = {"fast": 0.8, "slow": 0.9}, {"fast": 0.3, "slow": slow}
    words = encoders.Standings("fast", "accuracy", 150, scores, losses, False).in_words()
    assert ("a tie, which goes to the faster" in words) == is_tie


def test_few_rows_choose_nothing_and_if_they_are_easy_are_not_fine_tuned(train, caplog):
    done = train(rows_of(90, noise=0))
    assert list(recipe_of(done)["standings"]["scores"]) == ["keen"]
    assert not recipe_of(done)["fine_tune"]
    assert "so few rows cannot choose" in caplog.text and "stays frozen" in caplog.text


def test_a_projects_report_names_no_flag_for_its_encoder(train, tmp_path):
    def section(done):
        page = (done.folder / "report.html").read_text()
        return page.partition("<h2>The encoder<")[2].partition("</p>")[0]

    rows = rows_of(90, noise=0)
    decisions = [(text, (1 + (label == "no"),), "chosen") for text, label in rows]
    write_project(
        tmp_path / "a.csv", {"yes": "", "no": ""}, decisions, is_pair=False, bert_model=None
    )
    on_page = section(train(rows, "page", train_file=tmp_path / "a.labels"))
    assert "stays frozen" in on_page and "arithmetic of deaf" in on_page and "--" not in on_page
    assert "--bert_model=deaf" in section(train(rows))


def test_fine_tuning_leaves_the_lower_layers_as_they_are(train):
    flags = {"max_steps": 20, "learning_rate": 0.01, "num_folds": 1, "mixed_precision": "none"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(candidates, "best", lambda tried, *_, **__: tried[-1])
        tuned = toys.weights_of(train(rows_of(30, noise=0), **flags).folder)
    first = safetensors.numpy.load_file(EncoderFiles.named("keen").weights())
    moved = {name for name in first.keys() & tuned.keys() if (first[name] != tuned[name]).any()}
    assert moved and all(name.startswith("encoder.layer.1.") for name in moved)


def test_the_rows_that_score_a_larger_file_have_no_say(train, monkeypatch):
    judged, standings = [], encoders._standings

    def watched(rows, *others, **named):
        judged.extend(example.id for example in rows.data.splits["train"].examples)
        return standings(rows, *others, **named)

    monkeypatch.setattr(encoders, "_standings", watched)
    done = train(rows_of(500), fine_tune=False, dev_share=0.2)
    scored = {int(row["id"]) for row in toys.read_tsv(done.folder / "eval" / "dev.tsv")}
    assert len(judged) >= 300 and len(scored) > 90 and scored.isdisjoint(judged)


def test_an_encoder_out_of_reach_is_left_out_and_a_stored_run_keeps_its_own(
    train, caplog, monkeypatch
):
    def refuse(hub_name):
        raise download._FetchError(f"Cannot fetch {hub_name}.")

    monkeypatch.setattr(download, "_fetch_description", refuse)
    keen = download.hub_folder("toy/keen")
    away = keen.rename(keen.with_name("away"))
    for count in (30, 150):
        done = train(rows_of(count), f"{count}", fine_tune=False)
        assert recipe_of(done)["bert_model"] == "deaf"
        assert "keen could not be fetched" in (done.folder / "report.html").read_text()
    assert caplog.text.count("Going on without toy/keen") == 2
    away.rename(keen)
    assert recipe_of(train(rows_of(150), "150", fine_tune=False))["bert_model"] == "deaf"
    for folder in list(keen.parent.glob("toy--*")):
        folder.rename(folder.with_name(f"away-{folder.name}"))
    with pytest.raises(spebert_tf.SpebertError, match="Cannot fetch toy/"):
        train(rows_of(150), "none", fine_tune=False)


def test_a_damaged_download_is_left_out_too(train, caplog):
    EncoderFiles.named("keen").weights().write_text("<html>A proxy blocked this.</html>")
    assert recipe_of(train(rows_of(150), fine_tune=False))["bert_model"] == "deaf"
    assert "Going on without toy/keen" in caplog.text and "delete it" in caplog.text


def test_download_fetches_every_candidate(table, capsys, monkeypatch):
    monkeypatch.setitem(PRESETS, "minilm", Preset("toy/deaf"))
    assert run(["download", "--parser=none"]) == 0
    said = capsys.readouterr().out
    assert "encoder deaf: " in said and "encoder keen: " in said


def test_download_goes_on_past_an_encoder_out_of_reach_and_then_fails(table, capsys, tmp_path):
    missing = tmp_path / "missing"
    assert run(["download", "--parser=none", f"--bert_model={missing},keen"]) == 2
    said = capsys.readouterr()
    assert "encoder keen: " in said.out and str(missing) in said.err


def test_an_estimator_chooses_too(table):
    texts, labels = zip(*rows_of(150), strict=True)
    model = spebert_tf.TextClassifier(fine_tune=False, settings={"language": "en"})
    assert recipe_of(model.fit(list(texts), list(labels)).run_)["bert_model"] == "keen"


@pytest.mark.parametrize(("half", "blend"), [(0.49, 0.5), (0.51, 0.0)])
def test_no_model_is_chosen_whose_loss_is_above_the_frozen_encoders(half, blend):
    wobble, spec = np.tile([-0.4, 0.4], 10), types.SimpleNamespace(pair_encoding="joint")
    tried = [
        candidates.Candidate(spec, own, [], [], True, types.SimpleNamespace(losses=losses))
        for own, losses in ((0.0, np.full(20, 0.5)), (0.5, half + wobble), (1.0, 0.6 + wobble))
    ]
    chosen = candidates.best(tried, None, can_average=True)
    assert (chosen.blend, chosen.averaged) == (blend, False)


def test_a_run_keeps_its_prompt_under_berts_own_flags(train):
    model = train(rows_of(30), fine_tune=False).folder / "model"
    flags = {"init_checkpoint": model / "model.safetensors", "vocab_file": model / "vocab.txt"}
    again = train(rows_of(30, seed=1), "again", fine_tune=False, **flags)
    assert spebert_tf.load(again.folder).vocabulary.prompt == "a: "


def test_every_export_applies_the_prompt(train, tmp_path):
    import tensorflow as tf
    import tensorflow_text  # noqa: F401

    done, texts = train(rows_of(30), fine_tune=False), ["the staff", "and so on"]
    expected = unit(spebert_tf.load("keen").encode(texts))
    for form in ("onnx", "huggingface", "savedmodel"):
        flags = [f"--model_dir={done.folder}", f"--export_dir={tmp_path / form}"]
        assert run(["export", *flags, f"--format={form}"]) == 0
    for folder in (done.folder, tmp_path / "onnx", tmp_path / "huggingface"):
        np.testing.assert_allclose(unit(spebert_tf.load(folder).encode(texts)), expected, atol=1e-4)
    for form in ("onnx", "savedmodel"):  # Whoever gives them ids must add it.
        assert 'the prompt `"a: "`' in (tmp_path / form / "README.md").read_text()
    described = json.loads((tmp_path / "savedmodel/assets.extra/spebert.json").read_text())
    assert described["prompt"] == "a: "
    served = tf.saved_model.load(str(tmp_path / "savedmodel")).signatures["serving_default"]
    chances = [list(p.probabilities.values()) for p in spebert_tf.load(done.folder).predict(texts)]
    np.testing.assert_allclose(served(tf.constant(texts))["probabilities"], chances, atol=1e-4)


def test_an_inner_layer_of_e5_is_that_of_transformers_with_the_prompt(tmp_path):
    source, text = EncoderFiles.named("e5"), "The staff were lovely."
    for path in (source.weights(), *source.folder.glob("tokenizer*.json")):
        (tmp_path / path.name).symlink_to(path.resolve())
    config = json.loads((source.folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 10}))
    job = {"folder": str(tmp_path), "examples": [[f"query: {text}"]]}
    expected = unit(np.mean(toys.ask_peer([("states_of", job)])[0], axis=1))
    np.testing.assert_allclose(unit(spebert_tf.load("e5-10").encode([text])), expected, atol=1e-4)


def test_with_no_rows_to_go_by_many_labels_get_the_fastest():
    assert presumed(["fast", "slow"], 2) == presumed(["fast", "slow"], 0) == ["slow", "fast"]
    assert presumed(["fast", "slow"], 20) == ["fast", "slow"]
