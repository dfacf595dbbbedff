"""Whether a GPU can be used, with stand-ins for `nvidia-smi` and the CPU in a card's place."""

import pytest

from spebert_tf.core import processes

LISTS_ONE = "echo 'GPU 0: NVIDIA A10 (UUID: GPU-1)'"


@pytest.fixture
def can_use_gpu(tmp_path, monkeypatch):
    def with_script(script, device):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setattr(processes, "_GPU_PROBE", processes._GPU_PROBE.replace("GPU:0", device))
        return processes.can_use_gpu.__wrapped__()

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return with_script


@pytest.mark.parametrize(
    "script",
    [f"{LISTS_ONE}; exit 9", "echo 'No devices were found'", "", "exec /bin/sleep 60"],
    ids=["fails", "lists none", "is silent", "hangs"],
)
def test_an_nvidia_smi_that_shows_no_working_card_means_no_gpu(can_use_gpu, script, monkeypatch):
    monkeypatch.setattr(processes, "_LISTING_SECONDS", 0.3)
    assert not can_use_gpu(script, "CPU:0")


def test_a_hidden_card_is_not_used(can_use_gpu, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert not can_use_gpu(LISTS_ONE, "CPU:0")


@pytest.mark.parametrize(("device", "works"), [("CPU:0", True), ("GPU:99", False)])
def test_a_listed_card_counts_only_if_tensorflow_computes_on_it(can_use_gpu, device, works, caplog):
    assert can_use_gpu(LISTS_ONE, device) is works
    assert ("the CPU is used" in caplog.text) is not works
