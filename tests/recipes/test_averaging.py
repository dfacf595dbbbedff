"""On a few rows, the model is the mean of the folds' encoders and the final one."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest

import spebert_tf
from spebert_tf.recipes.train.fine_tuner import FineTuner
from spebert_tf.runs.config import read_config
from tests import toys
from tests.engine.test_resume import interrupt_at

STEPS = 3


@pytest.fixture(scope="module")
def settings(quick, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    rows = toys.write_csv(folder / "few.csv", [("text", "label"), *toys.demo_rows()[:18]])
    return quick(folder / "run", train_file=rows, max_steps=STEPS, learning_rate=1e-3)


@pytest.fixture(scope="module")
def encoders(settings):
    """Trains, and gives what each fine-tuning made."""
    made, tune = [], FineTuner.tune

    def watched(tuner, *arguments):
        tuned = tune(tuner, *arguments)
        made.append(tuned.weights)
        return tuned

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FineTuner, "tune", watched)
        spebert_tf.train(settings)
    return made


def distance_to_mean(folder, encoders):
    saved = toys.weights_of(folder)
    return max(
        np.abs(saved[name] - np.mean([each[name] for each in encoders], axis=0)).max()
        for name in encoders[0]
    )


def test_the_saved_encoder_is_the_mean_of_four(settings, encoders):
    folder = Path(settings.output_dir)
    assert read_config(folder).training["model"] == "mean of the fine-tuned encoders"
    assert len(encoders) == 4
    assert distance_to_mean(folder, encoders) < 1e-6 < distance_to_mean(folder, encoders[-1:])
    assert not (folder / "checkpoints").exists()


def test_it_resumes_with_whichever_encoders_the_folds_kept(
    settings, encoders, tmp_path, monkeypatch
):
    whole, older = (dataclasses.replace(settings, output_dir=tmp_path / name) for name in "ab")
    interrupt_at(2 * STEPS + 1, monkeypatch, whole)
    shutil.copytree(whole.output_dir, older.output_dir)
    spebert_tf.train(whole)
    assert toys.largest_difference(whole.output_dir, settings.output_dir) == 0

    (tmp_path / "b" / "checkpoints" / "fold-1" / "encoder.safetensors").unlink()
    spebert_tf.train(older)
    assert distance_to_mean(older.output_dir, encoders[1:]) < 1e-6
