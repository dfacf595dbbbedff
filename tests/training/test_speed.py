import pytest

from spebert_tf.training import speed


@pytest.mark.parametrize(("half_seconds", "rounds"), [(0.01, 6), (3.0, 2)])
def test_a_processor_that_is_slow_at_bfloat16_is_not_measured_for_long(
    half_seconds, rounds, monkeypatch
):
    timed = []

    def seconds(left, right):
        timed.append(left.dtype.name)
        return half_seconds if left.dtype.name == "bfloat16" else 0.02

    monkeypatch.setattr(speed, "_seconds", seconds)
    flops = speed._flops(("float32", "bfloat16"), 10)
    assert timed == ["float32", "bfloat16"] * rounds
    assert flops == pytest.approx([8000 / 0.02, 8000 / half_seconds])
