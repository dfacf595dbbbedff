"""`train` on several devices and workers, beside the same run on one device."""

import dataclasses

import pytest
from numpy.testing import assert_allclose

import spebert_tf
from tests import toys
from tests.engine.test_distributed import logical_devices, run_workers

TEXTS = [text for text, _ in toys.demo_rows("dev")[:20]]


@pytest.fixture(scope="module")
def single(quick, tmp_path_factory):
    """Two folds and a final fit, without dropout."""
    folder = tmp_path_factory.mktemp("single")
    encoder = toys.write_encoder(
        folder / "encoder", hidden_dropout_prob=0, attention_probs_dropout_prob=0
    )
    rows = toys.write_csv(folder / "rows.csv", [("text", "label"), *toys.demo_rows()[:65]])
    settings = quick(
        folder / "run", bert_model=encoder, train_file=rows, head_dropout=0, num_folds=2,
        num_train_epochs=1, learning_rate=1e-3,
    )  # fmt: skip
    spebert_tf.train(settings)
    return settings


def probabilities(folder):
    return [list(p.probabilities.values()) for p in spebert_tf.load(folder).predict(TEXTS)]


def test_logical_devices_give_one_devices_model(single, tmp_path):
    arguments = toys.as_arguments(dataclasses.replace(single, output_dir=tmp_path))
    done = toys.spebert(*arguments, prelude=logical_devices(2))
    assert (done.returncode, "2 replicas" in done.stderr) == (0, True), done.stderr
    assert_allclose(probabilities(tmp_path), probabilities(single.output_dir), atol=1e-3)


@pytest.mark.skipif(not toys.can_unshare("-rn"), reason="needs a network namespace")
def test_two_workers_give_one_devices_model(single, tmp_path):
    settings = dataclasses.replace(
        single, output_dir=tmp_path, distribution_strategy="multi_worker_mirrored"
    )
    for status, errors in run_workers([toys.command_line(toys.as_arguments(settings))] * 2):
        assert status == 0, errors
    assert_allclose(probabilities(tmp_path), probabilities(single.output_dir), atol=1e-3)
    assert (tmp_path / "report.html").is_file()
