"""Measures how fast the device multiplies matrices, in each type."""

import time

import tensorflow as tf

from spebert_tf.training.devices import Devices

_CLEARLY_FASTER = 1.3  # A step also spends time on converting to bfloat16.
_ROUNDS = 6
_MOST_SECONDS = 1.5  # A processor without bfloat16 may take seconds for one round.


def _flops(dtypes: tuple[str, ...], size: int) -> list[float]:
    """The types take turns, each for longer than a time slice, so other work slows them alike."""
    pairs = [(tf.ones([size, size], dtype), tf.ones([size, 4 * size], dtype)) for dtype in dtypes]
    times: list[list[float]] = []
    # The first round also pays for setting the device up, so it does not count towards the limit.
    while len(times) < _ROUNDS and sum(map(sum, times[1:])) < _MOST_SECONDS:
        times.append([_seconds(*pair) for pair in pairs])
    return [8 * size**3 / min(own) for own in zip(*times, strict=True)]


def _seconds(left: tf.Tensor, right: tf.Tensor) -> float:
    started = time.perf_counter()
    tf.matmul(left, right)[0, 0].numpy()
    return time.perf_counter() - started


def fastest_precision(devices: Devices) -> tuple[str, float]:
    """A value of --mixed_precision, and all the replicas' operations a second with it."""
    size = 2048 if devices.on_gpu else 768
    full, half = map(devices.chiefs, _flops(("float32", "bfloat16"), size))
    precision, flops = ("bfloat16", half) if half > _CLEARLY_FASTER * full else ("none", full)
    return precision, flops * (devices.replicas if devices.on_gpu else devices.cluster.workers)
