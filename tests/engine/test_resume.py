import dataclasses
import itertools
import os
import re
import shutil
import signal
import subprocess
import time

import psutil
import pytest

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.core import files
from spebert_tf.core.errors import Interrupted
from spebert_tf.engine.step import Stepper
from tests import toys

KILL = """
import itertools, os
from spebert_tf.{module} import {owner} as owner
calls, original = itertools.count(1), owner.{function}
def dying(*arguments):
    result = original(*arguments)
    return os.kill(os.getpid(), 9) if next(calls) == {call} else result
owner.{function} = dying
"""


def interrupt_at(step, monkeypatch, settings):
    """Runs until a real SIGTERM arrives during the given step of this start."""
    calls, original = itertools.count(1), Stepper.step

    def signalling(*arguments):
        if next(calls) == step:
            os.kill(os.getpid(), signal.SIGTERM)
        return original(*arguments)

    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="same command"):
        patch.setattr(Stepper, "step", signalling)
        spebert_tf.train(settings)


def test_sigkill_at_several_points_changes_no_bit(toy_settings, demo_run, tmp_path):
    settings = toy_settings(tmp_path, save_checkpoints_steps=5, tagger_tokens=1000)
    in_step = {"module": "engine.step", "owner": "Stepper", "function": "step"}
    in_write = {"module": "models.hub", "owner": "tensors", "function": "save_safetensors"}
    for point, call, resumed_at in ((in_step, 8, None), (in_write, 5, 5), (in_step, 21, 10)):
        done = toys.spebert(*toys.as_arguments(settings), prelude=KILL.format(**point, call=call))
        assert done.returncode == -signal.SIGKILL
        assert resumed_at is None or f"resuming at step {resumed_at} " in done.stderr
        assert bool(list(tmp_path.glob("checkpoints/*/.*partial"))) == (point is in_write)
    assert spebert_tf.train(settings).metrics == demo_run.metrics
    assert toys.largest_difference(tmp_path, demo_run.folder) == 0


def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(
    toy_settings, demo_run, tmp_path, monkeypatch, caplog
):
    settings = toy_settings(tmp_path, save_checkpoints_steps=3, tagger_tokens=1000)
    interrupt_at(10, monkeypatch, settings)
    older, newest = sorted(tmp_path.glob("checkpoints/train/step-*"))
    assert older.name == "step-000000009"
    content = bytearray((newest / "first_moments.safetensors").read_bytes())
    content[-5] ^= 1
    (newest / "first_moments.safetensors").write_bytes(content)
    spebert_tf.train(settings)
    assert re.search(f"damaged checkpoint .*{newest.name}", caplog.text)
    assert toys.largest_difference(tmp_path, demo_run.folder) == 0


@pytest.mark.parametrize(
    ("folds", "stop", "copied", "to"),
    [(None, 2, "train", "train"), (2, 3, "fold-1", "fold-1"), (2, 3, "fold-1", "fold-2")],
)
def test_another_runs_checkpoint_or_fold_is_refused_and_kept(
    folds, stop, copied, to, toy_settings, tmp_path, monkeypatch
):
    short = {"num_folds": folds, "max_steps": 2 if folds else 4, "fusion": "none"}
    ours, other = (toy_settings(tmp_path / str(seed), seed=seed, **short) for seed in (1, 2))
    interrupt_at(stop, monkeypatch, ours)
    if to == copied:
        interrupt_at(stop, monkeypatch, other)
    place = tmp_path / "1" / "checkpoints" / to
    shutil.rmtree(place)
    shutil.copytree(tmp_path / ("2" if to == copied else "1") / "checkpoints" / copied, place)
    cause = "--seed: 2 there, 1 here" if to == copied else "the stage: fold-1 there, fold-2 here"
    with pytest.raises(SpebertError, match=f"written by another run .{cause}"):
        spebert_tf.train(ours)
    assert list(place.iterdir())


def test_a_checkpoint_without_a_mark_resumes(toy_settings, tmp_path, monkeypatch, caplog):
    settings = toy_settings(tmp_path, max_steps=4, fusion="none")
    interrupt_at(2, monkeypatch, settings)
    (path,) = tmp_path.glob("checkpoints/train/step-*/state.json")
    state = {key: files.read_json(path)[key] for key in ("progress", "sha256")}
    del state["progress"]["mark"]
    files.write_json(path, {"format_version": 2, "fingerprint": files.fingerprint(state)} | state)
    with caplog.at_level("INFO", "spebert_tf"):
        spebert_tf.train(settings)
    assert f"resuming at step {state['progress']['step']} " in caplog.text


@pytest.mark.parametrize(
    "changes",
    [
        {"num_folds": 3, "keep": "best"},
        {"padding": "max_length", "max_seq_length": 32, "num_train_epochs": 4},
    ],
    ids=["folds", "padded"],
)
def test_folds_best_weights_and_the_padded_path_resume_exactly(
    changes, toy_settings, tmp_path, monkeypatch
):
    whole = spebert_tf.train(toy_settings(tmp_path / "whole", **changes))
    settings = toy_settings(tmp_path / "broken", **changes)
    interrupt_at(22, monkeypatch, settings)
    assert spebert_tf.train(settings).metrics == whole.metrics
    assert toys.largest_difference(tmp_path / "broken", whole.folder) == 0


def test_ctrl_c_saves_exits_and_leaves_no_worker(toy_settings, tmp_path):
    rows = [("text", "label"), *((f"{text} Truly.", label) for text, label in toys.demo_rows())]
    settings = toy_settings(
        tmp_path,
        task=None,
        train_file=toys.write_csv(tmp_path / "new.csv", rows),
        max_steps=10**6,
        save_checkpoints_secs=0.2,
    )
    prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    process = subprocess.Popen(
        toys.command_line(toys.as_arguments(settings), prelude), stderr=subprocess.PIPE, text=True
    )
    workers = set()
    try:
        while not list(tmp_path.glob("checkpoints/train/step-*")):  # One that was written by time.
            assert process.poll() is None
            workers |= set(psutil.Process(process.pid).children())
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=30)[1]
    finally:
        process.kill()
    step = int(re.search(r"saved at step (\d+)", errors)[1])
    assert (process.returncode, "Traceback" in errors) == (130, False)
    assert (tmp_path / "checkpoints" / "train" / f"step-{step:09d}").is_dir()
    assert workers
    assert not any(worker.is_running() for worker in workers)


def test_a_nan_loss_stops_with_the_last_good_checkpoint_intact(toy_settings, tmp_path):
    settings = toy_settings(
        tmp_path, learning_rate=1e20, save_checkpoints_steps=1, train_batch_size=4, fusion="none"
    )
    for _ in range(2):
        with pytest.raises(
            SpebertError, match=r"not a number at step \d+\. Lower --learning_rate"
        ) as caught:
            spebert_tf.train(settings)
    step = int(re.search(r"\d+", str(caught.value))[0])
    assert max(tmp_path.glob("checkpoints/train/step-*")).name == f"step-{step - 1:09d}"
    assert not (tmp_path / "model").exists()


@pytest.mark.skipif(not toys.can_unshare("-rm"), reason="needs a mount namespace")
def test_a_full_disk_is_one_message_and_the_run_resumes_elsewhere(toy_settings, demo_run, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    settings = toy_settings(disk / "run", save_checkpoints_steps=2, tagger_tokens=1000)
    script = 'mount -t tmpfs -o size=450k none "$0" && "$@"; s=$?; cp -r "$0/run" "$0/.."; exit $s'
    done = toys.spebert(
        *toys.as_arguments(settings), wrapper=["unshare", "-rm", "sh", "-c", script, disk]
    )
    assert done.returncode == 2
    assert re.fullmatch(r"error: Cannot write .*No space left.*", done.stderr.splitlines()[-1])
    assert list(tmp_path.glob("run/checkpoints/train/step-*"))
    spebert_tf.train(dataclasses.replace(settings, output_dir=tmp_path / "run"))
    assert toys.largest_difference(tmp_path / "run", demo_run.folder) == 0


@pytest.mark.skipif(not psutil.LINUX, reason="needs a limit on address space")
def test_running_out_of_memory_is_one_message(toy_settings, tmp_path):
    encoder = toys.write_encoder(tmp_path / "long", max_position_embeddings=30_000)
    rows = [("text", "label"), *(("a " * (30_000 + i), i % 2) for i in range(32))]
    settings = toy_settings(
        tmp_path / "run",
        bert_model=encoder,
        task=None,
        train_file=toys.write_csv(tmp_path / "long.csv", rows),
        max_seq_length=30_000,
        fusion="none",
        dev_share=0,
    )
    prelude = "import resource; resource.setrlimit(resource.RLIMIT_AS, (24 << 30, 24 << 30))"
    done = toys.spebert(*toys.as_arguments(settings), prelude=prelude)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert done.stderr.splitlines()[-1].startswith("error: Ran out of memory. Raise --gradient_acc")
