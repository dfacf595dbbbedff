"""A run is found again whatever today's defaults are."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

import spebert_tf
from spebert_tf import ClassifierSettings, SimilaritySettings, SpebertError
from spebert_tf.cli import flags
from spebert_tf.core.settings import groups, released
from spebert_tf.core.settings.commands import COMMAND_SETTINGS
from spebert_tf.models.hub import presets
from spebert_tf.papers.api import make_plan
from spebert_tf.runs.config import read_config
from tests import toys
from tests.engine.test_resume import interrupt_at
from tests.fixtures.write import settings_of

RELEASED = Path(__file__).parents[1] / "fixtures" / "v1"


def change_default(monkeypatch, name, value):
    monkeypatch.setitem(ClassifierSettings.__init__.__kwdefaults__, name, value)
    monkeypatch.setattr(ClassifierSettings.__dataclass_fields__[name], "default", value)


def as_format_1(folder):
    stored = json.loads((folder / "config.json").read_text())
    for later in ("given", "optimizer", "labels", "encoder_commit", "recipe"):
        del stored[later]
    (folder / "config.json").write_text(json.dumps(stored | {"format_version": 1}))


@pytest.mark.parametrize("stored_as", [as_format_1, lambda folder: None], ids=["v1", "v2"])
def test_a_run_resumes_in_its_default_folder_after_defaults_change(
    stored_as, toy_settings, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    whole = spebert_tf.train(toy_settings("whole", fusion="none"))
    interrupt_at(5, monkeypatch, toy_settings(None, fusion="none"))
    (folder,) = Path("runs").iterdir()
    stored_as(folder)
    change_default(monkeypatch, "num_train_epochs", 1.0)
    change_default(monkeypatch, "head_dropout", 0.5)
    monkeypatch.setattr(groups.OptimizerSettings.__new__, "__defaults__", (0.5, 0.5, 0.5, 1, 9, 1))
    assert spebert_tf.train(toy_settings(None, fusion="none")).folder == folder
    assert toys.largest_difference(folder, whole.folder) == 0
    asked = toy_settings(None, fusion="none", num_train_epochs=1.0)
    assert make_plan(asked).folder != folder  # A given value is never replaced.


def test_every_setting_has_a_value_that_released_runs_assumed():
    for command in ("classifier", "similarity", "multitask"):
        known = {*released.first_defaults(command, {}), *released.ASSUMED, *released.DERIVED}
        assert set(COMMAND_SETTINGS[command].decisive()) <= known


def test_a_released_run_says_which_flags_it_was_given():
    config = read_config(RELEASED / "classifier")
    assert set(config.given) == {
        "bert_model",
        "learning_rate",
        "max_seq_length",
        "train_batch_size",
    }
    assert config.optimizer["weight_decay"] == 0.01


def test_a_flag_given_with_its_default_value_counts_as_given(tmp_path, monkeypatch):
    parsed, _ = flags.parse(ClassifierSettings, ["--seed=42"])
    assert dataclasses.replace(parsed, max_steps=3).asked() == {"seed", "max_steps"}
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "stored"))
    with pytest.raises(SpebertError, match="--train_batch_size: 4 there, 32 now"):
        spebert_tf.train(
            ClassifierSettings(output_dir="classifier", do_eval=True, train_batch_size=32)
        )
    own = {"bert_model": "encoder", "records_dir": "records"}
    assert make_plan(ClassifierSettings(**own, max_seq_length=16)).spec.max_seq_length == 16
    shutil.copytree(toys.write_encoder(tmp_path / "long", words=20), "long")
    with pytest.raises(SpebertError, match="written with --max_seq_length=16"):
        make_plan(ClassifierSettings(records_dir="records", bert_model="long", max_seq_length=128))
    assert make_plan(settings_of("new", early_stopping_patience=1)).settings.keep == "best"


def test_the_papers_encoders_get_the_papers_optimiser(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = {"train_file": toys.write_pairs("p.csv"), "bert_model": "tiny", "fusion": "none"}

    def corrected(**changes):
        return make_plan(SimilaritySettings(**own, **changes)).config.optimizer["bias_correction"]

    assert corrected()
    assert {n for n, p in presets.PRESETS.items() if p.in_paper} == {"base", "large", "chinese"}
    monkeypatch.setitem(presets.PRESETS, "tiny", presets.PRESETS["tiny"]._replace(in_paper=True))
    assert not corrected()
    assert corrected(adam_bias_correction=True)


def test_a_released_run_keeps_numbers_in_their_order_as_text(toy_settings, tmp_path, monkeypatch):
    rows = [(text, (2, 10)[label == "positive"]) for text, label in toys.demo_rows()[:40]]
    own = {
        "task": None,
        "train_file": toys.write_csv(tmp_path / "n.csv", [("text", "label"), *rows]),
    }
    settings = toy_settings(tmp_path / "old", fusion="none", **own)
    interrupt_at(1, monkeypatch, settings)
    assert read_config(tmp_path / "old").labels == {"classifier": ["2", "10"]}
    as_format_1(tmp_path / "old")
    assert list(spebert_tf.train(settings).metrics["dev"]["per_class"]) == ["10", "2"]
