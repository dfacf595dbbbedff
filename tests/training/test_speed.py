import pytest

from spebert_tf import TrainSettings
from spebert_tf.training import speed
from spebert_tf.training.devices import Devices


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
    monkeypatch.setattr(speed, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.delattr(speed, "_seconds")
    assert speed.fastest_precision(Devices(TrainSettings())) == precision


def test_the_speed_is_that_of_the_fastest_round(monkeypatch):
    seconds = iter([3.0, 0.02, 0.01, 0.03])
    monkeypatch.setattr(speed, "_seconds", lambda left, right: next(seconds))
    assert speed.flops(Devices(TrainSettings()), "none") == pytest.approx(8 * 768**3 / 0.01)
