"""What users stored with any release opens, whole, in this one."""

import dataclasses
import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import spebert_tf
from spebert_tf.cli.main import run
from spebert_tf.core.settings.commands import COMMAND_SETTINGS
from spebert_tf.engine.records.reader import Records
from spebert_tf.models.stored.spec import ModelSpec
from spebert_tf.runs.config import Config
from spebert_tf.runs.identity import default_folder
from spebert_tf.text.parts.cache import ParseCache
from tests import toys
from tests.fixtures.write import observed, settings_of

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture(
    params=sorted(path.parent for path in FIXTURES.glob("v*/expected.json")), ids=lambda p: p.name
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


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("pickles/*")), ids=lambda p: p.stem)
def test_a_pickle_of_an_earlier_release_opens_in_a_new_process(path):
    script = """
import pickle, sys, numpy
stored = pickle.load(open(sys.argv[1], "rb"))
found = stored["estimator"].predict_proba(["The room was warm.", "It never worked"])
numpy.testing.assert_allclose(found, stored["probabilities"], atol=1e-4)
assert stored["predictions"][0].label in stored["estimator"].classes_
assert {settings.seed for settings in stored["settings"]} == {7}
"""
    subprocess.run([sys.executable, "-c", script, path], check=True, timeout=120)


@pytest.mark.parametrize(
    ("name", "fingerprint"),
    [
        ("frozen", "d459ee363fbeed3ad6e66960daafa8a21114e7059bc13f7e3785eb27cb0002e1"),
        ("calibrated", "a8acbbb8e97ad7673a59222c02d478709eba14ae6e79f54f91733610d69ca5f3"),
        ("student", "809eb23cd5ac2fa1ccc47823b4ad1b3471779670d697dda5ee37db1e20ac06d9"),
        ("encoder", "eab0de714605cbe6c5b233a8b7538f7bbda11faf715f990ab565daa52f44512e"),
        ("numbers", "e459f3b58a92fa72cb82dca87ff539a753aaf7530ddfa18e6c77553b9a37f335"),
        ("long", "7a6b8b9ee67ecb039d52f78d5b8992a5233d76c07287d08fcc5af74d13cd364c"),
        ("../v2/numbers", "a769660b58e738f30296905a63c8d97f6dee2f95d4b673543937430164de8f92"),
    ],
)
def test_a_model_keeps_the_fingerprint_that_pickles_and_caches_of_release_0_3_hold(
    name, fingerprint
):
    assert spebert_tf.load(FIXTURES / "v3" / name, parser="builtin").fingerprint == fingerprint


def test_a_new_field_changes_a_fingerprint_only_where_it_is_used():
    spec = ModelSpec.read(FIXTURES / "v3" / "numbers")
    later = dataclasses.make_dataclass("Later", [("new", int, 0)], bases=(ModelSpec,), frozen=True)
    assert (
        later(**vars(spec)).identity() == spec.identity() != later(**vars(spec), new=1).identity()
    )
