import timeit

import numpy as np
import pytest
import tensorflow as tf

from spebert_tf import SpebertError, TrainSettings
from spebert_tf.engine import devices
from spebert_tf.engine.devices import Devices


@pytest.mark.parametrize(
    ("flags", "precision"),
    [
        ("avx2 avx512f avx512_vnni", "none"),
        ("avx512f avx512_bf16", "bfloat16"),
        ("amx_tile amx_bf16 amx_int8", "bfloat16"),
        (None, "none"),
    ],
)
def test_the_precision_goes_by_the_processors_features_and_no_clock(
    flags, precision, tmp_path, monkeypatch
):
    if flags:
        (tmp_path / "cpuinfo").write_text(f"model name\t: A processor\nflags\t\t: fpu {flags}\n")
    monkeypatch.setattr(devices, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.delattr(devices, "_seconds")
    assert devices.fastest_precision(Devices(TrainSettings())) == precision


def test_the_measured_speed_is_near_numpys():
    matrix = np.ones((1024, 1024), np.float32)
    seconds = min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5))
    ratio = devices.flops(Devices(TrainSettings()), "none") / (2 * 1024**3 / seconds)
    assert 0.1 < ratio < 10


def test_a_card_without_libdevice_is_refused_before_training(monkeypatch):
    def fail(_):
        raise tf.errors.UnknownError(None, None, "JIT compilation failed.")

    devices.probe("a card")
    monkeypatch.setattr(tf.math, "erf", fail)
    with pytest.raises(SpebertError, match=r"JIT compilation failed.*libdevice.*--num_gpus=0"):
        devices.probe("a card")
