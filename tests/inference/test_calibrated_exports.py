"""An ONNX export's own graphs give what `predict` gives, and one folder has one writer."""

import dataclasses
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.inference import calibrating
from spebert_tf.inference.export import onnx_folder
from spebert_tf.models.onnx import runtime
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.calibration import Calibration, Recalibration
from tests import toys
from tests.inference.models import CLASSIFIER, EVERY_HEAD, random_model, run_readme

TEXTS = [text for text, _ in toys.demo_rows()[:40]]
LABELS = ["good"] * 36 + ["bad", "fair"] * 2
README_TEXTS = ("The staff were lovely.", "Everyone was kind.")
OLD_EXPORT = Path(toys.ROOT, "tests/fixtures/v3/calibrated")


def predicted(folder, head):
    texts = [README_TEXTS if head.is_pair else README_TEXTS[0]]
    return Outputs.joined(spebert_tf.load(folder).infer(texts, head=head.name))


@pytest.mark.parametrize("head", [EVERY_HEAD[i] for i in (0, 1, 3)], ids=lambda head: head.kind)
def test_calibrating_before_the_export(head, toy_encoder, tmp_path):
    fit = Recalibration(0.6, [0.5, -1.0, 2.0][: len(head.labels)])
    head = dataclasses.replace(head, calibration=Calibration("sample", recalibration=fit))
    onnx_folder.export(random_model(toy_encoder, (head,), pair_encoding="separate"), tmp_path / "x")
    rows = predicted(tmp_path / "x", head)
    np.testing.assert_allclose(json.loads(run_readme(tmp_path / "x")), rows.values[0], atol=1e-5)
    assert np.abs(rows.values - rows.raw).max() > 0.01


def test_calibrating_an_export_twice_without_the_onnx_package(toy_encoder, tmp_path, monkeypatch):
    many = dataclasses.replace(CLASSIFIER, labels=("bad", "fair", "good", *"cdefghijklmnopqrs"))
    onnx_folder.export(random_model(toy_encoder, (many,)), tmp_path / "0")
    monkeypatch.setitem(sys.modules, "onnx", None)
    before = predicted(tmp_path / "0", many)
    for step, labels in enumerate([LABELS, ["bad"] * 40], 1):
        folder = tmp_path / str(step)
        spebert_tf.calibrate(tmp_path / str(step - 1), folder, TEXTS, labels)
        rows = predicted(folder, many)
        np.testing.assert_allclose(json.loads(run_readme(folder)), rows.values[0], atol=1e-5)
        np.testing.assert_array_equal(rows.raw, before.raw)
        assert many.labels[rows.predicted[0]] == labels[0]


def test_an_earlier_releases_export_gains_the_step_or_is_refused(tmp_path, monkeypatch):
    old = shutil.copytree(OLD_EXPORT, tmp_path / "old")
    model = spebert_tf.load(old)
    texts = [f"{i} zq {text}" for i, text in enumerate(TEXTS)]
    labels = [model.labels()[0]] * 40
    spebert_tf.calibrate(old, tmp_path / "new", texts, labels)
    rows = Outputs.joined(spebert_tf.load(tmp_path / "new").infer(texts))
    graph = runtime.open_session(tmp_path / "new" / runtime.head_file(model.heads[0]), 1)
    np.testing.assert_allclose(
        graph.run(None, {"vectors": rows.vectors})[0], rows.values, atol=1e-5
    )
    assert np.abs(rows.values - rows.raw).max() > 0.01
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(SpebertError, match="Export the run again"):
        spebert_tf.calibrate(old, tmp_path / "small", texts, labels)
    assert not (tmp_path / "small").exists()


@pytest.mark.parametrize("second", ["calibrate", "onnx", "huggingface"])
def test_a_folder_that_is_being_written_is_refused(toy_encoder, tmp_path, second):
    model, out = tmp_path / "model", tmp_path / "out"
    random_model(toy_encoder).save(model)
    with calibrating.claimed(model, out, overwrite=False) as (_, scratch):
        scratch.mkdir()
        with pytest.raises(SpebertError, match="Another command is writing"):
            if second == "calibrate":
                spebert_tf.calibrate(model, out, TEXTS, LABELS)
            else:
                spebert_tf.export_model(model, out, format=second)
