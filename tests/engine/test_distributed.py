import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import pytest

import spebert_tf
from tests import toys
from tests.engine.test_resume import KILL


@pytest.fixture(scope="module")
def single(toy_settings, tmp_path_factory):
    """Six steps without dropout on one device. Each epoch ends with a batch of one example."""
    folder = tmp_path_factory.mktemp("single")
    encoder = toys.write_encoder(
        folder / "encoder", hidden_dropout_prob=0, attention_probs_dropout_prob=0
    )
    settings = toy_settings(
        folder / "run", bert_model=encoder, head_dropout=0, max_train_examples=65,
        num_train_epochs=2, learning_rate=1e-3, save_checkpoints_steps=2,
    )  # fmt: skip
    spebert_tf.train(settings)
    assert abs(toys.weights_of(folder / "run")["gate.bias"][0]) > 1e-3  # It did move.
    return settings


def assert_same_run(folder, single):
    assert toys.largest_difference(folder, single.output_dir) < 1e-5
    found, expected = (
        Path(run, "eval", "dev.tsv").read_text() for run in (folder, single.output_dir)
    )
    assert found == expected


def test_accumulation_matches_whole_batches(single, tmp_path):
    spebert_tf.train(
        dataclasses.replace(single, output_dir=tmp_path, gradient_accumulation_steps=3)
    )
    assert_same_run(tmp_path, single)


def logical_devices(count):
    return f"""
import spebert_tf, tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * {count})
"""


@pytest.mark.parametrize(("count", "slices"), [(2, 2), (3, 1)])
def test_logical_devices_match_one_device(count, slices, single, tmp_path):
    settings = dataclasses.replace(single, output_dir=tmp_path, gradient_accumulation_steps=slices)
    done = toys.spebert(*toys.as_arguments(settings), prelude=logical_devices(count))
    assert done.returncode == 0, done.stderr
    assert f"{count} replicas" in done.stderr
    assert_same_run(tmp_path, single)


def run_workers(commands):
    """TensorFlow's workers listen on every interface, so they get a network with only loopback."""
    command = ["unshare", "-rn", sys.executable, "-P", Path(__file__).with_name("cluster.py")]
    done = subprocess.run(command, input=json.dumps(commands), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.skipif(not toys.can_unshare("-rn"), reason="needs a network namespace")
def test_two_workers_match_one_device_even_after_one_was_killed(single, tmp_path):
    settings = dataclasses.replace(
        single, output_dir=tmp_path, distribution_strategy="multi_worker_mirrored"
    )
    sound = toys.command_line(toys.as_arguments(settings))
    prelude = KILL.format(module="engine.step", owner="Stepper", function="step", call=3)
    (status, errors), (killed, _) = run_workers(
        [sound, toys.command_line(toys.as_arguments(settings), prelude)]
    )
    assert (status, killed) == (2, -9), errors
    assert "Lost contact with another worker" in errors

    for status, errors in run_workers([sound, sound]):
        assert (status, "resuming at step 2" in errors) == (0, True), errors
    assert_same_run(tmp_path, single)
    assert len(list(tmp_path.glob("tensorboard/events*"))) == 2  # The chief's, for each start.
