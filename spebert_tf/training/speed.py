"""Measures how fast the device multiplies matrices, in each type."""

import time

import tensorflow as tf

from spebert_tf.training.devices import Devices

_CLEARLY_FASTER = 1.3  # A step also spends time on converting to bfloat16.


def _flops(dtype: str, size: int) -> float:
    left, right = tf.ones([size, size], dtype), tf.ones([size, 4 * size], dtype)
    times: list[float] = []
    while len(times) < 3 or (len(times) < 30 and sum(times[1:]) < 0.15):
        started = time.perf_counter()
        tf.matmul(left, right)[0, 0].numpy()
        times.append(time.perf_counter() - started)
    return 8 * size**3 / min(times)


def fastest_precision(devices: Devices) -> tuple[str, float]:
    """A value of --mixed_precision, and all the replicas' operations a second with it."""
    size = 2048 if devices.on_gpu else 384
    full, half = (devices.chiefs(_flops(dtype, size)) for dtype in ("float32", "bfloat16"))
    precision, flops = ("bfloat16", half) if half > _CLEARLY_FASTER * full else ("none", full)
    return precision, flops * (devices.replicas if devices.on_gpu else devices.cluster.workers)
