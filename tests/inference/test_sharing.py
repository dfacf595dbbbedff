"""One Predictor among threads and processes."""

import concurrent.futures
import json
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.inference.export import onnx_folder as folder
from spebert_tf.inference.export.api import export_model
from tests import toys
from tests.inference.models import TEXTS, random_model


@pytest.fixture(scope="module")
def export(demo_run, tmp_path_factory):
    place = tmp_path_factory.mktemp("shared") / "export"
    export_model(demo_run.folder, place, format="onnx", quantize="int8")
    return place


def python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def positive(predictions):
    return [p.probabilities["positive"] for p in predictions]


@pytest.mark.parametrize("kind", ["run", "export"])
def test_threads_get_the_single_threaded_answers(kind, demo_run, export):
    jobs = [TEXTS[start:][:: 1 + start % 3] for start in range(16)]
    with spebert_tf.load(export if kind == "export" else demo_run.folder) as model:
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            shared = list(pool.map(model.predict, jobs))
        for job, predictions in zip(jobs, shared, strict=True):
            np.testing.assert_allclose(
                positive(predictions), positive(model.predict(job)), atol=1e-5
            )


def test_an_export_is_pickled_and_forked_with_no_tensorflow(export, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    model = spebert_tf.load(export)
    script = """
import os, pickle, sys
for name in ("tensorflow", "scipy", "sklearn", "pyarrow", "safetensors", "jinja2", "pooch", "onnx"):
    sys.modules[name] = None
model, texts = pickle.load(sys.stdin.buffer)
model.predict(texts), model.predict("one")
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
model.predict("one")
print([p.probabilities["positive"] for p in model.predict(texts)])
from spebert_tf.cli.main import run
assert run(["embed", "--model_dir", sys.argv[1], "--output_file=out.npy", "a"]) == 0
assert run(["predict", "--model_dir", sys.argv[1], "a"]) == 0
assert run(["predict", "--model_dir=minilm", "a"]) == 2
"""
    printed = python(script, export, input=pickle.dumps((model, TEXTS)), cwd=tmp_path)
    answers = json.loads(printed.splitlines()[0])
    np.testing.assert_allclose(answers, positive(model.predict(TEXTS)), atol=1e-6)


def test_a_pickle_refuses_a_folder_that_has_changed(demo_run, toy_encoder, export, tmp_path):
    with spebert_tf.load(demo_run.folder) as model, pickle.loads(pickle.dumps(model)) as twin:
        assert twin is not model and twin.predict(TEXTS[3:6]) == model.predict(TEXTS[3:6])
    copy = shutil.copytree(export, tmp_path / "copy")
    pickled = pickle.dumps(spebert_tf.load(copy))
    folder.export(random_model(toy_encoder), copy, overwrite=True)
    with pytest.raises(SpebertError, match="has changed since"):
        pickle.loads(pickled)


@pytest.mark.parametrize(
    ("name", "fingerprint"),
    [
        ("classifier", "d8140419f21f35983e3965b267a5e0b430720334538e7152ab1bf505c0f62513"),
        ("numbers", "18fb7bbcfb2608da7456838ed5af3e8e391789b214806194ee471fa0c157b9ad"),
        ("encoder", "314b8393916b715a11bae3628ea55c2d038b3e485c49b90b17776492b4186847"),
        ("onnx", "dee6c7e6f3618a3464bcaf87ef66e0d1c120aabdf4a4a575f19b8db73deda635"),
    ],
)
def test_a_pickle_of_release_0_2_opens_unless_its_folder_has_changed(name, fingerprint):
    """The fingerprints are those that the release gives."""

    def unpickled(stated):
        arguments = str(toys.ROOT / "tests/fixtures/v2" / name), "builtin", None, None, stated
        call = pickle.dumps(arguments, protocol=0).removesuffix(b".") + b"R."
        return pickle.loads(b"cspebert_tf.inference.loading\n_reload\n" + call)

    assert unpickled(fingerprint).encode("good").any()
    with pytest.raises(SpebertError, match="has changed since"):
        unpickled(fingerprint[::-1])


def test_a_fork_after_tensorflow_has_started_is_refused(demo_run):
    script = """
import os, sys, spebert_tf
from spebert_tf.inference.loading import open_model, predictor_for
model = predictor_for(open_model(sys.argv[1]), "builtin", on_tensorflow=True)
if os.fork() == 0:
    for call in (model.predict, spebert_tf.load):
        try:
            call(sys.argv[1])
        except spebert_tf.SpebertError as error:
            print(error, flush=True)
    os._exit(0)
os.wait()
print(len(model.predict("The parent goes on.")))
"""
    *errors, last = python(script, demo_run.folder).splitlines()
    assert last == "1" and ['get_context("spawn")' in error for error in errors] == [True] * 2


def test_the_dask_example_of_the_docs(export, tmp_path):
    import pandas

    page = (toys.ROOT / "docs" / "guides" / "predict.md").read_text()
    (tmp_path / "example.py").write_text(
        re.search(r"```python\n(import dask.*?)```", page, re.S)[1]
    )
    shutil.copytree(export, tmp_path / "exports" / "reviews")
    (tmp_path / "reviews").mkdir()
    for part in range(3):
        pandas.DataFrame({"text": TEXTS[part::3]}).to_parquet(tmp_path / f"reviews/{part}.parquet")
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True, timeout=120)
    table = pandas.read_parquet(tmp_path / "predicted")
    assert sorted(table["text"]) == sorted(TEXTS)
    expected = [p.label or "" for p in spebert_tf.load(export).predict(table["text"])]
    assert list(table["label"].fillna("")) == expected  # A blank text has no label.
