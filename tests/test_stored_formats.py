"""What users stored with any release opens, whole, in this one."""

import dataclasses
import json
import logging
import shutil
from pathlib import Path

import pytest

import spebert_tf
from spebert_tf.cli.main import run
from spebert_tf.parts.cache import ParseCache
from spebert_tf.records.reader import Records
from spebert_tf.runs.config import Config
from spebert_tf.runs.identity import default_folder
from spebert_tf.settings.commands import COMMAND_SETTINGS
from tests import toys
from tests.fixtures.write import observed, settings_of


@pytest.fixture(
    params=sorted(Path(__file__).with_name("fixtures").glob("v*")), ids=lambda p: p.name
)
def expected(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return json.loads(Path("expected.json").read_text())


def test_models_predict_and_checkpoints_resume_on_stored_records(expected, caplog):
    caplog.set_level(logging.INFO, "spebert_tf")
    found = observed()
    assert "train: resuming at step 2" in caplog.text
    assert "fold-2: resuming at step" in caplog.text
    assert found == {name: pytest.approx(values, abs=2e-3) for name, values in expected.items()}


def test_a_finished_run_is_read_back(expected):
    assert spebert_tf.train(settings_of("classifier")).metrics["dev"]["examples"] == 4
    assert run(["compare", "classifier"]) == 0


@pytest.mark.parametrize(
    ("command", "ending"),
    [("classifier", "1e7833ac"), ("similarity", "9d46bb2f"), ("multitask", "f32f8fb0")],
)
def test_a_command_finds_the_folder_that_the_first_release_gave_it(command, ending):
    def name(**changes):
        unresolved = {"adam_bias_correction": True, "keep": "last"} | changes
        settings = dataclasses.asdict(COMMAND_SETTINGS[command](**unresolved))
        return default_folder(Config(command, "own", settings, {}, None, None, {})).name

    assert name().endswith(ending)
    assert not name(adam_bias_correction=False).endswith(ending)


def test_the_parse_cache_gives_its_trees(expected, monkeypatch):
    monkeypatch.setenv("SPEBERT_HOME", ".")
    parser = Records(Path("records")).recipe.parser
    starts = [text[:end] for text, _ in toys.demo_rows()[:12] for end in range(1, len(text) + 1)]
    trees = ParseCache(parser).get(starts)  # Only the start of a text that is cut gets parsed.
    assert len(trees) == 12
    assert all(tree[-1].end == len(text) for text, tree in trees.items())
